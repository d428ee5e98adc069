"""What a store remembers of each source that it was extracted from."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple


class Failure(NamedTuple):
    id: str
    reason: str


@dataclass(frozen=True)
class Source:
    name: str
    """The last part of its path."""
    paths: list[str] = field(default_factory=list)
    """Relative to the store's folder, then absolute. Empty if it is not known."""
    tables: list[str] = field(default_factory=list)
    """The tables that were read, relative to the source: `.` if it is itself the table."""
    columns: dict[str, str] = field(default_factory=dict)
    media_roots: list[str] = field(default_factory=list)
    """`--media-root`: relative to the source, then absolute."""
    segment: str | None = None
    ids: list[str] = field(default_factory=list)
    """Its clips, in its own order. Several sources may list one clip."""
    failed: list[Failure] = field(default_factory=list)

    def __str__(self) -> str:
        return self.paths[-1] if self.paths else self.name

    def locations(self, store: Path) -> set[Path]:
        """Where it is if it has stayed, and if it has moved with the store's index, `store`."""
        return {Path(os.path.normpath(store.parent / path)) for path in self.paths}

    def exists(self, store: Path) -> bool:
        return any(map(Path.exists, self.locations(store)))

    def table_paths(self, location: Path) -> set[Path]:
        return {location / table for table in self.tables}

    def media_folders(self, store: Path) -> list[Path]:
        """Where its clips' files may be, by their names. `store` is as in `locations`."""
        folders = []
        for location in sorted(self.locations(store)):
            own = [location if location.is_dir() else location.parent]
            folders += [Path(os.path.normpath(location / root)) for root in self.media_roots] or own
        return folders

    def is_at(self, path: Path, store: Path) -> bool:
        """Whether `path` names it, or its only table."""
        return any(
            path == location or {path} == self.table_paths(location)
            for location in self.locations(store)
        )

    def to_json(self, rows: dict[str, int]) -> dict[str, Any]:
        """`rows` is each clip's row in the index."""
        saved = vars(self) | {"rows": [rows[id] for id in self.ids], "failed": len(self.failed)}
        del saved["ids"]
        return saved


def sources_from_json(
    documents: list[dict[str, Any]], ids: list[str], failed: list[Failure]
) -> list[Source]:
    sources, start = [], 0
    for saved in documents:
        end, own = start + saved["failed"], [ids[row] for row in saved.pop("rows")]
        saved.update(ids=own, failed=failed[start:end])
        sources.append(Source(**saved))
        start = end
    return sources
