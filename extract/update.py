"""The next state of a store: what the source gives now, and nothing lost of what it gave before."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from math import inf

import numpy as np

from mintood.extract.share import Outcome, media_parts
from mintood.extract.sources import Row
from mintood.runtime.errors import MintoodError, some
from mintood.store.index import Index, Record
from mintood.store.publish import build_index
from mintood.store.recipe import MODALITIES, Recipe
from mintood.store.shards import Shards

log = logging.getLogger(__name__)


def next_index(
    rows: Sequence[Row],
    outcome: Outcome,
    recipe: Recipe,
    source: dict[str, object],
    old: Index | None,
    shards: Shards,
) -> Index:
    """Records come in the source's order, however the work was shared. No `old` means pruning."""
    order = {row.id: at for at, row in enumerate(rows)}
    records = [record for _, record in sorted(outcome.records, key=lambda pair: order[pair[0]])]
    _check_on_disk(records, recipe, shards)
    failures = sorted(outcome.failures, key=lambda failure: (order.get(failure.id, -1), failure.id))
    if old is None:
        return build_index(shards, recipe, records, failures, source)

    before = {record.id: record for record in old.records()}
    records = [_completed(record, before.get(record.id)) for record in records]
    kept = _departed(before, records)
    if kept:
        log.warning(
            "Kept %s clips that the source no longer gives: %s. --prune lets them go.",
            f"{len(kept):,}",
            some([record.id for record in kept]),
        )
    # A clip that is listed but fails now stays in its place, under its row's present label.
    listed = {row.id: row for row in rows}
    for record in kept:
        if row := listed.get(record.id):
            record = record._replace(label=row.label, split=row.split, columns=row.columns)
        records.append(record)
    origins = {record.id: origin for origin, record in outcome.records}
    records.sort(key=lambda record: order.get(origins.get(record.id, record.id), len(order)))
    index = build_index(shards, recipe, records, failures, source)
    _check_nothing_lost(old, index, {record.id for record in kept})
    return index


def _check_on_disk(records: Sequence[Record], recipe: Recipe, shards: Shards) -> None:
    """A shard can vanish between a part's receipt and the last part's end."""

    def is_whole(record: Record) -> bool:
        parts = media_parts(recipe, record.file, needs_words=False) if record.content else ()
        keys = [(part, recipe.key(part, record.media)) for part in parts]
        if record.transcript and "text" in recipe.modalities:
            key = recipe.key("text", record.transcript)
            keys += [("text", key), ("tokens", key)]
        return all(shards.has(kind, key) for kind, key in keys)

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
            sentences.add(record.transcript)

    def lives_on(old: Record) -> bool:
        if old.content is None:
            return old.transcript in sentences
        return any(
            start < (old.end or inf) and (old.start or 0) < end for start, end in spans[old.content]
        )

    present = {record.id for record in records}
    return [old for id, old in before.items() if id not in present and not lives_on(old)]


def _check_nothing_lost(old: Index, new: Index, kept: set[str]) -> None:
    """A clip whose source is away cannot be redone under a new recipe, or for a lost shard."""
    rows = {id: row for row, id in enumerate(new.table["id"])}
    moved_to = np.array([rows.get(id, -1) for id in old.table["id"]], int)
    for modality in MODALITIES:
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
