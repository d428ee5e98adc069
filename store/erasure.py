"""`gc`: erasing all that the index no longer needs.

Live arrays are first copied out of the shards that they share with dead ones. Then the index is
replaced, and only then is anything deleted, so a kill at any moment leaves the store whole.
"""

import glob
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from mintood.runtime.errors import MintoodError
from mintood.runtime.files import PARTIAL, hidden_name, real_path
from mintood.runtime.progress import progress
from mintood.store.index import Index, read_stamp
from mintood.store.publish import build_index, last_finished_ns, locked_store, republish
from mintood.store.record import array_keys
from mintood.store.shards import (
    RECEIPTS,
    SHARD_NAMES,
    ShardError,
    Shards,
    array_name,
    read_keys,
    read_shard,
    shard_folder,
)


class Collected(NamedTuple):
    files: int
    bytes: int
    """The size of the deleted files, less their live arrays' new shards."""
    spared: int
    """Unused files that are newer than the last finished extraction."""
    shared_with: list[Path]
    """Other indexes, for whose sake shards with erased clips were kept."""


def collect_garbage(path: Path, everything: bool = False, dry_run: bool = False) -> Collected:
    """Erase the features, transcripts and digests of clips that have left, and unfinished writes.

    Files newer than the last finished extraction may be a job's work, and stay unless `everything`.
    """
    path = real_path(path)
    folder = shard_folder(path)
    with locked_store(path):
        base = read_stamp(path)
        index = Index.read(path)
        finished_ns = last_finished_ns(path)
        neighbours = _neighbours(path)
        live = _live_features(index)
        listed = [folder / name for name in index.shards]
        mixed = [shard for shard in listed if not read_keys(shard) <= live[array_name(shard)]]

        unlisted = {*folder.glob(SHARD_NAMES)} - {*listed}
        stale = _LiveCache([index, *neighbours.values()]).stale_shards(folder)
        unused = [*unlisted, *stale, *_leftovers(path)]
        spared = {
            file
            for file in ([] if everything else unused)
            if file.stat().st_mtime_ns > finished_ns
            and not (file in unlisted and _is_redundant(file, live))
        }
        garbage = {file.name: file for file in [*mixed, *unused] if file not in spared}
        shared_with = [other for other in neighbours if garbage.keys() & neighbours[other].shards]
        for other in shared_with:
            for name in neighbours[other].shards:
                garbage.pop(name, None)
        size = sum(file.stat().st_size for file in garbage.values())

        if not dry_run:
            shards = Shards(path, only=[shard.name for shard in listed if shard not in mixed])
            with progress("Rewriting", len(mixed), "shards", summary=False) as advance:
                for shard in mixed:
                    size -= _copy(shard, live[array_name(shard)], shards)
                    advance(1)
            for shard in {*stale} - spared:
                size -= _copy(shard, stale[shard], shards)
            if mixed:
                republish(path, _relocated(index, shards), base)
            for file in garbage.values():
                file.unlink(missing_ok=True)
    return Collected(len(garbage), max(size, 0), len(spared), shared_with)


def _live_features(index: Index) -> dict[str, set[bytes]]:
    """The keys that the index needs, by array."""
    keys = array_keys(index.recipe, [*index.records()])
    return defaultdict(set, {array: set(keys[array]) for array in keys})


class _LiveCache:
    """The digests, transcripts and pauses of the clips that some indexes hold."""

    def __init__(self, indexes: Iterable[Index]) -> None:
        self.contents: set[str] = set()
        self.keys: set[bytes] = set()
        for index in indexes:
            for record in index.records():
                if record.content:
                    self.contents.add(record.content)
                    whole = record._replace(start=None, end=None)
                    self.keys.update(clip.sound_key(index.recipe) for clip in (record, whole))
                    if transcriber := index.recipe.transcriber:
                        self.keys.add(record.feature_key(index.recipe, transcriber))

    def stale_shards(self, folder: Path) -> dict[Path, set[bytes]]:
        """The cache's shards that hold anything else, each with the keys to keep."""
        stale: dict[Path, set[bytes]] = {}
        for shard in folder.glob(f"cache/{SHARD_NAMES}"):
            try:
                arrays = read_shard(shard)[0]
            except ShardError:
                arrays = {}
            live = arrays.keys() & self.keys
            if array_name(shard) == "digest":  # keyed by a path and its times, which no index has
                live = {key for key in arrays if arrays[key].tobytes().hex() in self.contents}
            if not live or live != arrays.keys():
                stale[shard] = live
        return stale


def _is_redundant(shard: Path, live: dict[str, set[bytes]]) -> bool:
    """Whether no job can need it, as after a `gc` that was killed."""
    try:
        return read_keys(shard) <= live[array_name(shard)]
    except ShardError:
        return True


def _leftovers(path: Path) -> Iterator[Path]:
    """Receipts and half-written files, which hold transcripts too."""
    yield from shard_folder(path).rglob(f".*{PARTIAL}")
    yield from shard_folder(path).glob(RECEIPTS)
    yield from path.parent.glob(glob.escape(hidden_name(path)) + PARTIAL)


def _neighbours(path: Path) -> dict[Path, Index]:
    """The other indexes beside this one that need its folder: a renamed one, or `a` by `a.h5`."""
    folder, found = shard_folder(path), {}
    for other in sorted(path.parent.iterdir()):
        try:
            if other.match(f".*{PARTIAL}") or not (other.is_file() and h5py.is_hdf5(other)):
                continue
            theirs = Index.read(other)
        except (MintoodError, OSError):
            if shard_folder(other) == folder:
                raise
            continue
        own = shard_folder(other.resolve())
        here = [name for name in theirs.shards if (folder / name).exists()]
        needs_ours = own.resolve() == folder.resolve() or not all((own / x).exists() for x in here)
        if needs_ours and other.resolve() != path:
            found[other] = theirs
    return found


def _copy(shard: Path, keys: set, shards: Shards) -> int:
    """Write the arrays with these keys to a new shard, and return their size."""
    if not keys:
        return 0
    name, size = array_name(shard), 0
    arrays, shards.provenance = read_shard(shard)
    shards.like = shard
    for key in filter(keys.__contains__, arrays):
        if not shards.has(name, key):
            shards.add(name, key, arrays[key])
            size += arrays[key].nbytes
    shards.flush()
    return size


def _relocated(index: Index, shards: Shards) -> Index:
    found = build_index(shards, index.recipe, [*index.records()])
    for name, places in index.places.items():
        if not np.array_equal(places["steps"], found.places[name]["steps"]):
            raise MintoodError(
                f"The {name} features in {shards.folder} are not those that the index lists, and "
                "nothing was deleted. Run mintood-extract again first."
            )
    return replace(index, places=found.places, shards=found.shards)
