"""The next state of a store: what the source gives now, and nothing lost of what it gave before."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from math import inf

import numpy as np

from mintood.extract.plan import Plan
from mintood.extract.share import Outcome, media_parts
from mintood.runtime.errors import MintoodError, some
from mintood.store.index import Index, Record
from mintood.store.publish import build_index
from mintood.store.recipe import Recipe
from mintood.store.shards import Shards

log = logging.getLogger(__name__)


def next_index(
    plan: Plan, outcome: Outcome, old: Index | None, shards: Shards, prune: bool
) -> Index:
    """Records come in the source's order, however the work was shared."""
    order = {row.id: at for at, row in enumerate(plan.rows)}
    order |= {record.id: order[origin] for origin, record in outcome.records}
    records = [record for _, record in outcome.records]
    _check_on_disk(records, plan.recipe, shards)
    before = {record.id: record for record in old.records()} if old else {}
    # With no media in sight at all, the likelier story is an empty mount.
    if not (prune and any(record.content for record in records)):
        records = [_completed(record, before.get(record.id)) for record in records]
    kept = [] if prune else _departed(before, records)
    if old and not prune and old.source.get("name") != plan.source.get("name"):
        _check_same_clips(before, records)
    if kept:
        log.warning(
            "Kept %s clips as they were, which now fail or have left the source: %s. --prune lets "
            "them go.",
            *(f"{len(kept):,}", some([record.id for record in kept])),
        )
    records = sorted(records + kept, key=lambda record: order.get(record.id, len(plan.rows)))
    failures = sorted(outcome.failures, key=lambda failure: (order.get(failure.id, -1), failure.id))
    index = build_index(shards, plan.recipe, records, failures, plan.source)
    if old and not prune:
        _check_nothing_lost(old, index, {record.id for record in kept})
    return index


def _check_same_clips(before: dict[str, Record], records: Sequence[Record]) -> None:
    """Another source may use the same ids, such as 001.mp4, for other clips."""
    pairs = [(before[new.id], new) for new in records if new.id in before]
    others = [
        new.id
        for old, new in pairs
        if (old.content or old.transcript) != ((old.content and new.content) or new.transcript)
    ]
    if 2 * len(others) > len(pairs):
        raise MintoodError(
            f"The store came from another source, where {some(others)} were other clips. Give "
            "these ids of their own, use another store, or replace the old clips with --prune."
        )


def _check_on_disk(records: Sequence[Record], recipe: Recipe, shards: Shards) -> None:
    """A shard can vanish between a part's receipt and the last part's end."""

    def is_whole(record: Record) -> bool:
        parts = media_parts(recipe, record.file, needs_words=False) if record.content else ()
        if not all(shards.has(part, recipe.key(part, record.media)) for part in parts):
            return False
        words = record.transcript
        return not words or all(
            shards.has_whole(part, recipe.key(part, words)) for part in recipe.text_parts
        )

    if lost := [record.id for record in records if not is_whole(record)]:
        raise MintoodError(
            f"The features of {some(lost)} are not in {shards.folder}. Check that every node "
            "writes to that folder, and run the same command again, every part of it."
        )


def _completed(record: Record, before: Record | None) -> Record:
    """Keep the media or the words of a clip for which this run was given none."""
    if before is None:
        return record
    if record.content is None and before.content:
        file, start, end = record.file or before.file, before.start, before.end
        record = record._replace(file=file, content=before.content, start=start, end=end)
    if record.transcript is None and record.media == before.media:
        record = record._replace(transcript=before.transcript, transcribed=before.transcribed)
    return record


def _departed(before: dict[str, Record], records: Sequence[Record]) -> list[Record]:
    """The old clips that are gone, as opposed to renamed, moved or cut anew."""
    spans, sentences = defaultdict(list), set()
    for record in records:
        if record.id not in before:
            spans[record.content].append((record.start or 0, record.end or inf))
            sentences.add((record.transcript, record.label))

    def lives_on(old: Record) -> bool:
        if old.content is None:
            return (old.transcript, old.label) in sentences
        return any(
            start < (old.end or inf) and (old.start or 0) < end for start, end in spans[old.content]
        )

    present = {record.id for record in records}
    return [old for id, old in before.items() if id not in present and not lives_on(old)]


def _check_nothing_lost(old: Index, new: Index, kept: set[str]) -> None:
    """A clip whose source is away cannot be redone under a new recipe, or for a lost shard."""
    has_words, has_vector = (new.places[kind]["steps"] > 0 for kind in ("text", "sentence"))
    if new.recipe.sentence and (unread := np.flatnonzero(has_words & ~has_vector).tolist()):
        raise MintoodError(
            f"{some([new.table['id'][row] for row in unread])} need the sentence encoder, and the "
            "source no longer gives them. Restore them, or pass --prune."
        )
    rows = {id: row for row, id in enumerate(new.table["id"])}
    moved_to = np.array([rows.get(id, -1) for id in old.table["id"]], int)
    for modality in new.recipe.modalities:
        basis = "transcript" if modality == "text" else "content"
        had = (old.places[modality]["steps"] > 0) & (moved_to >= 0)
        suspects = np.flatnonzero(had & (new.places[modality]["steps"][moved_to] == 0))
        lost = [
            id
            for row in suspects
            if (id := old.table["id"][row]) in kept
            or old.table[basis][row] == new.table[basis][moved_to[row]]
        ]
        if lost:
            raise MintoodError(
                f"{some(lost)} would lose their {modality} features: they need redoing, and the "
                "source no longer gives them. Restore them, or pass --prune."
            )
