"""Files that are whole or absent, on any file system that a cluster may mount."""

import errno
import fcntl
import hashlib
import os
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mintood.runtime.errors import MintoodError
from mintood.runtime.signals import deferred_stop

PARTIAL = f".{'[0-9a-f]' * 8}.partial"
"""A pattern for the end of the name of what a killed writer leaves behind."""

# 524 is the kernel's own ENOTSUPP, which Cray's DVS lets through.
_UNSUPPORTED = {errno.EINVAL, errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, 524}


def file_digest(path: Path | str) -> bytes:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()[:16]


def real_path(path: Path | str | os.PathLike[str]) -> Path:
    """The absolute path with every link followed. It need not exist."""
    try:
        Path(path).stat()
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise MintoodError(
                f"{path} is a link that leads back to itself. Fix the link, or name its target."
            ) from error
    return Path(path).resolve()


@contextmanager
def atomic_path(target: Path, like: Path | None = None) -> Iterator[Path]:
    """Yield a path to write to, which is synced and renamed to `target` if all goes well.

    A link is written through. The file gets the permissions and owner of the one that it
    replaces, or else those of `like`.
    """
    target = real_path(target)
    partial = target.with_name(f"{hidden_name(target)}.{uuid.uuid4().hex[:8]}.partial")
    with deferred_stop():
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            template = next((path for path in (target, like) if path and path.exists()), None)
            try:
                partial.touch(0o600 if template else 0o666)
                wanted = (template or partial).stat()
                yield partial
                _copy_access(wanted, partial)
                _sync(partial)
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)
            _sync(target.parent)
        except OSError as error:
            raise cannot_write(target, error) from error


def hidden_name(target: Path) -> str:
    """How the names of a file's hidden companions begin. A name may have 255 bytes."""
    return "." + os.fsencode(target.name)[:200].decode(errors="ignore")


def cannot_write(target: Path, error: OSError) -> MintoodError:
    return MintoodError(
        f"Cannot write {target}: {error.strerror or error}. Make room or choose another place, "
        "and run the same command again."
    )


def write_atomically(
    target: Path, content: bytes | memoryview | str, like: Path | None = None
) -> None:
    with atomic_path(target, like) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


@contextmanager
def lock_folder(folder: Path) -> Iterator[None]:
    """Make a folder, and wait until no other job holds it. A killed job holds nothing.

    On a mount with no locks it does not wait: a marker file would outlive a killed job, and
    writes are atomic even so.
    """
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("ab") as file:
        with _if_supported():
            fcntl.flock(file.fileno(), fcntl.LOCK_EX)
        yield


def is_occupied(folder: Path) -> bool:
    """Whether anything but a lock or another hidden file is there."""
    return folder.is_file() or any(folder.glob("[!.]*"))


def _copy_access(wanted: os.stat_result, path: Path) -> None:
    """Only root may give a file away, and some mounts have neither owners nor modes."""
    for user, group in ((-1, wanted.st_gid), (wanted.st_uid, -1)):
        with suppress(OSError):
            os.chown(path, user, group)
    with suppress(OSError):
        path.chmod(stat.S_IMODE(wanted.st_mode))


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        with _if_supported():
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _if_supported() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
