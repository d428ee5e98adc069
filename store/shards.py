"""Shards: immutable HDF5 files, each holding arrays of one name under 16-byte keys.

A shard is named `NAME-ID-CRC.h5`. The id is repeated inside it, and the CRC-32 covers the whole
file, so a shard can be checked with nothing but itself.
"""

import io
import logging
import os
import time
import uuid
import weakref
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from mintood.runtime.errors import MintoodError
from mintood.runtime.files import write_atomically
from mintood.store.features import stored_arrays
from mintood.store.memory import ArrayCache

log = logging.getLogger(__name__)

SHARD_NAMES = f"*-{'[0-9a-f]' * 16}-{'[0-9a-f]' * 8}.h5"
RECEIPTS = f"receipts/{'[0-9a-f]' * 16}-*.json"
FLUSH_SECONDS = 20
FLUSH_BYTES = 64 << 20


class Place(NamedTuple):
    """Where an array lies. No steps means that the clip is known to lack that feature."""

    shard: str
    start: int
    steps: int
    crc32: int


class ShardError(MintoodError):
    def __init__(self, path: Path, fault: str) -> None:
        remedy = "Restore it" if fault == "is missing" else "Restore it, or delete it"
        super().__init__(
            f"The shard {path} {fault}. {remedy} and run mintood-extract again, which redoes "
            "only what it held."
        )


def shard_folder(index: Path) -> Path:
    """`out.h5` has `out.shards`. Any other suffix stays, so `a.v1` and `a.v2` differ."""
    return index.with_name(f"{index.name.removesuffix('.h5')}.shards")


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    if not path.exists():
        raise ShardError(path, "is missing")
    try:
        # Nothing ever writes to a shard, and some cluster file systems cannot lock.
        with h5py.File(path, "r", locking=False) as file:
            if not path.name.startswith(f"{file.attrs['name'].decode()}-"):
                raise ShardError(path, "is another shard under this one's name")
            yield file
    except PermissionError:
        raise
    except (OSError, KeyError, RuntimeError, ValueError) as error:
        raise ShardError(path, f"is damaged ({error})") from error


class Shard:
    """A reader for any thread or forked process. It holds its file open only with `keep_open`."""

    _kept: int | None = None

    def __init__(self, path: Path, keep_open: bool = False) -> None:
        with _opened(path) as file:
            values = file["values"]
            self.offset: int = values.id.get_offset() or 0
            self.width: int = values.shape[1]
            self.dtype: np.dtype = values.dtype
        self.path = path
        self._row_bytes = self.width * self.dtype.itemsize
        if keep_open:
            self._kept = self._descriptor()
            weakref.finalize(self, os.close, self._kept)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_kept": None}

    def read_into(self, out: np.ndarray, start: int, crc32: int | None) -> None:
        """Fill `out` with the rows from `start` on, and check them unless `crc32` is None."""
        descriptor = self._descriptor() if self._kept is None else self._kept
        try:
            size = os.preadv(descriptor, [out], self.offset + start * self._row_bytes)  # type: ignore[list-item]
        finally:
            if self._kept is None:
                os.close(descriptor)
        if size != out.nbytes or (crc32 is not None and zlib.crc32(out.data) != crc32):
            raise ShardError(self.path, "is damaged (a checksum differs)")

    def _descriptor(self) -> int:
        try:
            return os.open(self.path, os.O_RDONLY)
        except FileNotFoundError:
            raise ShardError(self.path, "is missing") from None


def array_name(shard: Path) -> str:
    return shard.name.partition("-")[0]


def read_keys(path: Path) -> set[bytes]:
    with _opened(path) as file:
        return set(file["entries"]["key"].tolist())


def is_readable(path: Path) -> bool:
    """Whether a shard is there and its entries are whole. Its values are not read."""
    with suppress(ShardError), _opened(path) as file:
        return file["entries"][()] is not None
    return False


def read_shard(path: Path) -> tuple[dict[bytes, np.ndarray], str]:
    """Every array, checked, by its key; and the shard's provenance."""
    verify_shard(path)
    with _opened(path) as file:
        values, entries = file["values"][()], file["entries"][()].tolist()
        arrays = {key: values[start : start + steps] for key, start, steps, _ in entries}
        return arrays, file.attrs["provenance"].decode()


def verify_shard(path: Path) -> None:
    """Check every byte of a shard."""
    if not path.exists():
        raise ShardError(path, "is missing")
    crc32 = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            crc32 = zlib.crc32(block, crc32)
    if not path.stem.endswith(f"-{crc32:08x}"):
        raise ShardError(path, "is damaged, or is another store's (its checksum differs)")


def hdf5_in_memory(buffer: io.BytesIO) -> h5py.File:
    """HDF5 is built in memory: on a full disk the library can crash where a plain write fails."""
    return h5py.File(buffer, "w", libver="v110", alignment_threshold=1, alignment_interval=64)


class Shards(ArrayCache):
    """Everything in a store's shard folder, whichever job wrote it.

    As a context manager it saves what was added, however the block ends. With `only`, it sees
    just the shard files listed there and the ones that it writes.
    """

    def __init__(self, index: Path, only: Collection[str] | None = None) -> None:
        super().__init__()
        self.folder = shard_folder(index)
        self.like = index
        """New shards get this file's permissions."""
        self._only = None if only is None else set(only)
        self._places: dict[str, dict[bytes, Place]] = {}
        self._readers: dict[str, Shard] = {}
        self._pending_bytes = 0
        self._flushed = time.monotonic()

    def places(self, name: str) -> dict[bytes, Place]:
        """What is on disk."""
        if name not in self._places:
            self._places[name] = {}
            for path in sorted(self._folder_of(name).glob(f"{name}-*.h5")):
                try:
                    if self._only is None or path.name in self._only:
                        self._scan(name, path)
                except ShardError:
                    log.warning("The shard %s is damaged: its work will be redone.", path)
        return self._places[name]

    def steps(self, name: str, key: bytes) -> int | None:
        place = self.places(name).get(key)
        return place.steps if place else super().steps(name, key)

    def get(self, name: str, key: bytes) -> np.ndarray | None:
        place = self.places(name).get(key)
        if place is None:
            return super().get(name, key)
        if place.shard not in self._readers:
            self._readers[place.shard] = Shard(self._folder_of(name) / place.shard)
        shard = self._readers[place.shard]
        array = np.empty((place.steps, shard.width), shard.dtype)
        if place.steps:
            shard.read_into(array, place.start, place.crc32)
        return array

    def add(self, name: str, key: bytes, array: np.ndarray) -> None:
        super().add(name, key, array)
        self._pending_bytes += array.nbytes
        if self._pending_bytes >= FLUSH_BYTES or time.monotonic() - self._flushed >= FLUSH_SECONDS:
            self.flush()

    def flush(self) -> None:
        pending, self._arrays = self._arrays, defaultdict(dict)
        self._pending_bytes = 0
        self._flushed = time.monotonic()
        for name, arrays in pending.items():
            if arrays:
                self._scan(name, self._write(name, arrays))

    def _folder_of(self, name: str) -> Path:
        """No index points to digests, transcripts or pauses."""
        return self.folder if name in stored_arrays() else self.folder / "cache"

    def _scan(self, name: str, path: Path) -> None:
        places = self.places(name)
        shard = path.name
        with _opened(path) as file:
            entries = file["entries"][()]
        for key, start, steps, crc32 in entries.tolist():
            if key not in places:
                places[key] = Place(shard, start, steps, crc32)

    def _write(self, name: str, arrays: dict[bytes, np.ndarray]) -> Path:
        filled = [array for array in arrays.values() if len(array)]
        values = np.concatenate(filled) if filled else np.empty((0, 1), np.float16)
        entries = np.zeros(len(arrays), _ENTRY)
        entries["key"] = np.frombuffer(b"".join(arrays), "V16")
        entries["steps"] = [len(array) for array in arrays.values()]
        entries["start"] = np.cumsum(entries["steps"]) - entries["steps"]
        entries["crc32"] = [zlib.crc32(array.tobytes()) for array in arrays.values()]
        stem = f"{name}-{uuid.uuid4().hex[:16]}"
        buffer = io.BytesIO()
        with hdf5_in_memory(buffer) as file:
            file.attrs["name"] = np.bytes_(stem)
            file.attrs["provenance"] = np.bytes_(self.provenance.encode())
            file.create_dataset("entries", data=entries, fletcher32=True)
            file["values"] = values
        path = self._folder_of(name) / f"{stem}-{zlib.crc32(buffer.getbuffer()):08x}.h5"
        write_atomically(path, buffer.getbuffer(), self.like)
        return path


_ENTRY = np.dtype([("key", "V16"), ("start", "<i8"), ("steps", "<i8"), ("crc32", "<u4")])
