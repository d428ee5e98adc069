"""Rows that are objects, as JSON and Parquet have them."""

from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from mintood.extract.sources.formats.headerless import name_columns
from mintood.runtime.errors import MintoodError
from mintood.runtime.tables import NumberedRow, Table, check_size, spell, tidy, where

Record = Mapping[Any, Any]
"""Values by their headings. Those of a row with no headings are under 0, 1 and so on."""


def from_records(path: Path, records: Iterable[tuple[int, Record]], notes: list[str]) -> Table:
    """`records` are each beside its line or number. `{"a": {"b": 1}}` has the column `a.b`."""
    objects = [(line, _flattened(record)) for line, record in records]
    keys = list(dict.fromkeys(chain.from_iterable(cells for _, cells in objects)))
    check_size(path, len(objects), len(keys))
    rows = [(line, [cells.get(key, "") for key in keys]) for line, cells in objects]
    names: dict[Any, str] = {}
    if unnamed := [key for key in keys if isinstance(key, int)]:
        guessed = name_columns([[cells.get(key, "") for key in unnamed] for _, cells in objects])
        names = dict(zip(unnamed, guessed, strict=True))
        notes = [*notes, f"no header, so read as {', '.join(guessed)}"]
    return tidy(path, _check_text(path, [(0, [names.get(key, key) for key in keys]), *rows]), notes)


def _flattened(record: Record, prefix: str = "") -> dict[Any, str]:
    cells: dict[Any, str] = {}
    for key, value in record.items():
        name = prefix + key.strip() if type(key) is str else key
        if type(value) is str:
            cells[name] = value.strip()
        elif type(value) is dict and value and "choices" not in value:
            cells |= _flattened(value, f"{name}.")
        else:
            cells[name] = spell(value)
    return cells


def _check_text(path: Path, rows: list[NumberedRow]) -> list[NumberedRow]:
    """JSON can escape half of a surrogate pair, which no store can hold."""
    for line, cells in rows:
        try:
            "".join(cells).encode()
        except UnicodeError as error:
            raise MintoodError(f"{where(path, line or 1)} is not valid text ({error}).") from error
    return rows
