"""File names that are made of columns, as in `{video_id}_{clip_id}.mp4`."""

import re
import unicodedata
from collections.abc import Iterable

_FIELD = re.compile(r"\{([^{}:]+)(?::(?:0(\d\d?))?[ds]?)?\}")
_FLOAT = re.compile(r"\d{1,30}(\.0+|(\.\d+)?E\+\d\d)")


def template_fields(template: str) -> list[str]:
    """The headings in it."""
    return [heading.strip() for heading, _ in _FIELD.findall(template)]


def fill_template(template: str, cells: Iterable[str]) -> str:
    """`cells` are those of its fields. `{clip:03}` pads with zeros, and an empty cell names no
    file.
    """
    values = [*map(clip_number, cells)]
    rest = iter(values)
    name = _FIELD.sub(lambda field: next(rest).zfill(int(field[2] or 0)), template)
    return name if all(values) else ""


def clip_number(number: str) -> str:
    """A clip's number as its file spells it, after pandas or Excel made it `103.0`."""
    if number.isdecimal():
        return unicodedata.normalize("NFKC", number)
    return str(round(float(number))) if _FLOAT.fullmatch(number) else number
