"""An extraction from end to end: list, plan, work, publish."""

import logging
import time
from collections import Counter
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from mintood.extract.digests import Digests
from mintood.extract.encoders import Encoders
from mintood.extract.options import Options, choose_recipe, pin_models
from mintood.extract.parts import Receipts, split_rows, void_receipts
from mintood.extract.share import Share, media_parts, to_record
from mintood.extract.sources import Row, list_source
from mintood.extract.update import next_index
from mintood.extract.workers import do_share
from mintood.runtime.errors import MintoodError, UsageError, some
from mintood.store.index import Failure, Index, read_stamp
from mintood.store.publish import build_index, locked, publish
from mintood.store.recipe import MODEL_OPTIONS, Recipe
from mintood.store.shards import Shards, shard_folder

log = logging.getLogger(__name__)

Place = str | PathLike[str]
FAILURES_SHOWN_IN_AN_ERROR = 3


@dataclass(frozen=True)
class Summary:
    clips: int
    """In the store, or in this part while it is not `published`."""
    failed: list[Failure]
    published: bool = True


@dataclass(frozen=True)
class _Plan:
    rows: list[Row]
    recipe: Recipe
    existing: Recipe | None
    source: dict[str, Any]
    notes: list[str]

    @property
    def parts(self) -> list[str]:
        """The parts of the recipe that some row needs."""
        cut = self.recipe.segment == "pauses"
        kinds = {
            (row.file[row.file.rfind(".") :], row.transcript is None or cut)
            for row in self.rows
            if row.path and row.file
        }
        parts = {part for end, mute in kinds for part in media_parts(self.recipe, f"_{end}", mute)}
        has_words = "speech" in parts or any(row.transcript for row in self.rows)
        return sorted(
            parts | ({"text"} if has_words and "text" in self.recipe.modalities else set())
        )


def extract(
    source: Place | None,
    out: Place,
    options: Options | None = None,
    encoders: Encoders | None = None,
) -> Summary:
    """Bring the store at `out` up to date with `source`, doing only the work that it lacks.

    With no source, the clips are the sentences in `options.text`.
    """
    out, options, listed_ns = Path(out).resolve(), options or Options(), time.time_ns()
    seen = read_stamp(out)
    plan = _plan(source, out, options)
    for note in plan.notes:
        log.info("%s", note)
    recipe = pin_models(plan.recipe, plan.parts, options, plan.existing)
    shard_folder(out).mkdir(parents=True, exist_ok=True)

    part, count = options.part or (0, 1)
    rows = split_rows(plan.rows, count)[part] if count > 1 else plan.rows
    outcome = do_share(Share(rows, out, recipe, options), encoders)
    for failure in outcome.failures:
        log.warning("%s failed: %s", *failure)
    with locked(out):
        shards, job = Shards(out), None
        if count > 1:
            receipts = Receipts(out, plan.rows, recipe, count)
            records = [record for _, record in outcome.records]
            receipts.write(part, outcome, build_index(shards, recipe, records).shards)
            whole = receipts.collect()
            if whole is None:
                # A few bad clips may all fall to one part: the limit is for the whole job.
                _check_failures(outcome.failures, len(plan.rows), options)
                return Summary(len(records), outcome.failures, published=False)
            outcome, job = whole, receipts.job
        clips = 0
        if outcome.records:
            old = Index.read(out) if out.exists() and not options.prune else None
            index = next_index(plan.rows, outcome, recipe, plan.source, old, shards)
            if publish(out, index, listed_ns, seen):
                void_receipts(out, but=job)
            clips = len(index.table["id"])
    _check_failures(outcome.failures, len(outcome.records) + len(outcome.failures), options)
    return Summary(clips, outcome.failures)


def preview(source: Place, out: Place, options: Options | None = None) -> list[str]:
    """Say how the source is understood and what is left to do. Nothing is written or fetched."""
    out, options = Path(out).resolve(), options or Options()
    plan = _plan(source, out, options)
    local = [part for part in plan.parts if Path(getattr(plan.recipe, part).model.name).is_dir()]
    recipe = pin_models(plan.recipe, local, options, plan.existing)
    part, count = options.part or (0, 1)
    rows = split_rows(plan.rows, count)[part]
    share, shards = Share(rows, out, recipe, options), Shards(out)
    digests = Digests(share.paths_to_read(), shards)
    records = [to_record(row, digests.known.get(row.path or "")) for row in rows]
    paths = {content: path for path, content in digests.known.items()}
    tasks = [] if recipe.segment == "pauses" else share.media_tasks(records, paths, shards)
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
        f"{len(share.text_tasks(records, shards)):,} transcripts",
    ]


def download(
    source: Place | None = None, out: Place | None = None, options: Options | None = None
) -> list[str]:
    """Fetch the recipe's models into the cache, and return their names.

    With a source, only those that it and clips like it need.
    """
    options = options or Options()
    if source:
        plan = _plan(source, Path(out).resolve() if out else None, options)
        recipe, parts = plan.recipe, plan.parts
        if recipe.speech and "text" in parts and {"video", "audio"} & set(parts):
            parts = sorted({*parts, "speech"})  # for predicting on clips with no transcript
    else:
        recipe = choose_recipe(options, None)
        speech = ["speech"] if recipe.speech and "text" in recipe.modalities else []
        parts = [*recipe.modalities, *speech]
    models = {part: getattr(recipe, part).model for part in parts}
    for part, model in models.items():
        model.folder(MODEL_OPTIONS[part])
    return [model.name for model in models.values()]


def _plan(source: Place | None, out: Path | None, options: Options) -> _Plan:
    if out and out.suffix in ("", ".shards"):
        raise UsageError(f"A store is a file with a suffix, such as {out.with_suffix('.h5').name}.")
    old = Index.read(out) if out and out.exists() else None
    existing, remembered = (old.recipe, old.source) if old else (None, {})
    recipe = choose_recipe(options, existing)
    texts = [options.text] if isinstance(options.text, str) else options.text or []
    if source is None:
        if not texts or not all(text.strip() for text in texts):
            raise UsageError("A sentence is empty, and there is no clip to go with it.")
        rows = [Row(str(number), transcript=text) for number, text in enumerate(texts, 1)]
        return _Plan(rows, recipe, existing, {}, [])

    name = Path(source).resolve().name
    if remembered.get("name") != name:
        remembered = {}
    columns = remembered.get("columns", {}) | dict(options.columns)
    root = options.media_root or remembered.get("media_root")
    root = Path(root).resolve() if root and (options.media_root or Path(root).is_dir()) else None
    listing = list_source(
        Path(source),
        columns=columns,
        media_root=root,
        need_media=recipe.modalities != ("text",),
        subtitles=recipe.segment == "subtitles",
    )
    rows, notes = listing.rows, list(listing.notes)
    if texts:
        if len(rows) != 1 or len(texts) != 1:
            raise UsageError(f"--text is one clip's transcript, and {source} has {len(rows):,}.")
        rows = [replace(rows[0], transcript=texts[0])]
    if options.modalities != ("text",) and recipe.modalities != ("text",):
        if absent := [row.file for row in rows if row.file and not row.path]:
            notes.append(f"Rows with no file ({len(absent):,}): {some(absent, 20)}")
        if unlisted := listing.unlisted:
            notes.append(f"Files with no row ({len(unlisted):,}): {some(unlisted, 20)}")
    return _Plan(
        rows,
        recipe,
        existing,
        {"name": name, "columns": columns, "media_root": root and str(root)},
        notes,
    )


def _check_failures(failures: list[Failure], total: int, options: Options) -> None:
    limit = options.max_failed
    if (
        len(failures) > (limit * total if isinstance(limit, float) else limit)
        or len(failures) >= total
    ):
        shown = "; ".join(map(": ".join, failures[:FAILURES_SHOWN_IN_AN_ERROR]))
        raise MintoodError(
            f"{len(failures):,} of {total:,} clips failed ({shown}). Finished work is kept: mend "
            "them and run the same command again, or raise --max-failed."
        )
