"""CSV in which users' text stays text."""

import csv
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from types import SimpleNamespace

_FORMULA = re.compile(r"[=@\t\r]|[+-](?![\d.]*\Z)")  # a label such as -1 is harmless


def to_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A string that a spreadsheet would run as a formula gains a leading apostrophe."""
    lines: list[str] = []
    # The writer quotes a carriage return only if it is in the line ending, as it is by default.
    writer = csv.writer(SimpleNamespace(write=lines.append))
    writer.writerows(map(_cell, row) for row in chain([header], rows))
    return "".join(f"{line[:-2]}\n" for line in lines)


def unescaped(cell: str) -> str:
    """A cell that `to_csv` wrote, as it was."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell


def _cell(value: object) -> object:
    if isinstance(value, str) and _FORMULA.match(value):
        return f"'{value}"
    return f"{value:.7g}" if isinstance(value, float) else value
