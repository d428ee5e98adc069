"""The names that people and tools give to columns, and what their cells look like."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from mintood.extract.sources.templates import template_fields
from mintood.extract.sources.walk import MEDIA_SUFFIXES, cut_suffix
from mintood.runtime.errors import MintoodError

# As `heading_key` spells them. Of two in one table, the earlier here is taken.
_SYNONYMS = {
    "id": "id uid clipid sampleid segmentid uttid utteranceid",
    "file": "filename file filepath path videofile videofilename videopath audiofile audiofilename"
    " audiofilepath audiopath mediafile mediapath wavfile wavfilename wavpath clippath clipname"
    " videoname video audio media wav clip recording videofilepath",
    "text": "text transcript transcription sentence utterance query caption subtitle",
    "label": "label intent intentlabel intentname labelname class classname category dialogueact"
    " dialogact speechact act da emotion sentiment labels labeltext choice tag",
    "split": "split subset partition set",
    "start": "start starttime begin begintime starts startsec startseconds starttimes startms"
    " starttimems starttimesec starttimeseconds beginms",
    "end": "end endtime stop stoptime ends endsec endseconds endtimes endms"
    " endtimems endtimesec endtimeseconds stopms",
    "duration": "duration",
    "channel": "channel channelid channelindex channelno channelnumber channelselector"
    " audiochannel chan ch",
}
HEADINGS = {role: names.split() for role, names in _SYNONYMS.items()}
CORPUS_KEYS = (("season", "episode", "clip"), ("dialogueid", "utteranceid"))
TIME_ROLES = ("start", "end", "duration")
_ROLES = {name: role for role, names in HEADINGS.items() for name in names}

_TIME_HEADING = re.compile(
    r"(?:time(?:stamp|code)?s?|clip|seg(?:ment)?|span|region|utt(?:erance)?|audio|video|speech|ts?)?"
    r"(?:(?P<start>start|begin(?:ning)?|onset|offset|from|in|[tx]min|t0|st)"
    r"|(?P<end>end|stop|finish|to|until|out|[tx]max|t1|et)"
    r"|(?P<duration>dur(?:ation)?|len(?:gth)?))"
    r"(?:time(?:stamp|code)?|offset|point|pos(?:ition)?|at|ts?)?(?:in)?"
    r"(?:(?:hh)?(?:mm)?ss)?(?:s|secs?|seconds|ms|msecs?|millis(?:econds)?)?"
)
MEASURE = re.compile(r"-?\d+\.\d*[1-9]")
"""A cell that is more likely a length or a score than a class."""
REMARKS = re.compile(r"comment|note|remark|translat|gloss", re.IGNORECASE)
"""In the name of a labelling tool's field that holds neither the words nor the label."""


class NotAClipTable(MintoodError):
    """The file may be about something else, such as the speakers."""


def heading_key(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.casefold())


@lru_cache(maxsize=4096)
def role_of(heading: str) -> str | None:
    """The role that a heading alone suggests. A time's may be loosely named, as `segEnd (ms)`."""
    key = heading_key(heading)
    return _ROLES.get(key) or ((time := _TIME_HEADING.fullmatch(key)) and time.lastgroup) or None


def roles_of(headings: Iterable[str]) -> set[str | None]:
    return set(map(role_of, headings))


def is_heading(cell: str, chosen: Mapping[str, str]) -> bool:
    """`chosen` is `--column`."""
    key = heading_key(cell)
    named = (name for given in chosen.values() for name in template_fields(given) or [given])
    return (
        key in _ROLES
        or any(key in names for names in CORPUS_KEYS)
        or (len(key) > 4 and role_of(cell) is not None)
        or (key != "" and key in map(heading_key, named))
    )


def is_predictions(header: Iterable[str]) -> bool:
    """Whether `mintood-predict` wrote the table."""
    return {"confidence", "threshold", "decision"} <= {*map(heading_key, header)}


def is_media_name(cell: str) -> bool:
    """A path or a URL."""
    name = cell.partition("?")[0] if "://" in cell and "?d=" not in cell else cell
    return cut_suffix(name)[1] in MEDIA_SUFFIXES


def is_sentence(cell: str, min_words: int = 3) -> bool:
    # Chinese and Japanese have no spaces between words.
    words = re.findall(r"[\u3040-\u9fff]{2}|(?<!\S)[^\W\d_]\S*", cell)
    return len(words) >= min_words and not is_media_name(cell) and not cell.startswith(("[{", '{"'))


def are_words(cells: Iterable[str]) -> bool:
    """Whether cells that are either transcripts or labels are the former. Labels repeat, or have
    no spaces or punctuation.
    """
    cells = [cell for cell in cells if cell]
    spoken = sum(is_sentence(cell, 2) or cell.endswith((".", "?", "!")) for cell in cells)
    return 2 * spoken >= len(cells) and 2 * len(set(cells)) > len(cells)
