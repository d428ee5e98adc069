"""Files that are whole or absent."""

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock

from mintood.runtime.errors import MintoodError
from mintood.runtime.signals import deferred_stop

PARTIAL = ".*.partial"
"""Matches what a writer leaves behind when it is killed."""


@contextmanager
def atomic_path(target: Path) -> Iterator[Path]:
    """Yield a path to write to, which is synced and renamed to `target` if all goes well."""
    partial = target.with_name(f".{target.name[:100]}.{uuid.uuid4().hex[:8]}.partial")
    with deferred_stop():
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                yield partial
                _sync(partial)
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)
            _sync(target.parent)
        except OSError as error:
            raise MintoodError(
                f"Cannot write {target}: {error.strerror or error}. Make room or choose another "
                "place, and run the same command again."
            ) from error


def write_atomically(target: Path, content: bytes | memoryview | str) -> None:
    with atomic_path(target) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


@contextmanager
def lock_folder(folder: Path) -> Iterator[None]:
    """Make a folder, and wait until no other job holds it. A killed job holds nothing."""
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(folder / ".lock"))
        except OSError as error:
            # Some NFS mounts have no locks. Writes are atomic even so.
            if error.errno != errno.ENOLCK:
                raise
        yield


def is_occupied(folder: Path) -> bool:
    """Whether anything but a lock or another hidden file is there."""
    return folder.is_file() or any(folder.glob("[!.]*"))


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
