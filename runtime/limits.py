"""The most that an input may hold. `docs/commands.md` has the same table."""

import json
import tomllib
from pathlib import Path
from typing import Any

from mintood.runtime.errors import MintoodError

MAX_FILE_BYTES = 250_000_000
"""Of a table, as it is on disk and, for a workbook, unpacked."""
MAX_DOCUMENT_BYTES = 20_000_000
"""Of a transcript, subtitles or a config file."""
MAX_LINES = 5_000_000
MAX_COLUMNS = 20_000
MAX_CELLS = 50_000_000
MAX_CELL_CHARACTERS = 1_000_000
MAX_LINE_BYTES = 10_000_000
MAX_NESTING = 100
MAX_CLASSES = 10_000


def check_limit(place: object, amount: int, limit: int, unit: str, remedy: str) -> None:
    if amount > limit:
        raise MintoodError(f"{place} has {amount:,} {unit}, and the limit is {limit:,}. {remedy}")


def check_classes(place: object, count: int) -> None:
    remedy = "If its labels are not classes, choose another column with --column label=NAME."
    check_limit(place, count, MAX_CLASSES, "different labels", remedy)


def _too_deep(place: object) -> MintoodError:
    return MintoodError(f"{place} is nested past the limit of {MAX_NESTING} levels. Flatten it.")


def parse_json(text: str, place: object) -> Any:
    """Raises ValueError for what is not JSON. `place` names it if it is nested too deep."""
    try:
        document = json.loads(text)
    except RecursionError:
        raise _too_deep(place) from None
    if text.count("[") + text.count("{") > MAX_NESTING:
        _check_nesting(document, place)
    return document


def parse_toml(text: str, place: object) -> Any:
    """The same for TOML, where a dotted key takes the square of its depth to parse."""
    keys = (line.partition("#")[0].partition("=")[0] for line in text.splitlines())
    if any(key.count(".") > MAX_NESTING for key in keys):
        raise _too_deep(place)
    try:
        document = tomllib.loads(text)
    except RecursionError:
        raise _too_deep(place) from None
    _check_nesting(document, place)
    return document


def _check_nesting(document: Any, place: object) -> None:
    level = [document]
    for _ in range(MAX_NESTING + 1):
        nested = [each for each in level if isinstance(each, dict | list)]
        if not nested:
            return
        level = [x for each in nested for x in (each.values() if isinstance(each, dict) else each)]
    raise _too_deep(place)


def read_document(path: Path) -> str:
    """A config file's text. Raises ValueError if it is not UTF-8."""
    check_limit(path, path.stat().st_size, MAX_DOCUMENT_BYTES, "bytes", "Is it the right file?")
    return path.read_text("utf-8-sig")


def read_json(path: Path) -> Any:
    return parse_json(read_document(path), path)
