"""Held-out clips that copy training clips, and sentences that have several labels."""

from collections import defaultdict
from typing import Any

import numpy as np

from mintood.train.data.dataset import Dataset
from mintood.train.openset.rule import OOD, UNKNOWN

MAX_LISTED, MAX_SHOWN = 1000, 3
"""So many of each kind are named in `metrics.json`, and on screen."""
NOTICES = {
    "test": "test clips copy a training clip's words or recording, and inflate these figures",
    "dev": "dev clips copy a training clip's words or recording",
    "conflicts": "sentences or clips have more than one label",
}


def find_copies(dataset: Dataset, right: np.ndarray) -> dict[str, Any]:
    """The entry `copies` of `metrics.json`. `right` says which test clips got their intent."""
    dev, test, known = dataset.dev, dataset.test, dataset.targets[dataset.test] != OOD
    # The frozen classifiers learn from dev too, and from the labelled unknowns.
    is_copy = np.where(
        known,
        dataset.copies(test, np.append(dataset.train, dev)),
        dataset.copies(test, np.concatenate([*dataset.unknown.values()])),
    )
    found: dict[str, Any] = {}
    for name, copies in (("test", test[is_copy]), ("dev", np.setdiff1d(dev, dataset.new_dev))):
        examples = [_example(dataset, row) for row in copies[:MAX_LISTED]]
        found[name] = {"count": len(copies), "examples": examples}
    new = known & ~is_copy
    found["accuracy_without"] = 100 * float(right[new].mean()) if new.any() else None
    conflicts = _conflicts(dataset)
    return found | {"conflicts": {"count": len(conflicts), "examples": conflicts[:MAX_LISTED]}}


def describe_copies(metrics: dict[str, Any]) -> list[str]:
    """A sentence or two for each kind that a run has."""
    copies, lines = metrics.get("copies"), []
    if not copies:  # they were not counted
        return []
    for kind, sentence in NOTICES.items():
        if count := copies[kind]["count"]:
            examples = "; ".join(map(_shown, copies[kind]["examples"][:MAX_SHOWN]))
            more = f"; and {count - MAX_SHOWN:,} more" if count > MAX_SHOWN else ""
            lines.append(f"{count:,} {sentence}: {examples}{more}.")
    if copies["test"]["count"]:
        rest = copies["accuracy_without"]
        lines[0] += (
            " No other is left." if rest is None else f" Accuracy on the others is {rest:.1f}."
        )
    return lines


def _shown(example: dict[str, Any]) -> str:
    words = f' "{example["text"][:60]}"' if example["text"] else ""
    labels = f" ({' or '.join(example['labels'])})" if "labels" in example else ""
    return example["id"] + words + labels


def _example(dataset: Dataset, row: int) -> dict[str, Any]:
    text = dataset.data.column("transcript")[row] or ""
    return {"id": dataset.data.column("id")[row], "text": text[:200]}


def _conflicts(dataset: Dataset) -> list[dict[str, Any]]:
    """Each sentence, or clip with no words, that stands under several labels."""
    media = [*zip(*map(dataset.data.column, ("content", "start", "end", "channel")), strict=True)]
    sentences, same = dataset.sentences, defaultdict(list)
    for row in np.concatenate(
        [dataset.train, dataset.dev, dataset.test, *dataset.unknown.values()]
    ):
        if sentences[row] or media[row][0]:
            same[sentences[row] or media[row]].append(row)
    names = [*dataset.labels, UNKNOWN]  # OOD is -1
    return [
        _example(dataset, rows[0]) | {"labels": sorted(names[target] for target in targets)}
        for rows in same.values()
        if len(rows) > 1 and len(targets := set(dataset.targets[rows])) > 1
    ]
