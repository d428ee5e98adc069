"""A table's rows with their cells understood, before their media is looked for."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from mintood.extract.sources.channels import read_channels
from mintood.extract.sources.clock import is_time
from mintood.extract.sources.columns import Columns, assign_columns, with_file_names
from mintood.extract.sources.headings import is_predictions
from mintood.extract.sources.splits import split_named
from mintood.extract.sources.templates import clip_number
from mintood.extract.sources.times import read_spans
from mintood.runtime.errors import MintoodError
from mintood.runtime.limits import check_classes
from mintood.runtime.spreadsheet import unescaped
from mintood.runtime.tables import Table, where

_TOTAL = re.compile(
    r"((grand|sub) ?)?(totals?|totale|totaal|sum|summe|suma|somme|gesamt|count|average"
    r"|итого|合计|合計)( (rows|clips|files|count))?\W*(\d[\d.,: ]*\w*)?",
    re.IGNORECASE,
)
MAX_TOTAL_ROWS = 5


@dataclass(slots=True)
class Entry:
    table: Path
    line: int
    id: str
    name: str
    """The media's name as the table gives it."""
    key: tuple[str, ...]
    """MIntRec's season, episode and clip, or MELD's dialogue and utterance."""
    start: float | None
    end: float | None
    transcript: str | None
    label: str
    split: str | None
    columns: dict[str, str]
    channel: int | None
    file: str | None = None
    path: str | None = None

    @property
    def where(self) -> str:
        return where(self.table, self.line)

    def ambiguous_file(self, candidates: list[str]) -> MintoodError:
        return MintoodError(
            f"{self.where}: {self.name} could be {' or '.join(candidates[:3])}. Give the folder to"
            " use with --media-root, or more of the path, as in --column file='DIR/{NAME}.mp4'."
        )


@dataclass(frozen=True)
class ParsedTable:
    """One table's entries."""

    table: Table
    split: str | None
    columns: Columns
    entries: list[Entry]
    notes: list[str]


def parse_table(table: Table, split: str | None, chosen: Mapping[str, str]) -> ParsedTable:
    """Its rows are in `split` unless their own cell says otherwise."""
    path, table = table.path, with_file_names(table, chosen.get("file", ""))
    table = _as_predicted(table) if is_predictions(table.header) else table
    columns = assign_columns(table, chosen)
    table = _without_totals(table, columns)
    spans = read_spans(table, columns.roles)
    channels, counted = read_channels(table, columns.roles.get("channel"))
    id_at, file_at, text_at, label_at, split_at = map(
        columns.roles.get, ("id", "file", "text", "label", "split")
    )
    if label_at is not None:  # now, before each of a million rows is worked on
        check_classes(path, len({cells[label_at] for _, cells in table.rows} - {""}))
    others = list(columns.others.items())
    entries = [
        Entry(
            path,
            line,
            "" if id_at is None else cells[id_at],
            "" if file_at is None else cells[file_at],
            tuple([clip_number(cells[index]) for index in columns.key]),
            start,
            end,
            None if text_at is None else _normalize_text(cells[text_at]),
            "" if label_at is None else cells[label_at],
            split if split_at is None else _read_split(cells[split_at], path, line) or split,
            {name: cells[index] for name, index in others},
            channel,
        )
        for (line, cells), (start, end), channel in zip(table.rows, spans, channels, strict=True)
    ]
    size = f"{len(entries):,} rows" + (f" of {split}" if split and split_at is None else "")
    first, *rest = columns.notes
    notes = [f"{path.name}: {size}; {first}", *rest, *counted]
    return ParsedTable(table, split, columns, entries, notes + table.notes)


def _as_predicted(table: Table) -> Table:
    """Our own predictions, without the apostrophes that kept their text from being a formula."""
    return replace(table, rows=[(n, [*map(unescaped, cells)]) for n, cells in table.rows])


def _without_totals(table: Table, columns: Columns) -> Table:
    """A spreadsheet may end in `Total` and some numbers. A sentence "total" has a class's label."""
    label_at, rows = columns.roles.get("label"), table.rows

    def is_total(cells: list[str], above: int) -> bool:
        words = [cell for cell in cells if cell and not is_time(cell.rstrip("%"))]
        if len(words) != 1 or not _TOTAL.fullmatch(words[0][:100]):
            return False
        is_spoken = cells.index(words[0]) == columns.roles.get("text")
        if next(filter(None, cells)) != words[0] or (
            is_spoken and words[0].lower().startswith(("count", "av"))
        ):
            return False
        if label_at is None or not cells[label_at]:
            return not words[0].islower() or "text" not in columns.roles or label_at is not None
        return all(other[label_at] != cells[label_at] for _, other in rows[:above])

    end = len(rows)
    while end > max(len(rows) - MAX_TOTAL_ROWS, 1) and is_total(rows[end - 1][1], end - 1):
        end -= 1
    if end == len(rows):
        return table
    note = f"{table.path.name}: line {rows[end][0]} and any below it are totals, and no clips"
    return replace(table, rows=rows[:end], notes=[*table.notes, note])


def _normalize_text(text: str) -> str:
    """Text that looks the same is the same, so that it keeps its id and its features."""
    return text if text.isascii() else unicodedata.normalize("NFC", text).replace("\xa0", " ")


def _read_split(cell: str, path: Path, line: int) -> str | None:
    split = split_named(cell)
    if cell and not split:
        raise MintoodError(
            f"{where(path, line)}: the split is {cell!r}. Write train, dev or test or leave it"
            " empty; --column split= ignores the column."
        )
    return split
