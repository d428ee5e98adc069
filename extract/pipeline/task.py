"""The work of one process: rows go in, features go to a cache or shards, and records come out."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mintood.extract.encoders import Encoders
from mintood.extract.media.decode import Media
from mintood.extract.options import Options
from mintood.extract.pipeline.digests import Digests
from mintood.extract.pipeline.media_pass import MediaPass, PendingClip, probe_clip
from mintood.extract.pipeline.segment import cut_at_pauses
from mintood.extract.pipeline.text_pass import TextPass
from mintood.extract.sources.rows import AUDIO_SUFFIXES, Row
from mintood.extract.sources.trial import spread
from mintood.extract.sources.walk import cut_suffix
from mintood.runtime.errors import MintoodError
from mintood.runtime.signals import deferred_stop
from mintood.store.memory import ArrayCache
from mintood.store.recipe import Recipe
from mintood.store.record import Record
from mintood.store.sources import Failure

log = logging.getLogger(__name__)

NOT_FOUND = "its file {} was not found: check the name, or pass --media-root"
NO_MODALITY = "it has none of the modalities asked for ({})"


class TaskResult(NamedTuple):
    records: list[tuple[str, Record]]
    """Each beside the id of the row that it came from."""
    failures: list[Failure]

    @property
    def total(self) -> int:
        return len(self.records) + len(self.failures)

    def log_failures(self) -> None:
        for failure in self.failures:
            log.warning("%s failed: %s", *failure)


@dataclass(frozen=True)
class ExtractionTask:
    """Self-contained, so that another process or machine can run it."""

    rows: Sequence[Row]
    recipe: Recipe
    options: Options
    in_memory: Mapping[str, Media] = field(default_factory=dict)
    """Clips that are no files, by the `path` that stands for each in its row."""
    encodes_labels: bool = True
    """False for prediction, which has no use for them."""

    def run(self, cache: ArrayCache, encoders: Encoders | None = None) -> TaskResult:
        """Add the features that `cache` lacks."""
        encoders = encoders or Encoders(self.recipe, self.options.device, self.options.precision)
        encoders.use(self.recipe)
        (records, failures), media = self._identify(cache)
        passes = {n: TextPass(n, encoders, cache) for n in self.recipe.by_input["transcript"]}
        reasons: dict[str, str] = {}  # for failure, by `Record.media` or by transcript

        def checked_text() -> dict[str, list[Record]]:
            usable = [record for _, record in records if record.media not in reasons]
            pending = self.pending_text(usable, cache)
            for name in pending:
                encoders[name]  # loads it, so that a bad model fails early
                if not self.options.given_recipe:  # a trained model's encoder cannot change
                    passes[name].check_readable(usable)
            return pending

        clips = self.pending_media([record for _, record in records], media, cache)
        if clips and not encoders.loaded.keys() & set(clips[0].features):
            for clip in clips:  # no network is loaded until some clip starts to decode
                if not (reason := probe_clip(clip, self.options)):
                    break
                reasons[clip.record.media] = reason
            clips = clips[len(reasons) :]
        if clips:
            checked_text()  # a bad text model should fail now, not after hours of media
        media_pass = MediaPass(clips, encoders, cache, self.options) if clips else None
        with deferred_stop(), cache:
            reasons |= media_pass.run() if media_pass else {}
            records = [(row, self._transcribed(record, cache)) for row, record in records]
            for name, pending in checked_text().items():
                reasons |= passes[name].run(pending)
            for text_pass in passes.values() if self.encodes_labels else ():
                text_pass.encode_labels([clip for _, clip in records if clip.media not in reasons])

        kept = []
        for row, record in records:
            reason = reasons.get(record.media) or reasons.get(record.transcript or "")
            if reason or not self._has_any_modality(record, cache):
                reason = reason or NO_MODALITY.format(", ".join(self.recipe.modalities))
                failures.append(Failure(record.id, reason))
            else:
                kept.append((row, record))
        return TaskResult(kept, failures)

    def work_left(self, cache: ArrayCache) -> tuple[set[str], int]:
        """The files that `run` would read, and the number of transcripts that it would encode."""
        digests = Digests(self._paths_to_read(), cache)
        records = [to_record(row, digests.known.get(row.path or "")) for row in self.rows]
        is_cut = self.recipe.segment == "pauses"
        clips = [] if is_cut else self.pending_media(records, digests.paths(), cache)
        records = [self._transcribed(record, cache) for record in records]
        transcripts = max(map(len, self.pending_text(records, cache).values()), default=0)
        return {*digests.unread, *(str(clip.media) for clip in clips)}, transcripts

    def known_records(self, cache: ArrayCache) -> list[Record] | None:
        """What `run` would give, or None if it would first have to read, cut or transcribe."""
        digests = Digests(self._paths_to_read(), cache)
        if digests.unread or digests.unreadable or self.recipe.segment == "pauses":
            return None
        records = []
        for row in self.rows:
            needs_media = row.file and self._needs_media(row)
            record = to_record(row, digests.known.get(row.path or "") if needs_media else None)
            if needs_media:
                record = self._transcribed(record, cache)
                if not record.content or (record.transcript is None and self.recipe.transcriber):
                    return None
            records.append(record)
        return records

    def pending_media(
        self, records: Sequence[Record], media: Mapping[str, Media], cache: ArrayCache
    ) -> list[PendingClip]:
        """What the cache lacks, once for each distinct span. `media` is by content."""
        clips: dict[str, PendingClip] = {}
        for record in records:
            if record.content:
                names = media_features(self.recipe, record.file, record.transcript is None)
                keys = {name: record.feature_key(self.recipe, name) for name in names}
                lacking = {n for n in names if not cache.has_feature(self.recipe, n, keys[n])}
                if lacking:
                    lacking.update(clips[record.media].features if record.media in clips else ())
                    features = tuple(sorted(lacking))
                    clips[record.media] = PendingClip(media[record.content], record, features)
        return list(clips.values())

    def pending_text(self, records: Sequence[Record], cache: ArrayCache) -> dict[str, list[Record]]:
        """For each feature that has work, one record for each transcript to encode."""
        distinct = {record.transcript: record for record in records if record.transcript}
        pending = {
            name: [
                record
                for transcript, record in distinct.items()
                if not cache.has_feature(self.recipe, name, self.recipe.key(name, transcript))
            ]
            for name in self.recipe.by_input["transcript"]
        }
        return {name: lacking for name, lacking in pending.items() if lacking}

    def _identify(self, cache: ArrayCache) -> tuple[TaskResult, dict[str, Media]]:
        """Each clip's record, with its file's digest; and the media, by digest."""
        digests = Digests(self._paths_to_read(), cache)
        digests.known |= {
            row.path: row.path for row in self.rows if row.path and row.path in self.in_memory
        }
        self._refuse_before_reading(digests)
        with deferred_stop(), cache:
            digests.read_unknown()
            media = {key: self.in_memory.get(path, path) for key, path in digests.paths().items()}
            records, failures = [], []
            for row in self.rows:
                needs_media = self._needs_media(row)
                content = digests.known.get(row.path or "") if needs_media else None
                text_is_enough = self.options.modalities == ("text",) and row.transcript is not None
                if content or not needs_media or text_is_enough:
                    records.append((row.id, to_record(row, content)))
                else:
                    reason = digests.unreadable.get(row.path or "", NOT_FOUND.format(row.file))
                    failures.append(Failure(row.id, reason))
            if self.recipe.segment == "pauses":
                recordings = [record for _, record in records]
                records, uncut = cut_at_pauses(recordings, media, cache, self.recipe, self.options)
                failures += uncut
                if self.options.limit:
                    chosen = spread([record for _, record in records], self.options.limit)
                    records = [records[at] for at in chosen]
        return TaskResult(records, failures), media

    def _paths_to_read(self) -> list[str]:
        paths = dict.fromkeys(row.path for row in self.rows if row.path and self._needs_media(row))
        return [path for path in paths if path not in self.in_memory]

    def _needs_media(self, row: Row) -> bool:
        return bool(media_features(self.recipe, row.file, row.transcript is None))

    def _refuse_before_reading(self, digests: Digests) -> None:
        """A film that is past a limit should not first be read through for its digest."""
        if not digests.large or self.recipe.segment:
            return
        spanned = {row.path for row in self.rows if row.start or row.end}
        for path, row in {row.path: row for row in self.rows}.items():
            if path in digests.large and path not in spanned:
                names = media_features(self.recipe, row.file, row.transcript is None)
                clip = PendingClip(path, to_record(row, None), names)
                if reason := probe_clip(clip, self.options):
                    del digests.unread[path]
                    digests.unreadable[path] = reason

    def _transcribed(self, record: Record, cache: ArrayCache) -> Record:
        name = self.recipe.transcriber
        if record.transcript is not None or not name:
            return record
        if (words := cache.get(name, record.feature_key(self.recipe, name))) is None:
            return record
        return record._replace(transcript=words.tobytes().decode().strip(), transcribed=True)

    def _has_any_modality(self, record: Record, cache: ArrayCache) -> bool:
        if record.transcript and "text" in self.recipe.modalities:
            return True
        names = media_features(self.recipe, record.file, transcribe=False)
        return any(cache.steps(name, record.feature_key(self.recipe, name)) for name in names)


def media_features(recipe: Recipe, file: str | None, transcribe: bool) -> tuple[str, ...]:
    """What the recipe makes from a `file` of this name, with its transcript if `transcribe`."""
    if file is None:
        return ()
    names = () if cut_suffix(file)[1] in AUDIO_SUFFIXES else recipe.by_input["frames"]
    names += recipe.by_input["sound"]
    return (*names, recipe.transcriber) if transcribe and recipe.transcriber else names


def needed_features(recipe: Recipe, rows: Sequence[Row]) -> list[str]:
    """The recipe's entries that some row needs."""
    is_cut = recipe.segment == "pauses"
    files = (row for row in rows if row.path)
    kinds = {(cut_suffix(row.file or "")[1], is_cut or row.transcript is None) for row in files}
    names = {name for kind in kinds for name in media_features(recipe, *kind)}
    if recipe.transcriber in names or any(row.transcript for row in rows):
        names.update(recipe.by_input["transcript"])
    return sorted(names)


def to_record(row: Row, content: str | None) -> Record:
    """A row as the store keeps it. `content` is its file's digest."""
    transcript = row.transcript and row.transcript.strip()
    fields = row.start, row.end, transcript, False, row.label, row.split, row.columns
    return Record(row.id, row.file, content, *fields, row.channel)


def too_many_failed(failures: Sequence[Failure], total: int, options: Options) -> bool:
    """Whether more of `total` clips failed than `--max-failed` allows, or all of them."""
    limit = options.max_failed
    return len(failures) > min(limit * total if isinstance(limit, float) else limit, total - 1)


def describe_failures(failures: Sequence[Failure], total: int) -> str:
    first = "; ".join(map(": ".join, failures[:3]))
    return f"{len(failures):,} of {total:,} clips failed ({first})."


def check_failures(failures: Sequence[Failure], total: int, options: Options) -> None:
    if too_many_failed(failures, total, options):
        raise MintoodError(
            f"{describe_failures(failures, total)} Finished work is kept: fix them and run the "
            "same command again, or raise --max-failed."
        )
