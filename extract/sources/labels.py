"""Labels that differ only in case or spaces are one label."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable

from mintood.runtime.errors import some


def merge_spellings(labels: Iterable[str]) -> tuple[dict[str, str | None], list[str]]:
    """Each label's commonest spelling (None for an empty one), and notes on those merged."""
    counts = Counter(labels)
    tidy = {label: unicodedata.normalize("NFC", " ".join(label.split())) for label in counts}
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for label, count in counts.items():
        groups[_key(tidy[label])][tidy[label]] += count
    kept, notes = {}, []
    for key, group in sorted(groups.items()):
        kept[key], *others = sorted(group, key=lambda label: (-group[label], label))
        if others:
            notes.append(f"the label {kept[key]} is also spelt {some(others)}")
    return {label: kept[_key(tidy[label])] or None for label in counts}, notes


def _key(label: str) -> str:
    return label.replace(" ", "").casefold()
