"""Held-out clips that copy training clips, and sentences that have several labels."""

from collections import defaultdict
from math import inf
from typing import Any

import numpy as np

from mintood.train.task import OOD, UNKNOWN, Task
from mintood.train.ties import Keys

NAMED, SHOWN = 1000, 3
"""So many of each kind are named in `metrics.json`, and on screen."""


def find_copies(task: Task, right: np.ndarray) -> dict[str, Any]:
    """The entry `copies` of `metrics.json`. `right` says which test clips got their intent."""
    sentences = task.ties.sentences if "text" in task.modalities else [None] * len(task.store)
    is_copy, known = _is_copy(task, sentences), task.targets != OOD
    found: dict[str, Any] = {}
    for name, rows in (("test", task.test), ("dev", task.dev)):
        copies = rows[is_copy[rows] & known[rows]]
        found[name] = {
            "count": len(copies),
            "examples": [_example(task, row) for row in copies[:NAMED]],
        }
    new = known[task.test] & ~is_copy[task.test]
    found["accuracy_without"] = 100 * float(right[new].mean()) if new.any() else None
    conflicts = _conflicts(task, sentences)
    return found | {"conflicts": {"count": len(conflicts), "examples": conflicts[:NAMED]}}


def describe_copies(metrics: dict[str, Any]) -> list[str]:
    """A sentence or two for each kind that a run has."""
    copies, lines = metrics.get("copies"), []
    if not copies:  # a run of format 1 or 2
        return []
    if count := copies["test"]["count"]:
        rest = copies["accuracy_without"]
        lines.append(
            f"{count:,} test clips copy a training clip's words or recording, and flatter these "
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

    listed = "; ".join(map(shown, examples[:SHOWN]))
    return listed if count <= SHOWN else f"{listed}; and {count - SHOWN:,} more"


def _example(task: Task, row: int) -> dict[str, Any]:
    text = task.store.column("transcript")[row] or ""
    return {"id": task.store.column("id")[row], "text": text[:200]}


def _is_copy(task: Task, sentences: Keys) -> np.ndarray:
    """For each clip, whether a training clip has its words, or overlaps it in one recording."""
    contents, starts, ends = map(task.store.column, ("content", "start", "end"))
    trained = {sentences[row] for row in task.train} - {None}
    is_copy = np.array([sentence in trained for sentence in sentences])
    spans = defaultdict(list)
    for row in task.train:
        if contents[row]:
            spans[contents[row]].append((starts[row] or 0, ends[row] or inf))
    arrays = {content: np.array(each).T for content, each in spans.items()}
    for row in (*task.dev, *task.test):
        if contents[row] in arrays:
            first, last = arrays[contents[row]]
            is_copy[row] |= ((first < (ends[row] or inf)) & ((starts[row] or 0) < last)).any()
    return is_copy


def _conflicts(task: Task, sentences: Keys) -> list[dict[str, Any]]:
    """Each sentence, or clip with no words, that stands under several labels."""
    table, same = task.store.index.table, defaultdict(list)
    for row in (*task.train, *task.dev, *task.test):
        if sentences[row] or table["content"][row]:
            media = tuple(table[name][row] for name in ("content", "start", "end"))
            same[sentences[row] or media].append(row)
    return [
        {
            **_example(task, rows[0]),
            "labels": sorted(UNKNOWN if each == OOD else task.labels[each] for each in targets),
        }
        for rows in same.values()
        if len(rows) > 1 and len(targets := set(task.targets[rows])) > 1
    ]
