"""An extraction from end to end: list, plan, work, publish."""

import logging
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from os import PathLike
from pathlib import Path

from mintood.extract.distributed.gpus import choose_devices, run_on_devices
from mintood.extract.distributed.parts import Receipts, delete_stale_receipts, split_rows
from mintood.extract.distributed.ray_cluster import run_on_ray
from mintood.extract.encoders import Encoders
from mintood.extract.language import recorded_language, with_usual_language
from mintood.extract.options import Options
from mintood.extract.pipeline.task import (
    ExtractionTask,
    TaskResult,
    check_failures,
    too_many_failed,
)
from mintood.extract.plan import Plan, make_plan
from mintood.extract.recipes import choose_recipe, pin_models
from mintood.extract.sources.rows import recording_id
from mintood.extract.summary import Summary, summarize
from mintood.extract.unchanged import result_if_unchanged
from mintood.extract.update import next_index, only_other_sources_changed
from mintood.runtime.errors import format_list
from mintood.runtime.files import real_path
from mintood.store.features import modality_of, model_option
from mintood.store.index import Index, Stamp, read_stamp
from mintood.store.publish import build_index, locked, publish
from mintood.store.recipe import NO_MODEL
from mintood.store.shards import Shards, shard_folder

log = logging.getLogger(__name__)

StrPath = str | PathLike[str]


def extract(
    source: StrPath | None,
    out: StrPath,
    options: Options | None = None,
    encoders: Encoders | None = None,
) -> Summary:
    """Bring the store at `out` up to date with `source`, doing only the work that it lacks.

    `source` is a folder, a table or a media file; with None, the clips are the sentences in
    `options.text`. Pass the same `encoders` to several calls to load the networks once.
    """
    out, options = real_path(out), options or Options()
    listed_ns = time.time_ns()
    plan = make_plan(None if source is None else Path(source), out, options)
    base = plan.base
    for note in plan.notes:
        log.info("%s", note)
    plan = replace(plan, recipe=pin_models(plan.recipe, plan.features, options, plan.existing))
    shard_folder(out).mkdir(parents=True, exist_ok=True)
    plan = replace(plan, recipe=with_usual_language(plan, options, encoders))

    part, count = options.part or (0, 1)
    rows = split_rows(plan.rows, count)[part] if count > 1 else plan.rows
    task, shards = ExtractionTask(rows, plan.recipe, options), Shards(out)
    if count == 1 and (same := result_if_unchanged(plan, task, shards, out)):
        return summarize(plan, same, shards, len(rows))
    result = _run(task, out, encoders)
    result.log_failures()
    failures = result.failures

    with locked(out):
        shards, receipts = Shards(out), None
        if count > 1:
            receipts = Receipts(out, plan.rows, plan.recipe, count)
            records = [record for _, record in result.records]
            used = build_index(shards, plan.recipe, records).shards
            receipts.write(part, result, used, listed_ns)
            if (whole := receipts.collect()) is None:
                # A few bad clips may all fall to one part: the limit is for the whole job.
                check_failures(failures, len(plan.rows), options)
                return summarize(plan, TaskResult(result.records, failures), shards, None)
            result = whole
            if receipts.published.exists():
                # A rerun: the index is this job's own, and other parts may yet fix their failures.
                base = read_stamp(out)
            else:
                failures = whole.failures
        clips = 0
        most_failed = 2 * len(result.failures) > result.total
        is_unmounted = most_failed and too_many_failed(result.failures, result.total, options)
        if result.records and not (base and is_unmounted):
            index, base = _merged(plan, result, out, shards, options, base)
            if publish(out, index, listed_ns, base):
                delete_stale_receipts(out, plan.rows, keep=receipts.job if receipts else None)
            if receipts:
                receipts.published.touch()
            clips = len(index.table["id"])
    check_failures(failures if clips else result.failures, result.total, options)
    return summarize(plan, result, shards, clips)


def _run(task: ExtractionTask, out: Path, encoders: Encoders | None) -> TaskResult:
    if task.options.ray:
        return run_on_ray(task, out, task.options.ray)
    if not encoders and len(devices := choose_devices(task)) > 1:
        return run_on_devices(task, out, devices)
    return task.run(Shards(out), encoders)


def _merged(
    plan: Plan, result: TaskResult, out: Path, shards: Shards, options: Options, base: Stamp | None
) -> tuple[Index, Stamp | None]:
    """The next index, and the `base` to publish it over. Another job may have published since."""
    many_failed = too_many_failed(result.failures, result.total, options)
    while True:
        current = read_stamp(out)
        old = plan.old
        if current != plan.base:
            old = Index.read(out) if current else None
        index = next_index(plan, result, old, shards, out, options.prune, many_failed)
        if read_stamp(out) == current:  # where the mount has no locks, it may have changed again
            is_merged = old and current != base and only_other_sources_changed(plan, old, out)
            return index, current if is_merged else base
        shards = Shards(out)


def preview(source: StrPath, out: StrPath, options: Options | None = None) -> list[str]:
    """Lines that say how `extract` would read the source, and what it would have left to do.

    Nothing is written or fetched.
    """
    out, options = real_path(out), options or Options()
    plan = make_plan(Path(source), out, options)
    local = [name for name in plan.features if Path(plan.recipe.model(name).name).is_dir()]
    recipe = recorded_language(
        pin_models(plan.recipe, local, options, plan.existing), plan.existing
    )
    part, count = options.part or (0, 1)
    rows = split_rows(plan.rows, count)[part]
    files, transcripts = ExtractionTask(rows, recipe, options).work_left(Shards(out))
    megabytes = sum(Path(path).stat().st_size for path in files) / 1e6

    def counted(column: str) -> str:
        counts = Counter(getattr(row, column) or "(none)" for row in rows).most_common()
        return format_list([f"{value} ({number:,})" for value, number in counts], 30)

    return [
        *plan.notes,
        f"Clips: {len(rows):,}, such as {format_list([row.id for row in rows[:3]])}",
        *_describe_store(plan, out),
        f"Labels: {counted('label')}",
        f"Splits: {counted('split')}",
        *(
            f"{name.capitalize().replace('_', ' ')}: {recipe.describe(name)}"
            for name in plan.features
        ),
        f"To do: {len(files):,} media files ({megabytes:,.1f} MB), {transcripts:,} transcripts",
    ]


def _describe_store(plan: Plan, out: Path) -> Iterator[str]:
    """What it holds already, which the source's rows will replace or stand beside."""
    if not plan.old:
        return
    ids, sources = plan.old.table["id"], plan.old.sources
    own = sum(len(source.ids) for source in plan.own_sources(plan.old, out))
    yield (
        f"Stored: {len(ids):,} clips, {own:,} of them recorded for this path, which now lists "
        f"{len(plan.listing.rows):,} rows"
    )
    listed = {row.id for row in plan.listing.rows}.union(*(source.ids for source in sources))
    listed_by = recording_id if plan.recipe.segment == "pauses" else str
    if strays := [id for id in ids if id not in listed and listed_by(id) not in listed]:
        yield (
            f"Stored under other ids, with no recorded source ({len(strays):,}): "
            f"{format_list(strays)}. They stay until --prune"
        )


def download(
    source: StrPath | None = None, out: StrPath | None = None, options: Options | None = None
) -> list[str]:
    """Fetch the recipe's models into the cache, and return their names.

    With a `source`, only those that clips like its own need. With `out`, that store's recipe.
    """
    options = options or Options()
    if source:
        plan = make_plan(Path(source), real_path(out) if out else None, options)
        recipe, names = plan.recipe, plan.features
    else:
        recipe = choose_recipe(options, None)
        names = [*recipe.stored]
    has_media = {modality_of(name) for name in names} > {"text"}
    if recipe.transcriber and (has_media or not source):  # new clips may have no transcript
        names = [*dict.fromkeys([*names, recipe.transcriber])]
    names = [name for name in names if recipe.model(name) != NO_MODEL]
    for name in names:
        recipe.model(name).folder(model_option(name), patient=True)
    return [*dict.fromkeys(recipe.model(name).name for name in names)]
