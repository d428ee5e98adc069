"""Held-out clips that copy training clips, and sentences that have several labels."""

from collections import defaultdict
from typing import Any

import numpy as np

from mintood.store.record import overlaps, span_of
from mintood.train.data.dataset import Dataset
from mintood.train.data.groups import Keys
from mintood.train.openset.rule import OOD, UNKNOWN

MAX_LISTED, MAX_SHOWN = 1000, 3
"""So many of each kind are named in `metrics.json`, and on screen."""


def find_copies(dataset: Dataset, right: np.ndarray) -> dict[str, Any]:
    """The entry `copies` of `metrics.json`. `right` says which test clips got their intent."""
    sentences = (
        dataset.keys.sentences if "text" in dataset.modalities else [None] * len(dataset.data)
    )
    is_copy, known = _is_copy(dataset, sentences), dataset.targets != OOD
    found: dict[str, Any] = {}
    for name, rows in (("test", dataset.test), ("dev", dataset.dev)):
        copies = rows[is_copy[rows] & known[rows]]
        found[name] = {
            "count": len(copies),
            "examples": [_example(dataset, row) for row in copies[:MAX_LISTED]],
        }
    new = known[dataset.test] & ~is_copy[dataset.test]
    found["accuracy_without"] = 100 * float(right[new].mean()) if new.any() else None
    conflicts = _conflicts(dataset, sentences)
    return found | {"conflicts": {"count": len(conflicts), "examples": conflicts[:MAX_LISTED]}}


def describe_copies(metrics: dict[str, Any]) -> list[str]:
    """A sentence or two for each kind that a run has."""
    copies, lines = metrics.get("copies"), []
    if not copies:  # they were not counted
        return []
    if count := copies["test"]["count"]:
        rest = copies["accuracy_without"]
        lines.append(
            f"{count:,} test clips copy a training clip's words or recording, and inflate these "
            f"figures: {_first(copies['test']['examples'], count)}. "
            + ("No other is left." if rest is None else f"Accuracy on the others is {rest:.1f}.")
        )
    if count := copies["dev"]["count"]:
        lines.append(
            f"{count:,} dev clips copy a training clip's words or recording: "
            f"{_first(copies['dev']['examples'], count)}."
        )
    if count := copies["conflicts"]["count"]:
        lines.append(
            f"{count:,} sentences or clips have more than one label: "
            f"{_first(copies['conflicts']['examples'], count)}."
        )
    return lines


def _first(examples: list[dict[str, Any]], count: int) -> str:
    def shown(each: dict[str, Any]) -> str:
        words = f' "{each["text"][:60]}"' if each["text"] else ""
        return (
            each["id"] + words + (f" ({' or '.join(each['labels'])})" if "labels" in each else "")
        )

    listed = "; ".join(map(shown, examples[:MAX_SHOWN]))
    return listed if count <= MAX_SHOWN else f"{listed}; and {count - MAX_SHOWN:,} more"


def _example(dataset: Dataset, row: int) -> dict[str, Any]:
    text = dataset.data.column("transcript")[row] or ""
    return {"id": dataset.data.column("id")[row], "text": text[:200]}


def _is_copy(dataset: Dataset, sentences: Keys) -> np.ndarray:
    """For each clip, whether a training clip has its words, or overlaps it in one recording."""
    contents, starts, ends = map(dataset.data.column, ("content", "start", "end"))
    trained = {sentences[row] for row in dataset.train} - {None}
    is_copy = np.array([sentence in trained for sentence in sentences])
    spans = defaultdict(list)
    for row in dataset.train:
        if contents[row]:
            spans[contents[row]].append(span_of(starts[row], ends[row]))
    arrays = {content: np.array(times).T for content, times in spans.items()}
    for row in (*dataset.dev, *dataset.test):
        if contents[row] in arrays:
            is_copy[row] |= np.any(overlaps(arrays[contents[row]], span_of(starts[row], ends[row])))
    return is_copy


def _conflicts(dataset: Dataset, sentences: Keys) -> list[dict[str, Any]]:
    """Each sentence, or clip with no words, that stands under several labels."""
    media = [*zip(*map(dataset.data.column, ("content", "start", "end")), strict=True)]
    same = defaultdict(list)
    for row in (*dataset.train, *dataset.dev, *dataset.test):
        if sentences[row] or media[row][0]:
            same[sentences[row] or media[row]].append(row)
    return [
        {
            **_example(dataset, rows[0]),
            "labels": sorted(
                UNKNOWN if target == OOD else dataset.labels[target] for target in targets
            ),
        }
        for rows in same.values()
        if len(rows) > 1 and len(targets := set(dataset.targets[rows])) > 1
    ]
