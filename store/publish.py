"""Turning records and shards into a store that readers can see."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from mintood.runtime.errors import MintoodError
from mintood.runtime.files import lock_folder, write_atomically
from mintood.store.index import Failure, Index, Record, Stamp, nowhere, read_stamp
from mintood.store.recipe import Recipe
from mintood.store.shards import FEATURE_KINDS, Shards, shard_folder


def locked(path: Path) -> AbstractContextManager[None]:
    """Held by whoever replaces the index or deletes shards. Readers need no lock."""
    return lock_folder(shard_folder(path))


def feature_key(recipe: Recipe, kind: str, record: Record) -> bytes | None:
    """None if the record has nothing that this kind of feature could be made from."""
    part = "text" if kind == "tokens" else kind
    if part in recipe.text_parts:
        return recipe.key(part, record.transcript) if record.transcript else None
    return recipe.key(part, record.media) if record.content and part in recipe.modalities else None


def build_index(
    shards: Shards,
    recipe: Recipe,
    records: Sequence[Record],
    failed: Sequence[Failure] = (),
    source: dict[str, Any] | None = None,
) -> Index:
    """Point each record at its features on disk. Those that are not there are marked missing."""
    numbers: dict[str, int] = {}
    places = {}
    for kind in FEATURE_KINDS:
        found = shards.places(kind)
        places[kind] = nowhere(len(records))
        for row, record in enumerate(records if found else ()):
            place = found.get(feature_key(recipe, kind, record) or b"")
            if place:  # with no steps, its shard is still wanted: it says that the track is absent
                number = numbers.setdefault(place.shard, len(numbers))
                if place.steps:
                    places[kind][row] = number, *place[1:]
    table = {name: [record[at] for record in records] for at, name in enumerate(Record._fields)}
    return Index(recipe, table, places, list(numbers), list(failed), source or {})


def publish(path: Path, index: Index, listed_ns: int, seen: Stamp | None) -> bool:
    """Replace the index, and return whether that changed it. Call it while `locked`.

    `seen` is the index that the job found at its start. Clocks are compared only if another job
    has published since, so that a wrong clock cannot lock a store for good.
    """
    content, stamp = index.to_hdf5(listed_ns)
    current = read_stamp(path)
    if current and current.digest == stamp.digest:
        return False
    if current and current != seen and current.listed_ns > listed_ns:
        newer = Index.read(path)
        if (newer.recipe.identities, newer.table) == (index.recipe.identities, index.table):
            return False  # the same job, started twice
        raise MintoodError(
            f"A newer job has published {path} meanwhile, and its index stays. This job's "
            "features are kept: run it again if its source is the one that you want."
        )
    write_atomically(path, content)
    return True
