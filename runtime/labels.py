"""When two labels, or two sentences, are the same."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache

from mintood.runtime.errors import format_list

_WHOLE_NUMBER = re.compile(r"\+?(-?\d+)(?:\.0+)?")
# A hyphen joins two words. Anywhere else it is a sign, as in `-1`, `score -1` and `A-`.
_SEPARATOR = re.compile(r"(?:[\s_]|(?<=[^\s_-])-(?=[^\s_-])|(?<=\s)-(?=\s+\S))+")


def normalize_label(label: str) -> str:
    """What all spellings of a label share: `Ask_Help` is `ask help`, and `1.0` is `1`."""
    text = "".join(sign for sign in _casefolded(label) if unicodedata.category(sign) != "Cf")
    text = text.replace("\N{MINUS SIGN}", "-").strip()
    if number := _WHOLE_NUMBER.fullmatch(text):
        return number[1]
    # Between digits a separator counts: `1_12` is not `11_2`.
    return re.sub(r"(?<!\d) | (?!\d)", "", _SEPARATOR.sub(" ", text)) or text


def label_words(label: str) -> str:
    """As a phrase: `CANCEL_ORDER` and `cancelOrder` are `cancel order`. A number is none."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[_./:-]", " ", label)
    return " ".join(spaced.lower().split()) if any(map(str.isalpha, label)) else ""


def normalize_sentence(text: str) -> str:
    """What copies of a sentence share when they differ in case, spacing or punctuation."""
    return _casefolded(text).translate(_WORDS_ONLY) or text.strip()


def merge_spellings(labels: Sequence[str | None]) -> tuple[list[str | None], list[str]]:
    """The labels in their commonest spellings (None for an empty one), and a note on each merge."""
    counts = Counter(filter(None, labels))
    key = cache(normalize_label)
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for label, count in counts.items():
        groups[key(label)][unicodedata.normalize("NFC", " ".join(label.split()))] += count
    kept, notes = {}, []
    for name, group in sorted(groups.items()):
        kept[name], *others = sorted(group, key=lambda label: (-group[label], label))
        if others:
            notes.append(f"the label {kept[name]} is also spelt {format_list(others)}")
    return [kept[key(label)] if label and key(label) else None for label in labels], notes


def _casefolded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


class _WordsOnly(dict[int, int | None]):
    """A table for `str.translate` that drops punctuation, spaces and control characters."""

    def __missing__(self, code: int) -> int | None:
        is_dropped = unicodedata.category(chr(code)).startswith(("P", "Z", "Cc", "Cf"))
        self[code] = None if is_dropped else code
        return self[code]


_WORDS_ONLY = _WordsOnly()
