"""Held-out clips that copy training clips, and sentences that have several labels."""

from collections import defaultdict
from typing import Any

import numpy as np

from mintood.store.feature_set import media_ids
from mintood.train.data.dataset import Dataset
from mintood.train.openset.rule import OOD, UNKNOWN

MAX_LISTED, MAX_SHOWN = 1000, 3
"""So many of each kind are named in `metrics.json`, and on screen."""
NOTICES = {
    "test": "test clips copy a training clip's words or recording, and inflate these figures",
    "dev": "dev clips copy a training clip's words or recording",
    "conflicts": "sentences or clips have more than one label",
}


def test_copies(dataset: Dataset) -> np.ndarray:
    """For each test clip, whether the model has learnt a copy of it."""
    test = dataset.test
    # The frozen classifiers learn from dev too, and from the labelled unknowns.
    return np.where(
        dataset.targets[test] != OOD,
        dataset.copies(test, np.append(dataset.train, dataset.dev)),
        dataset.copies(test, np.concatenate([*dataset.unknown.values()])),
    )


def find_copies(
    dataset: Dataset, test: np.ndarray, is_copy: np.ndarray, right: np.ndarray
) -> dict[str, Any]:
    """The entry `copies` of `metrics.json`. `right` says which of `test` got their intent."""
    dev, known = dataset.dev, dataset.targets[test] != OOD
    found: dict[str, Any] = {}
    for name, copies in (("test", test[is_copy]), ("dev", np.setdiff1d(dev, dataset.new_dev))):
        examples = [_example(dataset, row) for row in copies[:MAX_LISTED]]
        found[name] = {"count": len(copies), "examples": examples}
    new = known & ~is_copy
    found["accuracy_without"] = 100 * float(right[new].mean()) if new.any() else None
    names, conflicts = [*dataset.labels, UNKNOWN], conflicting_rows(dataset)  # OOD is -1
    examples = [
        _example(dataset, rows[0])
        | {"labels": sorted(names[x] for x in set(dataset.targets[rows]))}
        for rows in conflicts[:MAX_LISTED]
    ]
    return found | {"conflicts": {"count": len(conflicts), "examples": examples}}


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


def conflicting_rows(dataset: Dataset) -> list[list[int]]:
    """The rows of each sentence, or clip with no words, that stands under several labels."""
    rows = np.concatenate([dataset.train, dataset.dev, dataset.test, *dataset.unknown.values()])
    sentences, same = dataset.sentences, defaultdict(list)
    for row, media in zip(rows.tolist(), media_ids(dataset.data, rows), strict=True):
        if key := sentences[row] or media:
            same[key].append(row)
    return [own for own in same.values() if len(own) > 1 and len(set(dataset.targets[own])) > 1]
