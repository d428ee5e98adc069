"""Reading a store."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from mintood.store.index import Index, Record
from mintood.store.recipe import MODALITIES, Recipe
from mintood.store.shards import Shard, kind_of, shard_folder, verify_shard
from mintood.store.sources import Failure

MOST_OPEN_SHARDS = 128
"""A process may have only 1,024 files open. Any further shard is opened for each read."""


class Store:
    """Clips and their features: has a length, iterates over its clips, and is indexed by id.

    Features are read when asked for, and checked the first time. Threads and forked processes
    can share one.
    """

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path)
        self.index = Index.read(self.path)
        self._folder = shard_folder(self.path.resolve())
        self._shards: dict[int, Shard] = {}
        self._checked = {kind: np.zeros(len(self), bool) for kind in self.index.places}

    def __repr__(self) -> str:
        return f"Store({str(self.path)!r}: {len(self):,} clips; {', '.join(self.modalities)})"

    def __len__(self) -> int:
        return len(self.index.table["id"])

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

    @property
    def recipe(self) -> Recipe:
        return self.index.recipe

    @property
    def failed(self) -> list[Failure]:
        return self.index.failed

    @property
    def modalities(self) -> tuple[str, ...]:
        """Those that at least one clip has."""
        return tuple(name for name in MODALITIES if self.steps(name).any())

    def column(self, name: str) -> list[Any]:
        """One field of `Record`, for every clip."""
        return self.index.table[name]

    def steps(self, kind: str) -> np.ndarray:
        """Every clip's length in a modality, 0 where it lacks it."""
        return self.index.places[kind]["steps"]

    def width(self, kind: str) -> int:
        return self._shard(int(self.index.places[kind]["shard"].max())).width

    def shard_paths(self, kinds: Sequence[str] | None = None) -> list[Path]:
        paths = [self._folder / name for name in self.index.shards]
        return [path for path in paths if not kinds or kind_of(path) in kinds]

    def verify(self, kinds: Sequence[str] | None = None) -> None:
        """Check every byte of the shards, or of those of some kinds."""
        for path in self.shard_paths(kinds):
            verify_shard(path)
        for kind in kinds or self._checked:
            self._checked[kind][:] = True

    def read(self, kind: str, row: int) -> np.ndarray | None:
        """One clip's (steps, width)."""
        number, start, steps, crc32 = self.index.places[kind][row].item()
        if not steps:
            return None
        shard = self._shard(number)
        out = np.empty((steps, shard.width), shard.dtype)
        shard.read_into(out, start, None if self._checked[kind][row] else crc32)
        self._checked[kind][row] = True
        return out

    def read_batch(self, kind: str, rows: np.ndarray, out: np.ndarray) -> None:
        """Fill the start of each line of `out`, (clips, steps, width). Longer clips are skipped."""
        places, checked = self.index.places[kind][rows], self._checked[kind]
        fits = places["steps"] <= out.shape[1]
        lines = enumerate(zip(places.tolist(), checked[rows].tolist(), strict=True))
        for at, ((number, start, steps, crc32), is_checked) in lines:
            if 0 < steps <= out.shape[1]:
                self._shard(number).read_into(out[at, :steps], start, None if is_checked else crc32)
        checked[rows[fits]] = True

    def means(self, kind: str, rows: Iterable[int]) -> Iterator[np.ndarray | None]:
        """Each clip's mean over time, in fp32."""
        clips = (self.read(kind, row) for row in rows)
        return (None if steps is None else steps.mean(0, np.float32) for steps in clips)

    def _shard(self, number: int) -> Shard:
        if number not in self._shards:
            keep = len(self._shards) < MOST_OPEN_SHARDS
            self._shards[number] = Shard(self._folder / self.index.shards[number], keep)
        return self._shards[number]


class Clip:
    """One clip. Its modalities are fp16 arrays of (steps, width), or None where it lacks them."""

    def __init__(self, store: Store, row: int, record: Record) -> None:
        self._store, self._row = store, row
        self.id, self.label, self.split = record.id, record.label, record.split
        self.transcript, self.transcribed = record.transcript, record.transcribed
        self.file, self.start, self.end = record.file, record.start, record.end
        self.columns = record.columns

    def __repr__(self) -> str:
        return f"Clip({self.id!r}, label={self.label!r}, split={self.split!r})"

    @property
    def text(self) -> np.ndarray | None:
        return self._store.read("text", self._row)

    @property
    def tokens(self) -> np.ndarray | None:
        """The token ids behind `text`, of shape (steps,)."""
        tokens = self._store.read("tokens", self._row)
        return None if tokens is None else tokens[:, 0]

    @property
    def sentence(self) -> np.ndarray | None:
        """The sentence encoder's vector, of shape (1, width), if the recipe has one."""
        return self._store.read("sentence", self._row)

    @property
    def video(self) -> np.ndarray | None:
        return self._store.read("video", self._row)

    @property
    def audio(self) -> np.ndarray | None:
        return self._store.read("audio", self._row)
