"""`--part`: dividing the rows with no coordinator, and the receipt that each part leaves."""

import hashlib
import json
import logging
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from mintood.extract.pipeline.task import TaskResult
from mintood.extract.sources.rows import Row
from mintood.runtime.errors import format_list
from mintood.runtime.files import write_atomically
from mintood.store.recipe import Recipe
from mintood.store.record import Record
from mintood.store.shards import RECEIPTS, shard_folder
from mintood.store.sources import Failure

log = logging.getLogger(__name__)


def split_rows(rows: Sequence[Row], count: int) -> list[list[Row]]:
    """Into `count` parts by sorted path, so that a recording's spans stay together."""
    names = sorted({row.file or row.id for row in rows})
    ranks = {name: rank % count for rank, name in enumerate(names)}
    parts: list[list[Row]] = [[] for _ in range(count)]
    for row in rows:
        parts[ranks[row.file or row.id]].append(row)
    return parts


def join_results(results: Iterable[TaskResult]) -> TaskResult:
    whole = TaskResult([], [])
    for records, failures in results:
        whole.records.extend(records)
        whole.failures.extend(failures)
    return whole


def delete_stale_receipts(out: Path, rows: Sequence[Row], keep: str | None) -> None:
    """Once a job has published these rows, other jobs' receipts for any of them are out of date."""
    jobs = defaultdict(list)
    for receipt in shard_folder(out).glob(RECEIPTS):
        jobs[receipt.name.partition("-")[0]].append(receipt)
    ids = {row.id for row in rows}
    for job, receipts in jobs.items():
        if job != keep and any(ids.intersection(_rows_in(receipt)) for receipt in receipts):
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
        identity = recipe.identities, recipe.modalities, recipe.segment, recipe.downmix
        digest = hashlib.sha256(repr(identity).encode())
        for row in rows:
            # Not the path, which may differ from node to node.
            fields = row.id, row.file, row.start, row.end, row.transcript, row.label, row.split
            digest.update(repr((fields, row.columns, row.channel)).encode())
        self.job = digest.hexdigest()[:16]
        self.out, self.recipe, self.count = out, recipe, count
        self.folder = shard_folder(out) / "receipts"

    @property
    def published(self) -> Path:
        """Exists while the index is this job's."""
        return self.folder / f"{self.job}-published-by-{self.count}.json"

    def write(self, part: int, result: TaskResult, shards: Sequence[str], listed_ns: int) -> None:
        path = self._path(part)
        is_newer = path.exists() and path.stat().st_mtime_ns > listed_ns
        if is_newer and listed_ns < json.loads(path.read_bytes())["listed_ns"] < time.time_ns():
            return  # a later attempt at this part has overtaken this one
        receipt = {"job": self.job, "listed_ns": listed_ns, "shards": list(shards)}
        receipt["recipe"] = self.recipe.to_json()
        write_atomically(path, json.dumps(receipt | result._asdict()), like=self.out)

    def collect(self) -> TaskResult | None:
        """Every part's result, or None while some are missing."""
        missing = [part for part in range(self.count) if not self._path(part).exists()]
        if missing:
            log.info(
                "Waiting for parts %s. The last to finish writes the store.",
                format_list(missing, 10),
            )
            stale = [n for n in missing if any(self.folder.glob(f"*-{n}-of-{self.count}.*"))]
            if stale:
                log.info("Parts %s last ran on another listing or recipe.", format_list(stale, 10))
            return None
        receipts = (json.loads(self._path(part).read_bytes()) for part in range(self.count))
        return join_results(
            TaskResult(
                [(origin, Record(*record)) for origin, record in receipt["records"]],
                [Failure(*failure) for failure in receipt["failures"]],
            )
            for receipt in receipts
        )

    def _path(self, part: int) -> Path:
        return self.folder / f"{self.job}-{part}-of-{self.count}.json"
