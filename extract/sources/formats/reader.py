"""Any file that lists clips, as a table with a row for each."""

from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path

from mintood.extract.sources.formats.cues import is_label_track, read_cues
from mintood.extract.sources.formats.elan import is_tier_export
from mintood.extract.sources.formats.headerless import (
    has_header,
    headerless,
    is_bare_list,
    read_plain_text,
)
from mintood.extract.sources.formats.json_tables import read_json
from mintood.extract.sources.formats.label_studio import one_row_a_task, with_label
from mintood.extract.sources.formats.nested_spans import with_spans
from mintood.extract.sources.formats.parquet import read_parquet
from mintood.extract.sources.formats.tiers import read_tiers
from mintood.extract.sources.formats.workbook import read_workbook
from mintood.extract.sources.headings import is_heading
from mintood.extract.sources.walk import SUBTITLE_SUFFIXES, UNREAD_TABLE_SUFFIXES
from mintood.runtime import limits
from mintood.runtime.errors import MintoodError
from mintood.runtime.tables import Table, spell, split_rows, tidy
from mintood.runtime.text import read_text


class TableReader:
    """Reads each file once. `chosen` is `--column`."""

    def __init__(self, chosen: Mapping[str, str] = {}) -> None:
        self.chosen = chosen
        self.is_heading = partial(is_heading, chosen=chosen)
        self._tables: dict[Path, Table] = {}

    def __call__(self, path: Path) -> Table:
        if path not in self._tables:
            self._tables[path] = self.read(path)
        return self._tables[path]

    def read_all(self, paths: Iterable[Path]) -> list[Table]:
        """ELAN's files are read together, so that a tier has one role in all."""
        paths = [*paths]
        tiered = [path for path in paths if has_tiers(path)]
        self._tables.update(
            zip(tiered, read_tiers(tiered, self.chosen) if tiered else [], strict=True)
        )
        return [*map(self, paths)]

    def read(self, path: Path) -> Table:
        """Without keeping it."""
        table = one_row_a_task(self._as_written(path))
        return with_label(table if self.chosen.get("start") == "" else with_spans(table))

    def _as_written(self, path: Path) -> Table:
        suffix = path.suffix.lower()
        if suffix in UNREAD_TABLE_SUFFIXES:
            raise MintoodError(f"{path}: {suffix} tables are not read. Save it as .csv or .xlsx.")
        if suffix in (".xlsx", ".xlsm"):
            return read_workbook(path, self.is_heading)
        if suffix in (".json", ".jsonl", ".ndjson"):
            return read_json(path)
        if suffix == ".parquet":
            return read_parquet(path)
        if has_tiers(path):
            return read_tiers([path], self.chosen)[0]
        text, notes = read_text(path, limits.MAX_FILE_BYTES)
        if suffix in (".txt", *SUBTITLE_SUFFIXES):
            is_table = (
                suffix == ".txt" and not is_label_track(text) and has_header(text, self.is_heading)
            )
            if is_table or (cues := read_cues(path, text)) is None:
                return read_plain_text(path, text, notes, self.is_heading)
            cells = ([*map(spell, (cue.start, cue.end, cue.words, cue.speaker))] for cue in cues)
            return tidy(
                path, [(0, ["start", "end", "text", "speaker"]), *enumerate(cells, 1)], notes
            )
        rows = split_rows(path, text, self.is_heading)
        return (headerless if is_bare_list(rows, self.is_heading) else tidy)(path, rows, notes)


def has_tiers(path: Path) -> bool:
    suffix = path.suffix.lower()
    return suffix == ".eaf" or (
        suffix == ".txt" and is_tier_export(read_text(path, limits.MAX_FILE_BYTES)[0])
    )
