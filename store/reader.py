"""Reading a store."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from mintood.store.feature_set import FeatureSet
from mintood.store.features import FEATURES, stored_arrays
from mintood.store.index import Index
from mintood.store.record import Record
from mintood.store.shards import Shard, array_name, shard_folder, verify_shard

MAX_OPEN_SHARDS = 128
"""A process may have only 1,024 files open. Any further shard is opened for each read."""


class Store(FeatureSet):
    """Clips and their features: has a length, iterates over its clips, and is indexed by id.

    Features are read when asked for, and checked the first time. Threads and forked processes
    can share one.
    """

    def __init__(self, path: str | PathLike[str]) -> None:
        """`path` is the index, such as `out.h5`."""
        self.path = Path(path)
        self.name = str(self.path)
        self.index = Index.read(self.path)
        self.recipe = self.index.recipe
        self.failed = self.index.failed
        self._folder = shard_folder(self.path.resolve())
        self._shards: dict[int, Shard] = {}
        self._checked = {name: np.zeros(len(self), bool) for name in self.index.places}

    def __repr__(self) -> str:
        return f"Store({self.name!r}: {len(self):,} clips; {', '.join(self.modalities)})"

    def __iter__(self) -> Iterator["Clip"]:
        return (Clip(self, row, record) for row, record in enumerate(self.index.records()))

    def __contains__(self, id: str) -> bool:
        return id in self._rows

    def __getitem__(self, id: str) -> "Clip":
        row = self._rows[id]
        return Clip(self, row, Record._make(self.column(name)[row] for name in Record._fields))

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {id: row for row, id in enumerate(self.column("id"))}

    def column(self, name: str) -> list[Any]:
        return self.index.table[name]

    def steps(self, name: str) -> np.ndarray:
        return self.index.places[name]["steps"]

    def shard_paths(self, names: Sequence[str] | None = None) -> list[Path]:
        """Every shard in use, or those that hold arrays of these `names`."""
        paths = [self._folder / shard for shard in self.index.shards]
        return [path for path in paths if not names or array_name(path) in names]

    def verify(self, names: Sequence[str] | None = None) -> None:
        """Check every byte of `shard_paths(names)`."""
        for path in self.shard_paths(names):
            verify_shard(path)
        for name in names or self._checked:
            self._checked[name][:] = True

    def read(self, name: str, row: int) -> np.ndarray | None:
        number, start, steps, crc32 = self.index.places[name][row].item()
        if not steps:
            return None
        shard = self._shard(number)
        out = np.empty((steps, shard.width), shard.dtype)
        shard.read_into(out, start, None if self._checked[name][row] else crc32)
        self._checked[name][row] = True
        return out

    def read_batch(self, name: str, rows: np.ndarray, out: np.ndarray) -> None:
        """Reads straight into `out`, with no copy."""
        places = self.index.places[name][rows]
        checked = self._checked[name]
        lines = enumerate(zip(places.tolist(), checked[rows].tolist(), strict=True))
        for i, ((number, start, steps, crc32), is_checked) in lines:
            if 0 < steps <= out.shape[1]:
                self._shard(number).read_into(out[i, :steps], start, None if is_checked else crc32)
        checked[rows[places["steps"] <= out.shape[1]]] = True

    def _shard(self, number: int) -> Shard:
        if number not in self._shards:
            keep_open = len(self._shards) < MAX_OPEN_SHARDS
            self._shards[number] = Shard(self._folder / self.index.shards[number], keep_open)
        return self._shards[number]


class Clip:
    """One clip, with `Record`'s fields and its features as attributes.

    A feature is an fp16 array of (steps, width), or None where the clip lacks it. Token ids have
    the shape (steps,).
    """

    def __init__(self, store: Store, row: int, record: Record) -> None:
        vars(self).update(record._asdict(), _store=store, _row=row)

    def __repr__(self) -> str:
        return f"Clip({self.id!r}, label={self.label!r}, split={self.split!r})"

    def __getattr__(self, name: str) -> Any:
        if name not in stored_arrays():
            raise AttributeError(f"A clip has no {name!r}.")
        array = self._store.read(name, self._row)
        are_tokens = name == FEATURES[stored_arrays()[name]].tokens
        return array[:, 0] if are_tokens and array is not None else array
