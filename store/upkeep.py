"""Looking after a store: what is in it, whether it is whole, and which sources it follows."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from mintood.runtime.errors import MintoodError, format_list
from mintood.runtime.files import real_path
from mintood.runtime.labels import merge_spellings
from mintood.runtime.progress import progress
from mintood.store.index import Index, read_stamp
from mintood.store.publish import build_index, locked_store, republish
from mintood.store.reader import Store
from mintood.store.shards import (
    SHARD_NAMES,
    ShardError,
    Shards,
    read_keys,
    shard_folder,
    verify_shard,
)


def describe(store: Store) -> dict[str, Any]:
    """What `mintood-store info --json` prints."""
    labels: dict[str, Counter[str]] = defaultdict(Counter)
    spellings, _ = merge_spellings(store.column("label"))
    for split, label in zip(store.column("split"), spellings, strict=True):
        labels[split or ""][label or ""] += 1
    counts = {name: int(np.count_nonzero(store.steps(name))) for name in store.recipe.stored}
    present = [path for path in store.shard_paths() if path.exists()]
    return {
        "format": store.index.version,
        "clips": len(store),
        "modalities": {name: counts[name] for name in store.modalities},
        "features": {name: count for name, count in counts.items() if count},
        "transcribed": sum(store.column("transcribed")),
        "labels": {split: dict(sorted(sizes.items())) for split, sizes in labels.items()},
        "sources": {str(source): len(source.ids) for source in store.index.sources if source.paths},
        "failed": [failure._asdict() for failure in store.failed],
        "recipe": store.recipe.to_json(),
        "shards": len(store.index.shards),
        "missing_shards": sorted(set(store.index.shards) - {path.name for path in present}),
        "bytes": sum(path.stat().st_size for path in [store.path, *present]),
    }


def verify(store: Store) -> int:
    """Check every byte of every shard in use, and return their number. One error names them all."""
    caches = sorted(shard_folder(store.path.resolve()).glob(f"cache/{SHARD_NAMES}"))
    paths, faults = store.shard_paths() + caches, []
    with progress("Verifying", len(paths), "shards", summary=False) as advance:
        for path in paths:
            try:
                verify_shard(path)
            except ShardError as fault:
                faults.append(str(fault))
            advance(1)
    if faults:
        raise MintoodError("\n".join(faults))
    return len(paths)


def drop_source(path: Path, source: Path) -> int:
    """Forget a source, which need not exist any more, and return how many clips left with it."""
    path = real_path(path)
    with locked_store(path):
        base, index = read_stamp(path), Index.read(path)
        kept = [known for known in index.sources if not known.is_at(real_path(source), path)]
        if len(kept) == len(index.sources):
            known = format_list([known for known in index.sources if known.paths], 20) or "none"
            raise MintoodError(f"{source} is not a source of {path}. Its sources are: {known}.")
        leaving = {id for known in index.sources for id in known.ids}
        leaving -= {id for known in kept for id in known.ids}
        records = [record for record in index.records() if record.id not in leaving]
        if not records:
            raise MintoodError(f"{path} has no other clips. To be rid of them all, delete it.")
        for name in index.shards:
            read_keys(shard_folder(path) / name)  # a lost shard must not pass for no features
        shards = Shards(path, only=index.shards)
        republish(path, build_index(shards, index.recipe, records, kept), base)
    return len(leaving)
