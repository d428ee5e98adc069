"""The next state of a store: what this source lists now, and other sources' clips as they were."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import inf
from pathlib import Path

import numpy as np

from mintood.extract.ownership import claim_ids, earlier_versions, is_same_clip, missing_clips
from mintood.extract.pipeline.task import TaskResult, media_features, to_record
from mintood.extract.plan import Plan
from mintood.extract.sources.matching import stem_of
from mintood.extract.sources.rows import Row, recording_id
from mintood.runtime.errors import MintoodError, format_list
from mintood.store.features import FEATURES, modality_of
from mintood.store.index import Index
from mintood.store.publish import build_index
from mintood.store.recipe import Recipe
from mintood.store.record import Record, span_of
from mintood.store.shards import Shards
from mintood.store.sources import Source

log = logging.getLogger(__name__)

MAX_EDITS = 2
"""Up to this many replaced clips count as corrections, however small the source."""


def next_index(
    plan: Plan,
    result: TaskResult,
    old: Index | None,
    shards: Shards,
    out: Path,
    prune: bool,
    many_failed: bool,
) -> Index:
    """Clips come in the order of their sources and rows, however the work was divided.

    `old` is the present index at `out`. With `many_failed`, the source may be partly unmounted:
    then no failing clip leaves, whatever `prune` says.
    """
    prune = prune and not many_failed
    order = {row.id: i for i, row in enumerate(plan.rows)}
    order |= {record.id: order[origin] for origin, record in result.records}
    records = sorted((record for _, record in result.records), key=lambda clip: order[clip.id])
    failures = sorted(result.failures, key=lambda failure: (order.get(failure.id, -1), failure.id))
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
        _check_ids_match(unowned, records)
    records = claim_ids(records, set(own), others, before)

    has_media = any(record.content for record in records)
    if not (prune and has_media):  # no media at all suggests an empty mount
        records = [_with_kept_media(clip, before.get(clip.id), has_media) for clip in records]
    fresh = {record.id for record in records}
    if plan.is_trial:
        records = [*(_as_now_labelled(own, plan, replaced) | {x.id: x for x in records}).values()]
        fresh.update(own)
    elif not prune:
        absent = [clip for id, clip in (unowned | own).items() if id not in fresh]
        failing = _failing_but_listed(absent, plan, {id for id, _ in failures}, many_failed)
        order |= {record.id: order[row] for row, record in failing}
        records += [before[clip.id] if clip.id in theirs else clip for _, clip in failing]
        if failing:
            records.sort(key=lambda clip: order.get(clip.id, inf))
        _check_most_remain(plan.source, [*own.values()], records)
    unowned = {} if prune else _unlisted(unowned, records)

    source = replace(plan.source, ids=[record.id for record in records], failed=failures)
    sources = others.copy()
    sources.insert(old.sources.index(replaced[0]) if replaced else len(others), source)
    # A source known only by name keeps its options for as long as any clip has no source.
    sources = [s if s.paths or s.ids else replace(s, failed=[]) for s in sources]
    sources = [known for known in sources if known.paths or known.ids or unowned]
    clips = before | {record.id: record for record in records}
    ids = dict.fromkeys([*(id for known in sources for id in known.ids), *unowned])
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


def _as_now_labelled(
    clips: Mapping[str, Record], plan: Plan, earlier: Sequence[Source]
) -> dict[str, Record]:
    """The clips that a trial leaves in the store, so that all follow one reading of the source."""
    if clips and any(source.segment != plan.source.segment for source in earlier):
        raise MintoodError(
            f"The store has {plan.source} cut in another way, and a trial removes no clip. Try it "
            "in another store, or leave out --limit."
        )
    rows = {row.id: row for row in plan.listing.rows}
    return {
        id: clip._replace(label=row.label, split=row.split, columns=row.columns)
        if (row := rows.get(id))
        else clip
        for id, clip in clips.items()
    }


def only_other_sources_changed(plan: Plan, now: Index, out: Path) -> bool:
    """Whether the jobs that have published since this one began changed only other sources."""
    ids = {row.id for row in plan.rows}

    def ours(index: Index | None) -> tuple[list[Source], list[Record]]:
        if index is None:
            return [], []
        sources = plan.own_sources(index, out)
        own = ids.union(*(known.ids for known in sources))
        return sources, [record for record in index.records() if record.id in own]

    recipes = [replace(recipe, segment=None) for recipe in (plan.recipe, plan.existing) if recipe]
    return replace(now.recipe, segment=None) in recipes and ours(now) == ours(plan.old)


def _log_changes(
    left: list[str], failing: list[str], unowned: list[str], others: list[Source], out: Path
) -> None:
    if left:
        log.info("Clips that left the store (%s): %s", f"{len(left):,}", format_list(left))
    if failing:
        log.warning(
            "Clips that now fail, and keep their stored features (%s): %s. To withdraw one, delete "
            "its row or pass --prune.",
            *(f"{len(failing):,}", format_list(failing)),
        )
    if unowned:
        log.warning(
            "Clips kept although the store has no record of their source (%s): %s. Extract each "
            "source once more; --prune then removes the rest.",
            *(f"{len(unowned):,}", format_list(unowned)),
        )
    if others:
        log.info("The store also holds the clips of %s.", format_list(others))
    if gone := [other for other in others if other.paths and not other.exists(out)]:
        log.warning(
            "Sources that cannot be found keep their clips: %s. `mintood-store drop` removes one.",
            format_list(gone),
        )


def _check_ids_match(unowned: Mapping[str, Record], records: Sequence[Record]) -> None:
    """The source of `unowned` is not known, and may be another that uses ids such as 001.mp4."""
    same_id = [record for record in records if record.id in unowned]
    others = [new.id for new in same_id if not is_same_clip(unowned[new.id], new)]
    if 2 * len(others) > len(same_id):
        raise MintoodError(
            f"The store may come from another source, where {format_list(others)} were other "
            "clips. Give these ids of their own, use another store, or replace the old clips with "
            "--prune."
        )


def _check_most_remain(source: Source, own: list[Record], records: Sequence[Record]) -> None:
    if not (missing := missing_clips(own, records)):
        return
    edits = min(len(missing_clips(records, own)), MAX_EDITS)
    if 2 * (len(missing) - edits) > len(own):
        raise MintoodError(
            f"{source} no longer has {len(missing):,} of its {len(own):,} clips "
            f"({format_list([clip.id for clip in missing])}), and the store is left as it is. "
            "Check that it is whole and mounted. --prune lets them go; to add other clips beside "
            "them, put those under another path."
        )


def _check_on_disk(records: Sequence[Record], recipe: Recipe, shards: Shards) -> None:
    """A shard can vanish between a part's receipt and the last part's end."""

    def is_whole(record: Record) -> bool:
        names = media_features(recipe, record.file, transcribe=False) if record.content else ()
        names += recipe.by_input["transcript"] if record.transcript else ()
        return all(
            shards.has_feature(recipe, name, record.feature_key(recipe, name)) for name in names
        )

    if lost := [record.id for record in records if not is_whole(record)]:
        raise MintoodError(
            f"The features of {format_list(lost)} are not in {shards.folder}. Check that every "
            "node writes to that folder, and run the same command again, every part of it."
        )


def _with_kept_media(record: Record, before: Record | None, has_media: bool) -> Record:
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
            file=before.file,
            content=before.content,
            start=before.start,
            end=before.end,
            channel=before.channel,
        )
    if record.transcript is None and before.transcribed and record.media == before.media:
        record = record._replace(transcript=before.transcript, transcribed=True)
    return record


def _has_same_span(new: Record, old: Record) -> bool:
    """A table may name a file more loosely than the store does."""
    shorter, longer = sorted((f"/{stem_of(clip.file or '')}" for clip in (new, old)), key=len)
    spans = [(clip.start, clip.end, clip.channel) for clip in (new, old)]
    return longer.endswith(shorter) and spans[0] == spans[1]


def _failing_but_listed(
    clips: Sequence[Record], plan: Plan, failed: set[str], many_failed: bool
) -> list[tuple[str, Record]]:
    """The stored clips whose rows now fail, each with its row's id, label, split and columns.

    If the row gives other words or another span, the features are not that row's. The clip is
    then left out, or stays as it was in a run that fails anyway.
    """
    rows: dict[str, list[Row]] = defaultdict(list)
    for row in plan.rows:
        if row.id in failed:
            rows[recording_id(row.id)].append(row)

    kept = []
    for clip in clips:
        for row in rows.get(recording_id(clip.id), ()):
            if _row_matches(row, clip, is_cut=bool(plan.recipe.segment)):
                labelled = clip._replace(label=row.label, split=row.split, columns=row.columns)
                kept.append((row.id, labelled))
                break
            is_same_row = row.id == clip.id and clip.content and not _lost_its_words(row, clip)
            if many_failed and is_same_row:
                kept.append((row.id, clip))
                break
    return kept


def _row_matches(row: Row, clip: Record, is_cut: bool) -> bool:
    if row.id != clip.id:  # the recording that it was cut from
        start, end = span_of(row.start, row.end)
        return is_cut and start <= (clip.start or 0) < end
    new = to_record(row, None)
    has_same_words = new.transcript in (None, clip.transcript) and not _lost_its_words(row, clip)
    return has_same_words and _has_same_span(new, clip)


def _lost_its_words(row: Row, clip: Record) -> bool:
    """Not if its file is missing, since a transcript beside that goes with it."""
    had_words = clip.transcript and not clip.transcribed
    return bool(had_words and not row.transcript and (row.path or not row.file))


def _unlisted(unowned: dict[str, Record], records: Sequence[Record]) -> dict[str, Record]:
    """The clips that `records` hold neither under their id nor, renamed, under another."""
    if not unowned:
        return {}
    ids = {record.id for record in records}
    renamed = {record.media for record in records if record.content and record.id not in unowned}
    return {id: clip for id, clip in unowned.items() if id not in ids and clip.media not in renamed}


def _check_nothing_lost(old: Index, new: Index, shards: Shards, ids: Sequence[str]) -> None:
    """A clip whose media is missing cannot be redone under a new recipe, or for a lost shard."""
    remedy = (
        "Bring the store up to date with its old options, then extract each of the store's sources "
        "with these: the last one updates it. If a source is gone, see --prune and "
        "`mintood-store drop`."
    )
    recipe = new.recipe
    old_rows, new_rows = ({id: row for row, id in enumerate(x.table["id"])} for x in (old, new))
    ids = [id for id in ids if id in old_rows]
    was, now = (np.array([rows[id] for id in ids], int) for rows in (old_rows, new_rows))
    wanted = replace(recipe, modalities=(*old.recipe.modalities, *recipe.modalities))
    for name in wanted.stored:
        from_words = FEATURES[name].input == "transcript"
        column = "transcript" if from_words else "content"
        is_encoded = from_words and name in recipe.stored
        had = old.places[modality_of(name)]["steps"][was] > 0
        optional = wanted.face_arrays(name) or ()
        arrays = [array for array in wanted.clip_arrays[name] if array not in optional]
        lacks = np.any([new.places[array]["steps"][now] == 0 for array in arrays], 0)
        lost = [
            ids[i]
            for i in np.flatnonzero(had & lacks)
            if (content := new.table[column][now[i]]) == old.table[column][was[i]]
            # Unreadable words are stored with no steps.
            if not (is_encoded and shards.has_feature(recipe, name, recipe.key(name, content)))
        ]
        if lost:
            raise MintoodError(
                f"{format_list(lost)} would lack their {name} features, which this run cannot "
                f"make. {remedy}"
            )
