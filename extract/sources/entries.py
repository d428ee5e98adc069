"""A table's rows with their cells understood, before their media is looked for."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from mintood.extract.sources.columns import Columns, assign_columns, is_heading
from mintood.extract.sources.splits import split_named
from mintood.extract.sources.times import read_spans
from mintood.runtime.errors import MintoodError
from mintood.runtime.limits import check_classes
from mintood.runtime.tables import read_table

_FLOAT = re.compile(r"\d+(\.0+|(\.\d+)?E\+\d\d)")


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
    file: str | None = None
    path: str | None = None

    @property
    def where(self) -> str:
        return f"{self.table}, line {self.line}"

    def ambiguous_file(self, candidates: list[str]) -> MintoodError:
        return MintoodError(
            f"{self.where}: {self.name} could be {' or '.join(candidates[:3])}. Give the folder to"
            " use with --media-root, or the file's path in a file_name column."
        )


@dataclass(frozen=True)
class ParsedTable:
    """One table's entries."""

    path: Path
    header: list[str]
    columns: Columns
    entries: list[Entry]
    notes: list[str]


def parse_table(path: Path, split: str | None, chosen: Mapping[str, str]) -> ParsedTable:
    """Read a table whose rows are in `split` unless their own cell says otherwise."""
    table = read_table(path, partial(is_heading, chosen=chosen))
    columns = assign_columns(table, chosen)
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
            tuple([_clip_number(cells[index]) for index in columns.key]),
            start,
            end,
            None if text_at is None else _normalize_text(cells[text_at]),
            "" if label_at is None else cells[label_at],
            split if split_at is None else _read_split(cells[split_at], path, line) or split,
            {name: cells[index] for name, index in others},
        )
        for (line, cells), (start, end) in zip(table.rows, read_spans(table, columns), strict=True)
    ]
    size = f"{len(entries):,} rows" + (f" of {split}" if split and split_at is None else "")
    first, *rest = columns.notes
    notes = [f"{path.name}: {size}; {first}", *rest]
    return ParsedTable(path, table.header, columns, entries, notes + table.notes)


def _normalize_text(text: str) -> str:
    """Text that looks the same is the same, so that it keeps its id and its features."""
    return text if text.isascii() else unicodedata.normalize("NFC", text).replace("\xa0", " ")


def _clip_number(number: str) -> str:
    """A clip's number as its file spells it, after pandas or Excel made it `103.0`."""
    if number.isdecimal():
        return unicodedata.normalize("NFKC", number)
    return str(round(float(number))) if _FLOAT.fullmatch(number) else number


def _read_split(cell: str, path: Path, line: int) -> str | None:
    split = split_named(cell)
    if cell and not split:
        raise MintoodError(
            f"{path}, line {line}: the split is {cell!r}. Write train, dev or test or leave it"
            " empty; --column split= ignores the column."
        )
    return split
