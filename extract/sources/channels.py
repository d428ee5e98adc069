"""The `channel` column: which channel of a recording holds a row's speaker."""

from mintood.extract.sources.templates import clip_number
from mintood.runtime.errors import MintoodError
from mintood.runtime.tables import Table

MAX_CHANNELS = 64
_SIDES = {"left": 0, "l": 0, "a": 0, "right": 1, "r": 1, "b": 1}
_ALL = {"", "all", "average", "both", "mix", "mixed", "mono", "stereo"}
_NUMBERS = {str(number): number for number in range(MAX_CHANNELS)}


def is_channel(cell: str) -> bool:
    """Not so a sales channel, or a video site's."""
    key = _key(cell)
    return key in _SIDES or key in _NUMBERS or key in _ALL


def read_channels(table: Table, index: int | None) -> tuple[list[int | None], list[str]]:
    """Each row's channel from 0, or None for all of them; and a note."""
    if index is None:
        return [None] * len(table.rows), []
    heading, keys = table.header[index], {cells[index]: line for line, cells in table.rows[::-1]}
    if wrong := [(line, cell) for cell, line in keys.items() if not is_channel(cell)]:
        line, cell = min(wrong)
        raise MintoodError(
            f"{table.where(line)}: {heading} is {cell!r}. Write 0 or left, 1 or right, or leave it "
            "empty; --column channel= mixes every row's channels."
        )
    numbers = {_NUMBERS[key] for key in map(_key, keys) if key in _NUMBERS}
    first = int(0 not in numbers and 2 in numbers)
    known = _SIDES | {key: number - first for key, number in _NUMBERS.items()}
    channels = {cell: known.get(_key(cell)) for cell in keys}
    notes = [f"in {heading}, {first} is the first or left channel"] if numbers else []
    return [channels[cells[index]] for _, cells in table.rows], notes


def _key(cell: str) -> str:
    return clip_number(
        cell.casefold().removeprefix("channel").removeprefix("ch").strip("_ ") or cell
    )
