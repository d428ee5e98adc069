"""The most that an input may hold. `docs/commands.md` has the same table."""

import json
import tomllib
from pathlib import Path
from typing import Any

from mintood.runtime.errors import MintoodError

MAX_FILE_BYTES = 250_000_000
"""The size of a table, as it is on disk and, for a workbook, unpacked."""
MAX_DOCUMENT_BYTES = 20_000_000
"""The size of a transcript, subtitles or a config file."""
MAX_LINES = 5_000_000
MAX_COLUMNS = 20_000
MAX_CELLS = 50_000_000
MAX_CELL_CHARACTERS = 1_000_000
MAX_LINE_BYTES = 10_000_000
MAX_NESTING = 100
MAX_CLASSES = 10_000


def check_limit(where: object, amount: int, limit: int, unit: str, remedy: str) -> None:
    if amount > limit:
        raise MintoodError(f"{where} has {amount:,} {unit}, and the limit is {limit:,}. {remedy}")


def check_classes(where: object, count: int) -> None:
    remedy = "If its labels are not classes, choose another column with --column label=NAME."
    check_limit(where, count, MAX_CLASSES, "different labels", remedy)


def _too_deep(where: object) -> MintoodError:
    return MintoodError(f"{where} is nested past the limit of {MAX_NESTING} levels. Flatten it.")


def parse_json(text: str, where: object) -> Any:
    """Raises ValueError for what is not JSON. `where` names it if it is nested too deep."""
    try:
        document = json.loads(text)
    except RecursionError:
        raise _too_deep(where) from None
    if text.count("[") + text.count("{") > MAX_NESTING:
        _check_nesting(document, where)
    return document


def parse_toml(text: str, where: object) -> Any:
    """`parse_json` for TOML, where a dotted key takes the square of its depth to parse."""
    keys = (line.partition("#")[0].partition("=")[0] for line in text.splitlines())
    if any(key.count(".") > MAX_NESTING for key in keys):
        raise _too_deep(where)
    try:
        document = tomllib.loads(text)
    except RecursionError:
        raise _too_deep(where) from None
    _check_nesting(document, where)
    return document


def _check_nesting(document: Any, where: object) -> None:
    level = [document]
    for _ in range(MAX_NESTING + 1):
        nested = [value for value in level if isinstance(value, dict | list)]
        if not nested:
            return
        level = [x for v in nested for x in (v.values() if isinstance(v, dict) else v)]
    raise _too_deep(where)


def read_document(path: Path) -> str:
    """A config file's text. Raises ValueError if it is not UTF-8."""
    check_limit(path, path.stat().st_size, MAX_DOCUMENT_BYTES, "bytes", "Is it the right file?")
    return path.read_text("utf-8-sig")


def read_json(path: Path) -> Any:
    return parse_json(read_document(path), path)
