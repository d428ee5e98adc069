"""Rows with no header: a list of sentences or files, with or without their labels."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from mintood.extract.sources.headings import MEASURE, are_words, is_media_name, is_sentence, role_of
from mintood.runtime.tables import SAMPLE_ROWS, IsHeading, NumberedRow, Table, split_rows, tidy

HEADER_WITHIN_LINES = 30
MAX_COLUMNS = 6
_FASTTEXT = "__label__"


def name_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Headings, from what the cells hold. `rows` are all as wide."""
    columns = [*zip(*rows[:: len(rows) // SAMPLE_ROWS + 1], strict=True)]
    names = [f"column {number + 1}" for number in range(len(columns))]
    files = [
        i for i, cells in enumerate(columns) if 2 * sum(map(is_media_name, cells)) > len(cells)
    ]
    rest = [i for i, cells in enumerate(columns) if not _are_measures(cells) and i not in files[:1]]
    rest.sort(key=lambda i: _wordiness(columns[i]), reverse=True)
    for at in files[:1]:
        names[at] = "file"
    if rest and (not files or len(rest) > 1 or are_words(columns[rest[0]])):
        names[rest.pop(0)] = "text"
    if len(rest) == 1:
        names[rest[0]] = "label"
    return names


def read_plain_text(path: Path, text: str, notes: list[str], is_heading: IsHeading) -> Table:
    """A `.txt` is a table if it has a header. If not, each line is a clip."""
    lines = [(n, line.strip(" ")) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    if not lines or has_header(text, is_heading):
        return tidy(path, split_rows(path, text, is_heading), notes)
    if all(" " in x and (is_media_name(x.split()[0]) or x.startswith(_FASTTEXT)) for _, x in lines):
        rows = [(n, line.removeprefix(_FASTTEXT).split(maxsplit=1)) for n, line in lines]
        if all(len(cells) == 2 for _, cells in rows):
            return headerless(path, rows, notes)
    for delimiter in "\t|;,":
        count = lines[0][1].count(delimiter)
        if 0 < count <= MAX_COLUMNS and all(line.count(delimiter) == count for _, line in lines):
            rows = [(n, [cell.strip() for cell in line.split(delimiter)]) for n, line in lines]
            columns = zip(*(cells for _, cells in rows), strict=True)
            # Punctuation parts columns only beside one of labels or of files.
            is_tight = f"{delimiter} " not in lines[0][1]
            if delimiter in "\t|" or any(_is_file_or_label(cells, is_tight) for cells in columns):
                return headerless(path, rows, notes)
    return headerless(path, [(n, [line.strip()]) for n, line in lines], notes)


def _are_measures(cells: Sequence[str]) -> bool:
    return 2 * sum(MEASURE.fullmatch(cell) is not None for cell in cells) > len(cells)


def _is_file_or_label(cells: Sequence[str], may_be_label: bool) -> bool:
    is_label = 1 < len(set(cells)) <= len(cells) / 2 and not any(" " in cell for cell in cells)
    return (may_be_label and is_label) or all(map(is_media_name, cells))


def has_header(text: str, is_heading: IsHeading) -> bool:
    """One heading is not enough but at the very top: "stop" and "video" are things people say."""
    lines = [line for line in text[:100_000].split("\n") if line.strip()][:HEADER_WITHIN_LINES]
    for number, line in enumerate(lines):
        for delimiter in "\t,;|":
            cells = line.split(delimiter)
            known = [cell for cell in cells[:100] if len(cell) < 100 and is_heading(cell)]
            names_clips = any(role_of(cell) in ("text", "file") for cell in known)
            is_alone = len(cells) == 1 and (names_clips or role_of(line[:100]) is None)
            is_prose = f"{delimiter} " in line and delimiter in ",;"
            if len(known) > 1 and (names_clips or not is_prose):
                return True
            if known and not number and (is_alone or (names_clips and not is_prose)):
                return True
    return False


def is_bare_list(rows: Sequence[NumberedRow], is_heading: IsHeading) -> bool:
    """Whether a table is one column that begins with a sentence."""
    if not rows or any(len(cells) != 1 for _, cells in rows):
        return False
    first = rows[0][1][0]
    return is_sentence(first) and not is_heading(first)


def headerless(path: Path, rows: list[NumberedRow], notes: list[str]) -> Table:
    header = name_columns([cells for _, cells in rows])
    return tidy(path, [(0, header), *rows], [*notes, f"no header, so read as {', '.join(header)}"])


def _wordiness(cells: Sequence[str]) -> tuple[bool, float, float]:
    """Greatest for the transcripts."""
    words, letters = (fmean(map(measure, cells)) for measure in (lambda x: len(x.split()), len))
    return 2 * len(set(cells)) > len(cells), words, letters
