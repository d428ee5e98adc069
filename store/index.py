"""The index: a store's recipe, its clip table, and where each clip's features lie."""

import hashlib
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from mintood.runtime.errors import MintoodError
from mintood.runtime.files import real_path
from mintood.store.features import stored_arrays
from mintood.store.recipe import Recipe
from mintood.store.record import Record
from mintood.store.shards import hdf5_in_memory
from mintood.store.sources import Failure, Source, sources_from_json
from mintood.store.upgrade_store import upgrade_index

FORMAT = "mintood-store"
VERSION = 3
PLACE = np.dtype([("shard", "<i4"), ("start", "<i8"), ("steps", "<i4"), ("crc32", "<u4")])
"""A row of `places/NAME`. A clip that lacks the array has shard -1 and no steps."""


class Stamp(NamedTuple):
    """Identifies one state of an index, and orders it among others."""

    digest: str
    listed_ns: int
    """When the job that wrote it looked at its source."""


@dataclass(frozen=True)
class Index:
    recipe: Recipe
    table: dict[str, list[Any]]
    """A list for each field of `Record`."""
    places: dict[str, np.ndarray]
    shards: list[str]
    sources: list[Source]
    """A clip may be listed by none, as an imported one is."""
    version: int = VERSION
    """The format of the file that it was read from."""

    @property
    def failed(self) -> list[Failure]:
        return [failure for source in self.sources for failure in source.failed]

    def records(self) -> Iterator[Record]:
        return map(Record._make, zip(*(self.table[name] for name in Record._fields), strict=True))

    @classmethod
    def read(cls, path: Path) -> "Index":
        with _opened(path) as file:
            version = int(file.attrs["version"])
            names = [name for name in file if name not in ("clips", "places")]
            documents = {name: json.loads(file[name][()].tobytes()) for name in names}
            table = {name: json.loads(x[()].tobytes()) for name, x in file["clips"].items()}
            upgrade_index(documents, table, version)
            table = {name: table[name] for name in Record._fields}
            recipe = Recipe.from_json(documents["recipe"])
            places = {array: no_places(len(table["id"])) for array in stored_arrays()}
            for array in (array for name in recipe.stored for array in recipe.arrays(name)):
                places[array] = file["places"][array][()]
            failed = [Failure(**failure) for failure in documents["failed"]]
            sources = sources_from_json(documents["sources"], table["id"], failed)
            return cls(recipe, table, places, documents["shards"], sources, version)

    def to_hdf5(self, listed_ns: int) -> tuple[memoryview, Stamp]:
        rows = {id: row for row, id in enumerate(self.table["id"])}
        documents = {
            "recipe": self.recipe.to_json(),
            "shards": self.shards,
            "failed": [failure._asdict() for failure in self.failed],
            "sources": [source.to_json(rows) for source in self.sources],
            **{f"clips/{name}": column for name, column in self.table.items()},
        }
        digest, buffer = hashlib.sha256(), io.BytesIO()
        with hdf5_in_memory(buffer) as file:

            def save(name: str, array: np.ndarray) -> None:
                digest.update(array.tobytes())
                file.create_dataset(name, data=array, compression=1, fletcher32=True)

            for name, document in documents.items():
                save(name, np.frombuffer(json.dumps(document).encode(), np.uint8))
            for name, places in self.places.items():
                save(f"places/{name}", places)
            stamp = Stamp(digest.hexdigest()[:32], listed_ns)
            file.attrs.update(format=np.bytes_(FORMAT), version=VERSION)
            file.attrs.update(digest=np.bytes_(stamp.digest), listed_ns=listed_ns)
        return buffer.getbuffer(), stamp


def no_places(clips: int) -> np.ndarray:
    """The places of clips that all lack an array."""
    return np.full(clips, np.array((-1, 0, 0, 0), PLACE))


def read_stamp(path: Path) -> Stamp | None:
    """None if there is no file yet. A file that is not a store is an error."""
    if not real_path(path).exists():
        return None
    with _opened(path) as file:
        return Stamp(file.attrs["digest"].decode(), int(file.attrs["listed_ns"]))


def is_store(path: Path) -> bool:
    """Whether the file is meant as a store, rather than as media or a table."""
    return path.suffix.lower() in (".h5", ".hdf5") or (path.is_file() and h5py.is_hdf5(path))


def no_store(path: Path) -> MintoodError:
    return MintoodError(f"There is no store at {path}. Make one with mintood-extract.")


@contextmanager
def _opened(path: Path) -> Iterator[h5py.File]:
    if not real_path(path).exists():
        raise no_store(path)
    foreign = MintoodError(
        f"{path} is not a mintood store, and is left as it is. Name a file that mintood-extract "
        "wrote, or will write."
    )
    if not (path.is_file() and h5py.is_hdf5(path)):
        raise foreign
    try:
        with h5py.File(path, "r", locking=False) as file:
            if not np.array_equal(file.attrs.get("format"), FORMAT.encode()):
                raise foreign
            if (version := file.attrs["version"]) > VERSION:
                raise MintoodError(
                    f"{path} has format {version}, and this mintood reads up to {VERSION}. "
                    "Upgrade mintood."
                )
            yield file
    except (OSError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise MintoodError(
            f"The index {path} is damaged ({error}). Delete it and run mintood-extract again: the "
            "features in its shards are reused."
        ) from error
