"""Telling that a store already is what a job would make it, without looking up each feature."""

from operator import eq
from pathlib import Path

import numpy as np

from mintood.extract.pipeline.task import ExtractionTask, TaskResult, media_features
from mintood.extract.plan import Plan
from mintood.runtime.labels import label_words
from mintood.store.index import VERSION, Index, read_stamp
from mintood.store.publish import locked, mark_finished
from mintood.store.record import Record
from mintood.store.shards import Shards, is_readable


def result_if_unchanged(
    plan: Plan, task: ExtractionTask, shards: Shards, out: Path
) -> TaskResult | None:
    """None unless the store holds exactly this source's rows, each with all of its features."""
    old, ids = plan.old, [row.id for row in task.rows]
    if not old or plan.is_trial or (old.version, old.recipe) != (VERSION, plan.recipe):
        return None
    if old.table["id"] != ids or [*map(vars, old.sources)] != [vars(plan.source) | {"ids": ids}]:
        return None
    records = task.known_records(shards)
    stored = zip(*(old.table[name] for name in Record._fields), strict=True)
    if not (records and all(map(eq, records, stored))) or not _is_whole(old, records, shards):
        return None
    with locked(out):
        if read_stamp(out) != plan.base:
            return None
        mark_finished(out)
    return TaskResult([*zip(ids, records, strict=True)], [])


def _is_whole(index: Index, records: list[Record], shards: Shards) -> bool:
    """An array that has no steps in the index may be absent from the clip, or never made."""
    recipe = index.recipe
    if not all(is_readable(shards.folder / name) for name in index.shards):
        return False
    named = {label for label in {*index.table["label"]} if label and label_words(label)}
    has_label = np.array([clip.label in named and bool(clip.transcript) for clip in records])
    for name in recipe.stored:
        is_text = name in recipe.by_input["transcript"]
        has_input = np.array([*map(bool, index.table["transcript" if is_text else "content"])])
        steps = [index.places[array]["steps"] for array in recipe.clip_arrays[name]]
        for clip in map(records.__getitem__, np.flatnonzero(has_input & ~np.all(steps, 0))):
            is_wanted = is_text or name in media_features(recipe, clip.file, transcribe=False)
            if is_wanted and not shards.has_feature(recipe, name, clip.feature_key(recipe, name)):
                return False
        extras = recipe.extras(name)
        if extras and not index.places[extras.label]["steps"][has_label].all():
            return False
    return True
