"""Rows that are objects, as JSON and Parquet have them."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from mintood.extract.sources.formats.headerless import name_columns
from mintood.runtime.errors import MintoodError
from mintood.runtime.tables import Table, check_size, spell, tidy, where

Record = Mapping[Any, Any]
"""Values by their headings. Those of a row with no headings are under 0, 1 and so on."""


def from_records(path: Path, records: Iterable[tuple[int, Record]], notes: list[str]) -> Table:
    """`records` are each beside its line or number. `{"a": {"b": 1}}` has the column `a.b`."""
    objects = []
    for line, record in records:
        cells = dict(_flattened(record))
        try:  # JSON can escape half of a surrogate pair, which no store can hold
            "".join([*map(str, cells), *cells.values()]).encode()
        except UnicodeError as error:
            raise MintoodError(f"{where(path, line)} is not valid text ({error}).") from error
        objects.append((line, cells))
    keys = list(dict.fromkeys(key for _, cells in objects for key in cells))
    check_size(path, len(objects), len(keys))
    rows = [(line, [cells.get(key, "") for key in keys]) for line, cells in objects]
    names: dict[Any, str] = {}
    if unnamed := [key for key in keys if isinstance(key, int)]:
        guessed = name_columns([[cells.get(key, "") for key in unnamed] for _, cells in objects])
        names = dict(zip(unnamed, guessed, strict=True))
        notes = [*notes, f"no header, so read as {', '.join(guessed)}"]
    return tidy(path, [(0, [names.get(key, key) for key in keys]), *rows], notes)


def _flattened(record: Record, prefix: str = "") -> Iterator[tuple[Any, str]]:
    for key, value in record.items():
        name = f"{prefix}{key}".strip() if prefix or isinstance(key, str) else key
        if isinstance(value, dict) and value and "choices" not in value:
            yield from _flattened(value, f"{name}.")
        else:
            yield name, spell(value)
