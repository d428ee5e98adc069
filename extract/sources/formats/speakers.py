"""Speakers' names that are written before their words, as in `Front Desk: Hello`."""

import re
from collections import Counter
from collections.abc import Sequence

_PREFIX = re.compile(
    r"(?:- )?(?:\[([^\[\]]{1,60})\]:|([^:\uff1a!?\[]{1,60})(?::(?= |$)|\uff1a)) ?(.*)"
)
_NUMBERED = re.compile(r"(?:speaker|spk)(?:[ _]?\d{1,3}|[ _][a-z])", re.IGNORECASE)
_LEAD_IN = re.compile(
    r"(?:attention|caution|example|hint|important|note|remember|step|tip|update|warning)\b|\d{1,4}$",
    re.IGNORECASE,
)
"""Words before a colon that name nobody."""
MAX_WORDS = 10


def is_name(text: str) -> bool:
    """Such as `Jan van Dijk`, `Lee, Bob (Guest)` or a telephone number."""
    words = text.split()
    capitals = sum(not word[0].islower() for word in words)
    return len(words) <= MAX_WORDS and 2 * capitals > len(words) and not _LEAD_IN.match(text)


def take_speakers(cues: Sequence[str], is_transcript: bool) -> list[tuple[str | None, str]]:
    """Each cue's speaker and words. A colon may be part of a sentence, so names are taken only from
    a file that has the habit. A cue with none goes on with the last speaker.
    """
    found = [_PREFIX.fullmatch(cue) for cue in cues]
    prefixes = [(match[1] or match[2]).strip() if match else "" for match in found]
    counts = Counter(prefix for prefix in prefixes if prefix and not _LEAD_IN.match(prefix))
    names = {x for x in counts if is_name(x) or counts[x] > 1 or len(x.split()) < 4}
    given, spoken = sum(map(counts.__getitem__, names)), [cue for cue in cues if cue]
    is_usual, repeats = 2 * given > len(spoken), given > len(names)
    are_names = len(names) > 1 and all(map(is_name, names))
    is_habit = (
        any(map(_NUMBERED.fullmatch, names))
        or (is_usual and (is_transcript or are_names))
        or (given == len(spoken) > 1 and (repeats or any(map(is_name, names))))
        or (repeats and is_usual and len(names) > 1)
        or (repeats and are_names and _PREFIX.fullmatch(spoken[0]))  # named only at each change
    )
    named, speaker = [], None
    for cue, match, prefix in zip(cues, found, prefixes, strict=True):
        is_named = is_habit and prefix in names
        speaker = prefix if is_named else speaker
        named.append((speaker, match[3] if match and is_named else cue))
    return named
