"""The columns of a user's table that say who speaks, and in which turn of which dialogue."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import product

from mintood.runtime.labels import normalize_label


def _spellings(stems: str, suffixes: str) -> list[str]:
    return [stem + suffix for stem, suffix in product(stems.split(), ["", *suffixes.split()])]


SYNONYMS = {
    "dialogue": [
        *_spellings("dialogue dialog conversation conv", "id name no number index"),
        *("callid", "chatid", "threadid", "meetingid"),
    ],
    "turn": [
        *_spellings("turn", "id no number index idx"),
        *("utteranceid", "uttid", "utteranceno", "utterancenumber", "utteranceindex"),
    ],
    "speaker": [
        *_spellings("speaker spk actor talker participant caller person voice", "id name"),
        *("subjectid", "clientid", "userid"),  # Common Voice's is `client_id`
    ],
}
"""As `normalize_label` spells them. Of two in one table, the earlier here is taken."""
_DIALOGUE_BESIDE_A_TURN = ["sessionid", "session"]
"""With no turns, these may name a sitting in a studio."""


def headings_for(role: str, headings: Iterable[str]) -> list[str]:
    """Those of `headings` that stand for `dialogue`, `turn` or `speaker`, the likeliest first."""
    headings, names = sorted(headings), SYNONYMS[role]
    if role == "dialogue" and headings_for("turn", headings):
        names = [*names, *_DIALOGUE_BESIDE_A_TURN]
    return [heading for name in names for heading in headings if normalize_label(heading) == name]


def all_headings(clips: Sequence[Mapping[str, str]]) -> set[str]:
    return set().union(*clips)


def cells_under(clips: Sequence[Mapping[str, str]], headings: Sequence[str]) -> list[str | None]:
    """Each clip's first cell that is not empty, in its normal form."""
    key = cache(normalize_label)
    if not headings:
        return [None] * len(clips)
    return [next((key(cells[h]) for h in headings if cells.get(h)), None) for cells in clips]


def cells_for(role: str, clips: Sequence[Mapping[str, str]]) -> list[str | None]:
    """Each clip's `dialogue`, `turn` or `speaker`. `clips` are their `Record.columns`."""
    return cells_under(clips, headings_for(role, all_headings(clips)))
