"""Turning records and shards into a store that readers can see."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from mintood.runtime.errors import MintoodError
from mintood.runtime.files import lock_folder, write_atomically
from mintood.store.features import stored_arrays
from mintood.store.index import Index, Stamp, no_places, no_store, read_stamp
from mintood.store.recipe import Recipe
from mintood.store.record import Record, array_keys
from mintood.store.shards import Shards, shard_folder
from mintood.store.sources import Source

_FINISHED = ".finished"


def locked(path: Path) -> AbstractContextManager[None]:
    """Held by whoever replaces the index or deletes shards. Readers need no lock."""
    return lock_folder(shard_folder(path))


def locked_store(path: Path) -> AbstractContextManager[None]:
    """`locked`, for a store that must exist: no folder is made beside anything else."""
    if not read_stamp(path):
        raise no_store(path)
    return locked(path)


def build_index(
    shards: Shards, recipe: Recipe, records: Sequence[Record], sources: Sequence[Source] = ()
) -> Index:
    """Point each record at its features on disk. Those that are not there are marked missing."""
    numbers: dict[str, int] = {}
    places = {array: no_places(len(records)) for array in stored_arrays()}
    for array, keys in array_keys(recipe, records).items():
        for row, place in enumerate(map(shards.places(array).get, keys)):
            if place:  # with no steps, its shard still records that the track is absent
                number = numbers.setdefault(place.shard, len(numbers))
                if place.steps:
                    places[array][row] = number, *place[1:]
    table = {name: [record[i] for record in records] for i, name in enumerate(Record._fields)}
    return Index(recipe, table, places, list(numbers), list(sources))


def publish(path: Path, index: Index, listed_ns: int, base: Stamp | None) -> bool:
    """Replace the index, and return whether that changed it. Call it while `locked`.

    `listed_ns` is when the job listed its source, and `base` the index that it found then. Clocks
    are compared only if another job has published since, so a wrong one cannot lock a store.
    """
    content, stamp = index.to_hdf5(listed_ns)
    current = read_stamp(path)
    if current and current.digest == stamp.digest:
        mark_finished(path)
        return False
    if current and current != base and current.listed_ns > listed_ns:
        newer = Index.read(path)
        theirs, ours = ((x.recipe.identities, x.recipe.downmix, x.table) for x in (newer, index))
        if theirs == ours:
            return False  # the same job, started twice
        raise MintoodError(
            f"A newer job has published {path} meanwhile, and its index stays. This job's "
            "features are kept: run it again if its source is the one that you want."
        )
    write_atomically(path, content)
    mark_finished(path)
    return True


def republish(path: Path, index: Index, base: Stamp | None) -> None:
    """Replace the index `base` with an edit that no extraction made. Call it while `locked`."""
    if not base or read_stamp(path) != base:  # some mounts have no locks
        raise MintoodError(f"A job has published {path} meanwhile. Run this command again.")
    finished_ns = last_finished_ns(path)
    os.utime(mark_finished(path), ns=(finished_ns, finished_ns))
    write_atomically(path, index.to_hdf5(base.listed_ns)[0])


def last_finished_ns(path: Path) -> int:
    """When an extraction last came to its end, by the file system's clock."""
    mark = shard_folder(path) / _FINISHED
    return (mark if mark.exists() else path).stat().st_mtime_ns


def mark_finished(path: Path) -> Path:
    """Record that an extraction has come to its end. Call it while `locked`."""
    mark = shard_folder(path) / _FINISHED
    mark.parent.mkdir(exist_ok=True)
    mark.unlink(missing_ok=True)  # it may be another user's
    mark.touch()
    return mark
