"""The index: a store's recipe, its clip table, and where each clip's features lie."""

import hashlib
import io
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from mintood.runtime.errors import MintoodError
from mintood.runtime.files import real_path
from mintood.store.recipe import Recipe, key_of
from mintood.store.shards import FEATURE_KINDS, hdf5_in_memory
from mintood.store.sources import Failure, Source, sources_from_json

FORMAT = "mintood-store"
VERSION = 3
PLACE = np.dtype([("shard", "<i4"), ("start", "<i8"), ("steps", "<i4"), ("crc32", "<u4")])
"""A row of `places/KIND`. A clip that lacks the modality has shard -1 and no steps."""


class Record(NamedTuple):
    """A row of the clip table."""

    id: str
    file: str | None = None
    content: str | None = None
    """A digest of the media file."""
    start: float | None = None
    end: float | None = None
    transcript: str | None = None
    transcribed: bool = False
    label: str | None = None
    split: str | None = None
    columns: Mapping[str, str] = {}

    @property
    def media(self) -> str:
        """What the clip's video, audio and transcription depend on, apart from the recipe."""
        return f"{self.content} {self.start or 0:.3f} {self.end or 0:.3f}"

    @property
    def pauses_key(self) -> bytes:
        """Names the utterances that `--segment pauses` finds in it."""
        return key_of(f"pauses {self.media}")


class Stamp(NamedTuple):
    """Tells one state of an index from another, and which is the newer."""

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
    """A clip that none lists was imported, or comes from a store of format 1 or 2."""
    version: int = VERSION
    """Of the file that it was read from."""

    @property
    def failed(self) -> list[Failure]:
        return [failure for source in self.sources for failure in source.failed]

    def records(self) -> Iterator[Record]:
        return map(Record._make, zip(*(self.table[name] for name in Record._fields), strict=True))

    @classmethod
    def read(cls, path: Path) -> "Index":
        with _opened(path) as file:

            def load(name: str) -> Any:
                return json.loads(file[name][()].tobytes())

            def places(kind: str) -> np.ndarray:
                if kind == "sentence" and file.attrs["version"] == 1:
                    return nowhere(len(file["places/text"]))
                return file[f"places/{kind}"][()]

            recipe = Recipe.from_json(load("recipe"))
            table = {name: load(f"clips/{name}") for name in Record._fields}
            failed = [Failure(**failure) for failure in load("failed")]
            if file.attrs["version"] >= 3:
                sources = sources_from_json(load("sources"), table["id"], failed)
            else:  # only the last source's name and options, and not which clips were its own
                last = {"name": "", **load("source"), "segment": recipe.segment}
                sources = [Source(**last, failed=failed)]
            return cls(
                recipe,
                table,
                {kind: places(kind) for kind in FEATURE_KINDS},
                load("shards"),
                sources,
                int(file.attrs["version"]),
            )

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
            for kind, places in self.places.items():
                save(f"places/{kind}", places)
            stamp = Stamp(digest.hexdigest()[:32], listed_ns)
            file.attrs.update(format=np.bytes_(FORMAT), version=VERSION)
            file.attrs.update(digest=np.bytes_(stamp.digest), listed_ns=listed_ns)
        return buffer.getbuffer(), stamp


def nowhere(clips: int) -> np.ndarray:
    """The places of clips that all lack a kind of feature."""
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
