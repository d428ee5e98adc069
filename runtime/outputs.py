"""Output files that the user names. We replace only what we wrote.

Each has a hidden file beside it with its checksum, which tells it from an edited copy.
"""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import BinaryIO

from mintood.runtime.errors import MintoodError
from mintood.runtime.files import (
    atomic_path,
    cannot_write,
    file_digest,
    hidden_name,
    real_path,
    write_atomically,
)
from mintood.runtime.terminal import printable

log = logging.getLogger(__name__)


def check_output(path: Path, kind: str) -> None:
    """Refuse, before the work, a path that cannot be written or that holds something else.

    `kind` names the result, such as `predictions`. One kind never replaces another.
    """
    if _is_stream(path):
        return
    target = real_path(path)
    if not _is_replaceable(target, kind):
        raise MintoodError(
            f"{path} exists, and is left as it is: only unedited {kind} that mintood wrote there "
            "are replaced. Choose another name, or delete it."
        )
    try:
        tempfile.TemporaryFile(dir=next(filter(Path.exists, target.parents))).close()
    except OSError as error:
        raise cannot_write(path, error) from error


@contextmanager
def open_output(path: Path, kind: str) -> Iterator[BinaryIO]:
    """Yield a file to write the result to. A pipe or a link is written through."""
    if _is_stream(path):
        with path.open("ab") as file:
            yield file
        return
    target = real_path(path)
    with atomic_path(target) as partial:
        with partial.open("wb") as file:
            yield file
        if not _is_replaceable(target, kind):
            set_aside(target)
        # Both checksums, so that a kill before the rename leaves the old file replaceable.
        lines = [_checksum(path, kind) for path in (partial, target) if path.exists()]
        write_atomically(_checksum_file(target), "\n".join(lines), like=target)


def write_output(path: Path, kind: str, text: str) -> None:
    with open_output(path, kind) as file:
        file.write((printable(text) if file.isatty() else text).encode())


def set_aside(path: Path) -> None:
    """Rename a file that is in the way, and that we did not write as it now is."""
    names = (path.with_name(f"{path.name}.{number}.bak") for number in count(1))
    backup = path.rename(next(name for name in names if not name.exists()))
    log.warning("%s is not as mintood wrote it, and is kept as %s.", path, backup.name)


def _is_stream(path: Path) -> bool:
    """`/dev/stdout` is one even when the shell has pointed it at a file."""
    is_descriptor = str(path.absolute()).startswith(("/dev/std", "/dev/fd/", "/proc/"))
    return (is_descriptor and path.exists()) or path.is_fifo() or path.is_char_device()


def _is_replaceable(target: Path, kind: str) -> bool:
    if not target.is_file():
        return not target.exists()
    if not target.stat().st_size:
        return True
    noted = _checksum_file(target)
    return noted.is_file() and _checksum(target, kind).encode() in noted.read_bytes().splitlines()


def _checksum(path: Path, kind: str) -> str:
    return f"{kind} {file_digest(path).hex()}"


def _checksum_file(target: Path) -> Path:
    return target.with_name(f"{hidden_name(target)}.mintood")
