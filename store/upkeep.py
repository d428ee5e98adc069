"""Looking after a store: what is in it, whether it is whole, and what it no longer needs."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from mintood.runtime.errors import MintoodError
from mintood.runtime.files import PARTIAL
from mintood.runtime.progress import progress
from mintood.store.publish import locked
from mintood.store.reader import Store
from mintood.store.shards import ShardError, shard_folder, verify_shard


def describe(store: Store) -> dict[str, Any]:
    """What `mintood-store info --json` prints."""
    labels: dict[str, Counter[str]] = defaultdict(Counter)
    for split, label in zip(store.column("split"), store.column("label"), strict=True):
        labels[split or ""][label or ""] += 1
    present = [path for path in store.shard_paths() if path.exists()]
    return {
        "format": store.index.version,
        "clips": len(store),
        "modalities": {name: int((store.steps(name) > 0).sum()) for name in store.modalities},
        "transcribed": sum(store.column("transcribed")),
        "labels": {split: dict(sorted(counts.items())) for split, counts in labels.items()},
        "failed": [failure._asdict() for failure in store.failed],
        "recipe": store.recipe.to_json(),
        "shards": len(store.index.shards),
        "missing_shards": sorted(set(store.index.shards) - {path.name for path in present}),
        "bytes": sum(path.stat().st_size for path in [store.path, *present]),
    }


def verify(store: Store) -> int:
    """Check every byte of every shard in use, and return their number. One error names them all."""
    caches = sorted(shard_folder(store.path.resolve()).glob("cache/*.h5"))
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


class Collected(NamedTuple):
    files: int
    bytes: int
    spared: int
    """Unused files that are newer than the index."""


def collect_garbage(path: Path, everything: bool = False, dry_run: bool = False) -> Collected:
    """Delete the shards that the index does not use, and what killed writers left.

    Files newer than the index may be the work of an unfinished job, and stay unless `everything`.
    """
    path = Store(path).path.resolve()
    folder = shard_folder(path)
    with locked(path):
        store = Store(path)
        published = path.stat().st_mtime_ns
        keep = set(store.shard_paths())
        found = [*folder.glob("*-*-*.h5"), *folder.rglob(PARTIAL), *folder.glob("receipts/*.json")]
        unused = {file: file.stat() for file in found if file not in keep}
        doomed = [file for file in unused if everything or unused[file].st_mtime_ns <= published]
        if not dry_run:
            for file in doomed:
                file.unlink(missing_ok=True)
    size = sum(unused[file].st_size for file in doomed)
    return Collected(len(doomed), size, len(unused) - len(doomed))
