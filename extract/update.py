"""The next state of a store: what this source lists now, and other sources' clips as they were."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import inf
from pathlib import Path

import numpy as np

from mintood.extract.ownership import claim_ids, earlier_versions, is_same_clip, missing_clips
from mintood.extract.plan import Plan
from mintood.extract.share import Outcome, media_parts, to_record
from mintood.extract.sources import Row
from mintood.extract.sources.matching import stem_of
from mintood.runtime.errors import MintoodError, some
from mintood.store.index import Index, Record
from mintood.store.publish import build_index
from mintood.store.recipe import Recipe
from mintood.store.shards import Shards
from mintood.store.sources import Source

log = logging.getLogger(__name__)

EDITS_ALLOWED = 2
"""So many clips that give way to new ones are corrections, however small the source."""


def next_index(
    plan: Plan,
    outcome: Outcome,
    old: Index | None,
    shards: Shards,
    out: Path,
    prune: bool,
    is_away: bool,
) -> Index:
    """Clips come in the order of their sources and rows, however the work was shared.

    `is_away` says that so many clips failed that the source looks partly away: then none of them
    leaves, whatever `prune` says.
    """
    prune = prune and not is_away
    order = {row.id: at for at, row in enumerate(plan.rows)}
    order |= {record.id: order[origin] for origin, record in outcome.records}
    records = sorted((record for _, record in outcome.records), key=lambda each: order[each.id])
    failures = sorted(outcome.failures, key=lambda failure: (order.get(failure.id, -1), failure.id))
    _check_on_disk(records, plan.recipe, shards)
    if old is None:
        source = replace(plan.source, ids=[record.id for record in records], failed=failures)
        return build_index(shards, plan.recipe, records, [source])

    before = {record.id: record for record in old.records()}
    replaced = earlier_versions(plan.source, records, old.sources, before, out, prune)
    others = [source for source in old.sources if source not in replaced]
    own = {id: before[id] for source in replaced for id in source.ids}
    theirs = {id for source in others for id in source.ids}
    unowned = {id: clip for id, clip in before.items() if id not in own and id not in theirs}
    if not prune:
        _check_not_other_clips(unowned, records)
    records = claim_ids(records, set(own), others, before)

    has_media = any(record.content for record in records)
    if not (prune and has_media):  # with no media in sight, the likelier story is an empty mount
        records = [_completed(each, before.get(each.id), has_media) for each in records]
    fresh = {record.id for record in records}
    if not prune:
        absent = [clip for id, clip in (unowned | own).items() if id not in fresh]
        failing = _still_listed(absent, plan, {failure.id for failure in failures}, is_away)
        order |= {record.id: order[row] for row, record in failing}
        records += [before[each.id] if each.id in theirs else each for _, each in failing]
        if failing:
            records.sort(key=lambda each: order.get(each.id, inf))
        _check_not_vanished(plan.source, [*own.values()], records)
    unowned = {} if prune else _unlisted(unowned, records)

    source = replace(plan.source, ids=[record.id for record in records], failed=failures)
    sources = others.copy()
    sources.insert(old.sources.index(replaced[0]) if replaced else len(others), source)
    # What formats 1 and 2 knew of their last source is of use while any of their clips is left.
    sources = [each if each.paths or each.ids else replace(each, failed=[]) for each in sources]
    sources = [each for each in sources if each.paths or each.ids or unowned]
    clips = before | {record.id: record for record in records}
    ids = dict.fromkeys([*(id for each in sources for id in each.ids), *unowned])
    index = build_index(shards, plan.recipe, [clips[id] for id in ids], sources)
    _check_nothing_lost(old, index, shards, [id for id in ids if not prune or id in theirs])
    _log_changes(
        left=[id for id in before if id not in ids],
        failing=[id for id in source.ids if id not in fresh],
        unowned=[*unowned],
        others=[other for other in others if other.ids],
        out=out,
    )
    return index


def is_untouched(plan: Plan, now: Index, out: Path) -> bool:
    """Whether the jobs that have published since this one began changed only other sources."""
    ids = {row.id for row in plan.rows}

    def ours(index: Index | None) -> tuple[list[Source], list[Record]]:
        if index is None:
            return [], []
        sources = [
            each for each in index.sources if each.locations(out) & plan.source.locations(out)
        ]
        own = ids.union(*(each.ids for each in sources))
        return sources, [record for record in index.records() if record.id in own]

    recipes = [replace(each, segment=None) for each in (plan.recipe, plan.existing) if each]
    return replace(now.recipe, segment=None) in recipes and ours(now) == ours(plan.old)


def _log_changes(
    left: list[str], failing: list[str], unowned: list[str], others: list[Source], out: Path
) -> None:
    if left:
        log.info("Clips that left the store (%s): %s", f"{len(left):,}", some(left))
    if failing:
        log.warning(
            "Clips that now fail, and keep their stored features (%s): %s. To withdraw one, delete "
            "its row or pass --prune.",
            *(f"{len(failing):,}", some(failing)),
        )
    if unowned:
        log.warning(
            "Clips kept although the store has no record of their source (%s): %s. Extract each "
            "source once more; --prune then removes the rest.",
            *(f"{len(unowned):,}", some(unowned)),
        )
    if others:
        log.info("The store also holds the clips of %s.", some(others))
    if gone := [other for other in others if other.paths and not other.exists(out)]:
        log.warning(
            "Sources that are not in sight keep their clips: %s. `mintood-store drop` removes one.",
            some(gone),
        )


def _check_not_other_clips(unowned: Mapping[str, Record], records: Sequence[Record]) -> None:
    """The source of `unowned` is not known, and may be another that uses ids such as 001.mp4."""
    namesakes = [record for record in records if record.id in unowned]
    others = [new.id for new in namesakes if not is_same_clip(unowned[new.id], new)]
    if 2 * len(others) > len(namesakes):
        raise MintoodError(
            f"The store may come from another source, where {some(others)} were other clips. Give "
            "these ids of their own, use another store, or replace the old clips with --prune."
        )


def _check_not_vanished(source: Source, own: list[Record], records: Sequence[Record]) -> None:
    if not (missing := missing_clips(own, records)):
        return
    edits = min(len(missing_clips(records, own)), EDITS_ALLOWED)
    if 2 * (len(missing) - edits) > len(own):
        raise MintoodError(
            f"{source} no longer has {len(missing):,} of its {len(own):,} clips "
            f"({some([clip.id for clip in missing])}), and the store is left as it is. Check that "
            "it is whole and mounted. --prune lets them go; to add other clips beside them, put "
            "those under another path."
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


def _completed(record: Record, before: Record | None, has_media: bool) -> Record:
    """Keep a clip's media if this run read none for it, and Whisper's words if it made none.

    A row that has lost its file, where other rows have theirs, has lost it on purpose.
    """
    if before is None:
        return record
    if record.file:
        is_its_media = _has_same_span(record, before)
    else:
        is_its_media = not has_media and is_same_clip(before, record)
    if record.content is None and before.content and is_its_media:
        record = record._replace(
            file=before.file, content=before.content, start=before.start, end=before.end
        )
    if record.transcript is None and before.transcribed and record.media == before.media:
        record = record._replace(transcript=before.transcript, transcribed=True)
    return record


def _has_same_span(new: Record, old: Record) -> bool:
    """A table may name a file more loosely than the store does."""
    shorter, longer = sorted((f"/{stem_of(each.file or '')}" for each in (new, old)), key=len)
    return longer.endswith(shorter) and (new.start, new.end) == (old.start, old.end)


def _still_listed(
    clips: Sequence[Record], plan: Plan, failed: set[str], is_away: bool
) -> list[tuple[str, Record]]:
    """The stored clips whose rows now fail, each with its row's id, label, split and columns.

    If the row gives other words or another span, the features are not that row's. The clip is
    then left out, or stays as it was in a run that fails anyway.
    """
    rows: dict[str, list[Row]] = defaultdict(list)
    for row in plan.rows:
        if row.id in failed:
            rows[row.id.partition("#t=")[0]].append(row)

    kept = []
    for clip in clips:
        for row in rows.get(clip.id.partition("#t=")[0], ()):
            if _describes(row, clip, is_cut=bool(plan.recipe.segment)):
                labelled = clip._replace(label=row.label, split=row.split, columns=row.columns)
                kept.append((row.id, labelled))
                break
            if is_away and row.id == clip.id and clip.content and not _lost_its_words(row, clip):
                kept.append((row.id, clip))
                break
    return kept


def _describes(row: Row, clip: Record, is_cut: bool) -> bool:
    if row.id != clip.id:  # the recording that it was cut from
        return is_cut and (row.start or 0) <= (clip.start or 0) < (row.end or inf)
    new = to_record(row, None)
    has_same_words = new.transcript in (None, clip.transcript) and not _lost_its_words(row, clip)
    return has_same_words and _has_same_span(new, clip)


def _lost_its_words(row: Row, clip: Record) -> bool:
    """Not if its file is away, since a transcript beside that goes with it."""
    had_words = clip.transcript and not clip.transcribed
    return bool(had_words and not row.transcript and (row.path or not row.file))


def _unlisted(unowned: dict[str, Record], records: Sequence[Record]) -> dict[str, Record]:
    """Those that `records` hold neither under their id nor, renamed, under another."""
    if not unowned:
        return {}
    ids = {record.id for record in records}
    renamed = {record.media for record in records if record.content and record.id not in unowned}
    return {id: clip for id, clip in unowned.items() if id not in ids and clip.media not in renamed}


def _check_nothing_lost(old: Index, new: Index, shards: Shards, ids: Sequence[str]) -> None:
    """A clip whose media is away cannot be redone under a new recipe, or for a lost shard."""
    remedy = (
        "Bring the store up to date with its old options, then extract each of the store's sources "
        "with these: the last one updates it. If a source is gone, see --prune and "
        "`mintood-store drop`."
    )
    recipe = new.recipe
    old_rows, new_rows = ({id: row for row, id in enumerate(x.table["id"])} for x in (old, new))
    ids = [id for id in ids if id in old_rows]
    was, now = (np.array([rows[id] for id in ids], int) for rows in (old_rows, new_rows))
    for kind in dict.fromkeys([*old.recipe.modalities, *recipe.modalities, *recipe.text_parts]):
        is_text = kind in ("text", "sentence")
        basis = "transcript" if is_text else "content"
        had = old.places["text" if is_text else kind]["steps"][was] > 0
        lost = [
            ids[at]
            for at in np.flatnonzero(had & (new.places[kind]["steps"][now] == 0))
            if (source := new.table[basis][now[at]]) == old.table[basis][was[at]]
            and not (kind in recipe.text_parts and shards.has(kind, recipe.key(kind, source)))
        ]
        if lost:
            raise MintoodError(
                f"{some(lost)} would lack their {kind} features, which this run cannot make. "
                + remedy
            )
