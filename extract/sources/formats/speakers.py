"""Speakers' names that are written before their words, as in `Front Desk: Hello`."""

import re
from collections.abc import Sequence

_PREFIX = re.compile(
    r"(?:- )?(?:\[([^\[\]]{1,60})\]:?|([^:\uff1a!?\"]{1,60})(?::(?= |$)|\uff1a)) ?(.*)"
)
_NUMBERED = re.compile(r"(?:speaker|spk)[ _]?\w{1,3}", re.IGNORECASE)
MAX_WORDS = 6


def is_name(text: str) -> bool:
    words = text.split()
    return 0 < len(words) <= MAX_WORDS and not any(word[0].islower() for word in words)


def take_speakers(cues: Sequence[str], is_transcript: bool) -> list[tuple[str | None, str]]:
    """Each cue's speaker and words. A colon may be part of a sentence, so names are taken only from
    a file that has the habit. A cue with none goes on with the last speaker.
    """
    found = [_PREFIX.fullmatch(cue) for cue in cues]
    names = [_name(match) if match else None for match in found]
    given = [name for name in names if name]
    spoken, distinct = [cue for cue in cues if cue], len(set(given))
    is_usual, repeats = 2 * len(given) > len(spoken), distinct < len(given)
    are_names = distinct > 1 and all(map(is_name, given))
    is_habit = (
        any(map(_NUMBERED.fullmatch, given))
        or (is_usual and (is_transcript or are_names))
        or (repeats and len(given) == len(spoken))
        or (repeats and is_usual and distinct > 1)
        or (repeats and are_names and _PREFIX.fullmatch(spoken[0]))  # named only at each change
    )
    if not is_habit:
        return [(None, cue) for cue in cues]
    named, speaker = [], None
    for cue, match, name in zip(cues, found, names, strict=True):
        speaker = name or speaker
        named.append((speaker, match[3] if match and name else cue))
    return named


def _name(match: re.Match[str]) -> str | None:
    name = (match[1] or match[2]).strip()
    # `[laughs] yes` has no colon.
    is_aside = match[1] and "]:" not in match[0][:70] and not _NUMBERED.fullmatch(name)
    is_short = len(name.split()) <= MAX_WORDS and any(map(str.isalpha, name))
    return name if is_short and not is_aside else None
