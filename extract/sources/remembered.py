"""Listing a source with the options that the store remembers for it.

Forgetting `--column`, `--media-root` or `--segment` must not relabel or recut a store, or cost it
its media. Nor must one source be read with another's options.
"""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from mintood.extract.options import Options
from mintood.extract.sources.listing import list_source
from mintood.extract.sources.rows import Listing, recording_id
from mintood.runtime.errors import MintoodError
from mintood.runtime.files import real_path
from mintood.store.index import Index
from mintood.store.recipe import Recipe
from mintood.store.record import Record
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
        for source in known:
            is_in_folder = source.tables == ["."] and any(
                location.parent == here for location in source.locations(self.store)
            )
            if source.is_at(here, self.store) or is_in_folder:
                return self._read_as(source)
        for source in known:
            if old and not source.paths and source.name == here.name:  # only its name is known
                with suppress(MintoodError):
                    return self._read_as_stored(source, old)
        # A source that was moved or copied is recognised by its ids: no file has been read yet.
        for source in sorted(known, key=lambda x: (x.exists(self.store), x.name != here.name)):
            if old and (source.columns or source.media_roots or source.segment):
                with suppress(MintoodError):
                    listing, found = self._read_as_stored(source, old, source.name == here.name)
                    ids = [row.id for row in listing.rows]
                    if _mostly_overlap(ids, source.ids or old.table["id"]):
                        return listing, found
        return self._read_as(Source(""))

    def _read_as_stored(
        self, before: Source, old: Index, with_root: bool = True
    ) -> tuple[Listing, Source]:
        """Earlier formats kept only their last source's `--column` and `--segment`. Either is
        another's if this source is more like the store's clips without it.
        """
        readings = [self._read_as(before, with_root)]
        if before.paths or not (before.columns or before.segment):
            return readings[0]
        variants = [replace(before, columns={})] if before.columns else []
        if before.segment:
            variants += [replace(source, segment=None) for source in (before, *variants)]
        for variant in variants:
            with suppress(MintoodError):
                readings.append(self._read_as(variant, with_root))
        stored = {record.id: record for record in old.records()}
        return max(readings, key=lambda reading: _agreement(reading[0], reading[1], stored))

    def _read_as(self, before: Source, with_root: bool = True) -> tuple[Listing, Source]:
        options, here = self.options, real_path(self.path)
        given = dict(options.columns or {})
        columns = before.columns | given
        remembered = [f"--column {role}={columns[role]}" for role in columns if role not in given]
        root = options.media_root and real_path(options.media_root)
        if not root and with_root and before.media_roots:
            # Relative first, so that a copied project reads its own media.
            roots = [Path(os.path.normpath(here / path)) for path in before.media_roots]
            root = next(filter(Path.is_dir, roots), roots[-1])
            remembered.append(f"--media-root {root}")
        segment = self.recipe.segment
        if not (segment or options.segment) and (segment := before.segment):
            remembered.append(f"--segment {segment}")
        try:
            listing = list_source(
                self.path,
                columns=columns,
                media_root=root if self.need_media or (root and root.is_dir()) else None,
                need_media=self.recipe.modalities != ("text",),
                subtitles=segment == "subtitles",
                language=self.recipe[name]["language"]
                if (name := self.recipe.transcriber)
                else None,
            )
        except MintoodError as error:
            if not remembered:
                raise
            raise MintoodError(f"{error} The store remembers {' '.join(remembered)}.") from error
        if remembered:
            listing.notes.insert(0, f"As before: {' '.join(remembered)}")
        return listing, Source(
            here.name,
            paths=[os.path.relpath(here, self.store.parent), str(here)],
            tables=[os.path.relpath(table, self.path) for table in listing.tables],
            columns=columns,
            media_roots=[os.path.relpath(root, here), str(root)] if root else [],
            segment=segment,
        )


def _agreement(listing: Listing, source: Source, stored: dict[str, Record]) -> int:
    """How many of its ids, labels, splits and transcripts the store has."""
    if source.segment == "pauses":  # its rows are recordings, and no clips yet
        return 0
    return sum(
        bool(cell := getattr(row, name)) and cell == getattr(stored[row.id], name)
        for row in listing.rows
        if row.id in stored
        for name in ("id", "label", "split", "transcript")
    )


def _mostly_overlap(first: list[str], second: list[str]) -> bool:
    ours, theirs = ({recording_id(id) for id in ids} for ids in (first, second))
    return 2 * len(ours & theirs) > min(len(ours), len(theirs))
