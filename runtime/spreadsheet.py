"""CSV in which users' text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

_FORMULA = re.compile(r"[=@\t\r]|[+-](?![\d.]*\Z)")  # a label such as -1 is harmless


def to_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A string that a spreadsheet would run as a formula gains a leading apostrophe."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, header))
    writer.writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, str) and _FORMULA.match(value):
        return f"'{value}"
    return f"{value:.7g}" if isinstance(value, float) else value
