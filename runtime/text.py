"""A user's file as text."""

import re
from contextlib import suppress
from pathlib import Path

from mintood.runtime import limits
from mintood.runtime.errors import MintoodError
from mintood.runtime.limits import check_limit

DIVIDE = "Divide it into several files, and extract each into the same store."


def read_text(
    path: Path, max_bytes: int = limits.MAX_DOCUMENT_BYTES, has_lines: bool = True
) -> tuple[str, list[str]]:
    """A file's text, with plain newlines, and a note on its encoding if that is not Unicode."""
    content = read_bytes(path, max_bytes)
    if has_lines:
        _check_lines(path, content)
    encoding, text = _encoding_of(content), "\0"
    with suppress(UnicodeError):
        text = content.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text[:16]:
        raise MintoodError(f"{path} is not text in a known encoding. Save it as UTF-8.")
    if text.isascii() or encoding.lower().startswith("utf"):
        return text, []
    at = next(re.finditer(r"[^\0-\x7f]", text)).start()
    word = re.findall(r"\w{0,9}[^\0-\x7f]\w{0,9}", text[max(at - 9, 0) : at + 10])
    return text, [f"read as {encoding}; if {word[0]!r} is misspelt, save the file as UTF-8"]


def _encoding_of(content: bytes) -> str:
    if content.isascii():  # chardet would go on to name its language, at four times a file's cost
        return "ascii"
    import chardet

    eras = chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_ISO
    found = chardet.detect(content, encoding_era=eras, max_bytes=len(content), prefer_superset=True)
    return found["encoding"] or "utf-8"


def read_bytes(path: Path, max_bytes: int) -> bytes:
    try:
        check_limit(path, path.stat().st_size, max_bytes, "bytes", DIVIDE)
        return path.read_bytes()
    except OSError as error:
        raise MintoodError(f"{path} cannot be read: {error.strerror}.") from error


def _check_lines(path: Path, content: bytes) -> None:
    """Before decoding, which takes many times the file's size."""
    check_limit(path, max(map(content.count, b"\n\r")), limits.MAX_LINES, "lines", DIVIDE)
    step = limits.MAX_LINE_BYTES
    start = 0
    while start + step < len(content):
        end = max(content.rfind(mark, start, start + step + 1) for mark in b"\n\r")
        if end < 0:
            raise long_cell(f"{path}, line {content.count(10, 0, start) + 1}")
        start = end + 1


def long_cell(where: str) -> MintoodError:
    return MintoodError(
        f"{where} is past the limit of {limits.MAX_CELL_CHARACTERS:,} characters in a cell, or "
        f"{limits.MAX_LINE_BYTES:,} bytes in a line. Shorten it, or close its quotation marks."
    )
