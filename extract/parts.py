"""Sharing an extraction out with no coordinator: the split, and each part's receipt."""

import hashlib
import json
import logging
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from mintood.extract.share import Outcome
from mintood.extract.sources import Row
from mintood.runtime.errors import some
from mintood.runtime.files import write_atomically
from mintood.store.index import Record
from mintood.store.recipe import Recipe
from mintood.store.shards import RECEIPTS, shard_folder
from mintood.store.sources import Failure

log = logging.getLogger(__name__)


def split_rows(rows: Sequence[Row], count: int) -> list[list[Row]]:
    """Deal the rows out by sorted path, so that a recording's spans stay together."""
    names = sorted({row.file or row.id for row in rows})
    ranks = {name: rank % count for rank, name in enumerate(names)}
    parts: list[list[Row]] = [[] for _ in range(count)]
    for row in rows:
        parts[ranks[row.file or row.id]].append(row)
    return parts


def joined(outcomes: Iterable[Outcome]) -> Outcome:
    whole = Outcome([], [])
    for records, failures in outcomes:
        whole.records.extend(records)
        whole.failures.extend(failures)
    return whole


def void_receipts(out: Path, rows: Sequence[Row], but: str | None) -> None:
    """Once a job has published these rows, other jobs' receipts for any of them are out of date."""
    jobs = defaultdict(list)
    for receipt in shard_folder(out).glob(RECEIPTS):
        jobs[receipt.name.partition("-")[0]].append(receipt)
    ids = {row.id for row in rows}
    for job, receipts in jobs.items():
        if job != but and any(ids.intersection(_rows_in(receipt)) for receipt in receipts):
            for receipt in receipts:
                receipt.unlink(missing_ok=True)


def _rows_in(receipt: Path) -> list[str]:
    with suppress(FileNotFoundError, ValueError):  # the mark of a published job is empty
        saved = json.loads(receipt.read_bytes())
        return [id for id, _ in saved["records"] + saved["failures"]]
    return []


class Receipts:
    """The receipts of one job: one listing, one recipe, one number of parts."""

    def __init__(self, out: Path, rows: Sequence[Row], recipe: Recipe, count: int) -> None:
        digest = hashlib.sha256(
            repr((recipe.identities, recipe.modalities, recipe.segment)).encode()
        )
        for row in rows:
            # Not the path, which may differ from node to node.
            fields = row.id, row.file, row.start, row.end, row.transcript, row.label, row.split
            digest.update(repr((fields, row.columns)).encode())
        self.job, self.count, self.recipe = digest.hexdigest()[:16], count, recipe
        self.out, self.folder = out, shard_folder(out) / "receipts"

    @property
    def published(self) -> Path:
        """Exists while the index is this job's."""
        return self.folder / f"{self.job}-published-by-{self.count}.json"

    def write(self, part: int, outcome: Outcome, shards: Sequence[str], listed_ns: int) -> None:
        path = self._path(part)
        is_rivals = path.exists() and path.stat().st_mtime_ns > listed_ns
        if is_rivals and listed_ns < json.loads(path.read_bytes())["listed_ns"] < time.time_ns():
            return  # a later attempt at this part has overtaken this one
        receipt = {
            "job": self.job,
            "listed_ns": listed_ns,
            "recipe": self.recipe.to_json(),
            "shards": list(shards),
        }
        write_atomically(path, json.dumps(receipt | outcome._asdict()), like=self.out)

    def collect(self) -> Outcome | None:
        """Every part's outcome, or None while some are missing."""
        missing = [part for part in range(self.count) if not self._path(part).exists()]
        if missing:
            log.info(
                "Waiting for parts %s. The last to finish writes the store.", some(missing, 10)
            )
            stale = [
                part for part in missing if any(self.folder.glob(f"*-{part}-of-{self.count}.*"))
            ]
            if stale:
                log.info("Parts %s last ran on another listing or recipe.", some(stale, 10))
            return None
        receipts = (json.loads(self._path(part).read_bytes()) for part in range(self.count))
        return joined(
            Outcome(
                [(origin, Record(*record)) for origin, record in receipt["records"]],
                [Failure(*failure) for failure in receipt["failures"]],
            )
            for receipt in receipts
        )

    def _path(self, part: int) -> Path:
        return self.folder / f"{self.job}-{part}-of-{self.count}.json"
