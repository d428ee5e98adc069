"""Listing a source with the options that the store remembers for it.

Forgetting `--column`, `--media-root` or `--segment` must not relabel or recut a store, or cost it
its media. Nor must one source be read with another's options.
"""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from mintood.extract.options import Options
from mintood.extract.sources import Listing, list_source
from mintood.runtime.errors import MintoodError
from mintood.runtime.files import real_path
from mintood.store.index import Index
from mintood.store.recipe import Recipe
from mintood.store.sources import Source


@dataclass(frozen=True)
class SourceReader:
    path: Path
    store: Path
    recipe: Recipe
    options: Options
    need_media: bool

    def read(self, old: Index | None) -> tuple[Listing, Source]:
        """The listing, and how it was read."""
        here, known = real_path(self.path), old.sources if old else []
        for each in known:
            is_in_folder = each.tables == ["."] and any(
                location.parent == here for location in each.locations(self.store)
            )
            if each.is_at(here, self.store) or is_in_folder:
                return self._read_as(each)
        for each in known:
            if not each.paths and each.name == here.name:  # all that formats 1 and 2 know of it
                with suppress(MintoodError):
                    return self._read_as(each)
        # A source that was moved or copied is told by its ids.
        for each in sorted(known, key=lambda x: (x.exists(self.store), x.name != here.name)):
            if old and (each.columns or each.media_roots or each.segment):
                with suppress(MintoodError):
                    listing, source = self._read_as(each, with_root=each.name == here.name)
                    if _mostly_shared(
                        [row.id for row in listing.rows], each.ids or old.table["id"]
                    ):
                        return listing, source
        return self._read_as(Source(""))

    def _read_as(self, before: Source, with_root: bool = True) -> tuple[Listing, Source]:
        options, here = self.options, real_path(self.path)
        columns = before.columns | dict(options.columns)
        recalled = [
            f"--column {role}={name}"
            for role, name in columns.items()
            if role not in options.columns
        ]
        root = options.media_root and real_path(options.media_root)
        if not root and with_root and before.media_roots:
            # Relative first, so that a copied project reads its own media.
            roots = [Path(os.path.normpath(here / each)) for each in before.media_roots]
            root = next(filter(Path.is_dir, roots), roots[-1])
            recalled.append(f"--media-root {root}")
        segment = self.recipe.segment
        if not (segment or options.segment) and (segment := before.segment):
            recalled.append(f"--segment {segment}")
        try:
            listing = list_source(
                self.path,
                columns=columns,
                media_root=root if self.need_media or (root and root.is_dir()) else None,
                need_media=self.recipe.modalities != ("text",),
                subtitles=segment == "subtitles",
            )
        except MintoodError as error:
            if not recalled:
                raise
            raise MintoodError(f"{error} The store remembers {' '.join(recalled)}.") from error
        if recalled:
            listing.notes.insert(0, f"As before: {' '.join(recalled)}")
        return listing, Source(
            here.name,
            paths=[os.path.relpath(here, self.store.parent), str(here)],
            tables=[os.path.relpath(table, self.path) for table in listing.tables],
            columns=columns,
            media_roots=[os.path.relpath(root, here), str(root)] if root else [],
            segment=segment,
        )


def _mostly_shared(first: list[str], second: list[str]) -> bool:
    ours, theirs = ({id.partition("#t=")[0] for id in ids} for ids in (first, second))
    return 2 * len(ours & theirs) > min(len(ours), len(theirs))
