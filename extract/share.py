"""One process's share of an extraction: rows in; shards written and records out."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from mintood.extract.digests import Digests
from mintood.extract.encoders import Encoders
from mintood.extract.options import Options
from mintood.extract.passes import MediaPass, Task, check_readable, encode_text, glimpse
from mintood.extract.pauses import cut_at_pauses
from mintood.extract.sources import AUDIO_SUFFIXES, Row
from mintood.runtime.signals import deferred_stop
from mintood.store.index import Record
from mintood.store.recipe import Recipe
from mintood.store.shards import Shards
from mintood.store.sources import Failure

NOT_FOUND = "its file {} was not found: check the name, or pass --media-root"
NOTHING = "it has none of the modalities asked for ({})"


class Outcome(NamedTuple):
    records: list[tuple[str, Record]]
    """Each beside the id of the row that it came from."""
    failures: list[Failure]


def media_parts(recipe: Recipe, file: str | None, needs_words: bool) -> tuple[str, ...]:
    """Which of `video`, `audio` and `speech` a file is to go through."""
    if file is None:
        return ()
    wanted = {
        "video": "video" in recipe.modalities
        and PurePosixPath(file).suffix.lower() not in AUDIO_SUFFIXES,
        "audio": "audio" in recipe.modalities,
        "speech": "text" in recipe.modalities and needs_words and recipe.speech is not None,
    }
    return tuple(part for part, is_wanted in wanted.items() if is_wanted)


def to_record(row: Row, content: str | None) -> Record:
    transcript = row.transcript and row.transcript.strip()
    fields = row.start, row.end, transcript, False, row.label, row.split, row.columns
    return Record(row.id, row.file, content, *fields)


@dataclass(frozen=True)
class Share:
    """Self-contained, so that another process or machine can do it."""

    rows: Sequence[Row]
    out: Path
    recipe: Recipe
    options: Options

    def do(self, encoders: Encoders | None = None) -> Outcome:
        encoders = encoders or Encoders(self.recipe, self.options.device, self.options.precision)
        encoders.adopt(self.recipe)
        shards = Shards(self.out)
        digests = Digests(self.paths_to_read(), shards)
        self._refuse_before_reading(digests)
        with deferred_stop(), shards:
            digests.read_the_rest()
            paths = digests.paths()
            pairs, failures = self._records(digests)
            if self.recipe.segment == "pauses":
                records = [record for _, record in pairs]
                pairs, uncut = cut_at_pauses(records, paths, shards, self.options)
                failures += uncut

        tasks = self.media_tasks([record for _, record in pairs], paths, shards)
        reasons: dict[str, str] = {}
        if tasks and not any(map(encoders.has_loaded, tasks[0].parts)):
            for task in tasks:  # until one starts to decode, there is no call for a network
                if not (reason := glimpse(task, self.options)):
                    break
                reasons[task.record.media] = reason
            tasks = tasks[len(reasons) :]

        def untold() -> dict[str, list[Record]]:
            records = [each for _, each in pairs if each.media not in reasons]
            pending = self.text_tasks(records, shards)
            for part in pending:
                getattr(encoders, part)
                if not self.options.given_recipe:  # a trained model's encoder is settled
                    check_readable(records, encoders, part)
            return pending

        if tasks:
            untold()  # a bad or unfit text model should fail now, not after hours of media
        media = MediaPass(tasks, encoders, shards, self.options)
        with deferred_stop(), shards:
            reasons |= media.run()
            pairs = [(origin, self._with_words(record, shards)) for origin, record in pairs]
            for part, records in untold().items():
                reasons |= encode_text(records, encoders, shards, part)

        kept = []
        for origin, record in pairs:
            reason = reasons.get(record.media) or reasons.get(record.transcript or "")
            if reason or not self._has_any_modality(record, shards):
                reason = reason or NOTHING.format(", ".join(self.recipe.modalities))
                failures.append(Failure(record.id, reason))
            else:
                kept.append((origin, record))
        return Outcome(kept, failures)

    def paths_to_read(self) -> list[str]:
        return list(dict.fromkeys(row.path for row in self.rows if row.path and self._reads(row)))

    def media_tasks(
        self, records: Sequence[Record], paths: dict[str, str], shards: Shards
    ) -> list[Task]:
        """What the shards lack, once for each distinct span. `paths` is by content."""
        tasks: dict[str, Task] = {}
        for record in records:
            if record.content:
                parts = media_parts(self.recipe, record.file, record.transcript is None)
                keys = {part: self.recipe.key(part, record.media) for part in parts}
                lacking = {part for part in parts if not shards.has(part, keys[part])}
                lacking.update(tasks[record.media].parts if record.media in tasks else ())
                if lacking:
                    tasks[record.media] = Task(
                        paths[record.content], record, tuple(sorted(lacking))
                    )
        return list(tasks.values())

    def text_tasks(self, records: Sequence[Record], shards: Shards) -> dict[str, list[Record]]:
        """For each text encoder that has work, one record for each transcript to read."""
        distinct = {record.transcript: record for record in records if record.transcript}
        tasks = {
            part: [
                record
                for text, record in distinct.items()
                if not shards.has_whole(part, self.recipe.key(part, text))
            ]
            for part in self.recipe.text_parts
        }
        return {part: lacking for part, lacking in tasks.items() if lacking}

    def _refuse_before_reading(self, digests: Digests) -> None:
        """A film that is past a limit should not first be read through for its digest."""
        if not digests.large or self.recipe.segment:
            return
        spanned = {row.path for row in self.rows if row.start or row.end}
        for path, row in {row.path: row for row in self.rows}.items():
            if path in digests.large and path not in spanned:
                parts = media_parts(self.recipe, row.file, row.transcript is None)
                if reason := glimpse(Task(path, to_record(row, None), parts), self.options):
                    del digests.unread[path]
                    digests.unreadable[path] = reason

    def _reads(self, row: Row) -> bool:
        return bool(media_parts(self.recipe, row.file, row.transcript is None))

    def _records(self, digests: Digests) -> tuple[list[tuple[str, Record]], list[Failure]]:
        pairs, failures = [], []
        text_is_enough = self.options.modalities == ("text",)
        for row in self.rows:
            reads = self._reads(row)
            content = digests.known.get(row.path or "") if reads else None
            if content or not reads or (text_is_enough and row.transcript is not None):
                pairs.append((row.id, to_record(row, content)))
            else:
                reason = digests.unreadable.get(row.path or "", NOT_FOUND.format(row.file))
                failures.append(Failure(row.id, reason))
        return pairs, failures

    def _with_words(self, record: Record, shards: Shards) -> Record:
        if "speech" not in media_parts(self.recipe, record.file, record.transcript is None):
            return record
        words = shards.get("speech", self.recipe.key("speech", record.media))
        if words is None:
            return record
        return record._replace(transcript=words.tobytes().decode().strip(), transcribed=True)

    def _has_any_modality(self, record: Record, shards: Shards) -> bool:
        if record.transcript and "text" in self.recipe.modalities:
            return True
        places = (
            shards.places(part).get(self.recipe.key(part, record.media))
            for part in media_parts(self.recipe, record.file, needs_words=False)
        )
        return any(place and place.steps for place in places)
