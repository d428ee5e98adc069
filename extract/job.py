"""An extraction from end to end: list, plan, work, publish."""

import logging
import time
from collections import Counter
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from mintood.extract.digests import Digests
from mintood.extract.encoders import Encoders
from mintood.extract.options import Options, choose_recipe, pin_models
from mintood.extract.parts import Receipts, split_rows, void_receipts
from mintood.extract.plan import Plan, make_plan
from mintood.extract.share import Outcome, Share, to_record
from mintood.extract.update import is_untouched, next_index
from mintood.extract.workers import do_share
from mintood.runtime.errors import MintoodError, some
from mintood.runtime.files import real_path
from mintood.store.index import Index, Stamp, read_stamp
from mintood.store.publish import build_index, locked, publish
from mintood.store.recipe import MODEL_OPTIONS
from mintood.store.shards import Shards, shard_folder
from mintood.store.sources import Failure

log = logging.getLogger(__name__)

Place = str | PathLike[str]
FAILURES_SHOWN_IN_AN_ERROR = 3


@dataclass(frozen=True)
class Summary:
    clips: int
    """In the store, or in this part while it is not `published`."""
    failed: list[Failure]
    published: bool = True


def extract(
    source: Place | None,
    out: Place,
    options: Options | None = None,
    encoders: Encoders | None = None,
) -> Summary:
    """Bring the store at `out` up to date with `source`, doing only the work that it lacks.

    With no source, the clips are the sentences in `options.text`.
    """
    out, options, listed_ns = real_path(out), options or Options(), time.time_ns()
    plan = make_plan(None if source is None else Path(source), out, options)
    seen = plan.seen
    for note in plan.notes:
        log.info("%s", note)
    plan = replace(plan, recipe=pin_models(plan.recipe, plan.parts, options, plan.existing))
    shard_folder(out).mkdir(parents=True, exist_ok=True)

    part, count = options.part or (0, 1)
    rows = split_rows(plan.rows, count)[part] if count > 1 else plan.rows
    outcome = do_share(Share(rows, out, plan.recipe, options), encoders)
    failures = outcome.failures
    for failure in failures:
        log.warning("%s failed: %s", *failure)

    with locked(out):
        shards, receipts = Shards(out), None
        if count > 1:
            receipts = Receipts(out, plan.rows, plan.recipe, count)
            records = [record for _, record in outcome.records]
            receipts.write(
                part, outcome, build_index(shards, plan.recipe, records).shards, listed_ns
            )
            if (whole := receipts.collect()) is None:
                # A few bad clips may all fall to one part: the limit is for the whole job.
                _check_failures(failures, len(plan.rows), options)
                return Summary(len(records), failures, published=False)
            outcome = whole
            if receipts.published.exists():
                # A second round: the index is this job's own, and other parts may yet mend theirs.
                seen = read_stamp(out)
            else:
                failures = whole.failures
        clips, total = 0, len(outcome.records) + len(outcome.failures)
        is_away = _too_many(outcome.failures, total, options)
        if outcome.records and not (is_away and seen and 2 * len(outcome.failures) > total):
            index, seen = _merged(plan, outcome, out, shards, options.prune, is_away, seen)
            if publish(out, index, listed_ns, seen):
                void_receipts(out, plan.rows, but=receipts.job if receipts else None)
            if receipts:
                receipts.published.touch()
            clips = len(index.table["id"])
    _check_failures(failures if clips else outcome.failures, total, options)
    return Summary(clips, outcome.failures)


def _merged(
    plan: Plan,
    outcome: Outcome,
    out: Path,
    shards: Shards,
    prune: bool,
    is_away: bool,
    seen: Stamp | None,
) -> tuple[Index, Stamp | None]:
    """The next index, and the one that it may replace whichever job listed its source first."""
    while True:
        base = read_stamp(out)
        old = plan.old
        if base != plan.seen:
            old = Index.read(out) if base else None
        index = next_index(plan, outcome, old, shards, out, prune, is_away)
        if read_stamp(out) == base:  # where the mount has no locks, it may have changed again
            return index, base if old and base != seen and is_untouched(plan, old, out) else seen
        shards = Shards(out)


def preview(source: Place, out: Place, options: Options | None = None) -> list[str]:
    """Say how the source is understood and what is left to do. Nothing is written or fetched."""
    out, options = real_path(out), options or Options()
    plan = make_plan(Path(source), out, options)
    local = [part for part in plan.parts if Path(getattr(plan.recipe, part).model.name).is_dir()]
    recipe = pin_models(plan.recipe, local, options, plan.existing)
    part, count = options.part or (0, 1)
    rows = split_rows(plan.rows, count)[part]
    share, shards = Share(rows, out, recipe, options), Shards(out)
    digests = Digests(share.paths_to_read(), shards)
    records = [to_record(row, digests.known.get(row.path or "")) for row in rows]
    tasks = (
        [] if recipe.segment == "pauses" else share.media_tasks(records, digests.paths(), shards)
    )
    files = {*digests.unread, *(task.path for task in tasks)}
    megabytes = sum(Path(path).stat().st_size for path in files) / 1e6

    def tally(name: str) -> str:
        counts = Counter(getattr(row, name) or "(none)" for row in rows).most_common()
        return some([f"{value} ({number:,})" for value, number in counts], 30)

    return [
        *plan.notes,
        f"Clips: {len(rows):,}, such as {some([row.id for row in rows[:3]])}",
        f"Labels: {tally('label')}",
        f"Splits: {tally('split')}",
        *(f"{part.capitalize()}: {recipe.describe(part)}" for part in plan.parts),
        f"To do: {len(files):,} media files ({megabytes:,.1f} MB), "
        f"{max(map(len, share.text_tasks(records, shards).values()), default=0):,} transcripts",
    ]


def download(
    source: Place | None = None, out: Place | None = None, options: Options | None = None
) -> list[str]:
    """Fetch the recipe's models into the cache, and return their names.

    With a source, only those that it and clips like it need.
    """
    options = options or Options()
    if source:
        plan = make_plan(Path(source), real_path(out) if out else None, options)
        recipe, parts = plan.recipe, plan.parts
        if recipe.speech and "text" in parts and {"video", "audio"} & set(parts):
            parts = sorted({*parts, "speech"})  # for predicting on clips with no transcript
    else:
        recipe = choose_recipe(options, None)
        speech = ["speech"] if recipe.speech and "text" in recipe.modalities else []
        parts = [*dict.fromkeys([*recipe.modalities, *recipe.text_parts]), *speech]
    models = {part: getattr(recipe, part).model for part in parts}
    for part, model in models.items():
        model.folder(MODEL_OPTIONS[part], patient=True)
    return [model.name for model in models.values()]


def _too_many(failures: list[Failure], total: int, options: Options) -> bool:
    limit = options.max_failed
    return len(failures) > min(limit * total if isinstance(limit, float) else limit, total - 1)


def _check_failures(failures: list[Failure], total: int, options: Options) -> None:
    if _too_many(failures, total, options):
        shown = "; ".join(map(": ".join, failures[:FAILURES_SHOWN_IN_AN_ERROR]))
        raise MintoodError(
            f"{len(failures):,} of {total:,} clips failed ({shown}). Finished work is kept: mend "
            "them and run the same command again, or raise --max-failed."
        )
