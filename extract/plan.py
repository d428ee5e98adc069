"""What a job is to do: the source's rows, and the recipe, given what the store remembers."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from mintood.extract.options import Options, choose_recipe
from mintood.extract.share import media_parts
from mintood.extract.sources import Listing, Row, list_source
from mintood.runtime.errors import MintoodError, UsageError, some
from mintood.runtime.files import real_path
from mintood.store.index import Index
from mintood.store.recipe import Recipe
from mintood.store.sources import Source


@dataclass(frozen=True)
class Plan:
    rows: list[Row]
    recipe: Recipe
    existing: Recipe | None
    source: Source
    """How the source was read, for the store to remember."""
    notes: list[str]

    @property
    def parts(self) -> list[str]:
        """The parts of the recipe that some row needs."""
        cut = self.recipe.segment == "pauses"
        kinds = {
            (row.file[row.file.rfind(".") :], row.transcript is None or cut)
            for row in self.rows
            if row.path and row.file
        }
        parts = {part for end, mute in kinds for part in media_parts(self.recipe, f"_{end}", mute)}
        if "speech" in parts or any(row.transcript for row in self.rows):
            parts.update(self.recipe.text_parts)
        return sorted(parts)


def make_plan(source: Path | None, out: Path | None, options: Options) -> Plan:
    if out and out.suffix in ("", ".shards"):
        raise UsageError(f"A store is a file with a suffix, such as {out.with_suffix('.h5').name}.")
    old = Index.read(out) if out and out.exists() else None
    existing = old.recipe if old else None
    recipe = choose_recipe(options, existing)
    texts = [options.text] if isinstance(options.text, str) else options.text or []
    if source is None:
        if not texts or not all(text.strip() for text in texts):
            raise UsageError("A sentence is empty, and there is no clip to go with it.")
        rows = [Row(str(number), transcript=text) for number, text in enumerate(texts, 1)]
        return Plan(rows, recipe, existing, Source("the given sentences"), [])

    need_media = ("text",) not in (options.modalities, recipe.modalities)
    here, store = real_path(source), out or Path.cwd()
    remembered, is_same = _recall(here, old.sources if old else [], store)
    listing, root, columns = _list(source, recipe, options, remembered, is_same, need_media)
    read_with = Source(
        here.name,
        paths=[os.path.relpath(here, store.parent), str(here)],
        tables=[os.path.relpath(table, source) for table in listing.tables],
        columns=columns,
        media_roots=[os.path.relpath(root, here), str(root)] if root else [],
    )
    rows, notes = listing.rows, list(listing.notes)
    if texts:
        if len(rows) != 1 or len(texts) != 1:
            raise UsageError(f"--text is one clip's transcript, and {source} has {len(rows):,}.")
        rows = [replace(rows[0], transcript=texts[0])]
    if need_media and (absent := [row.file for row in rows if row.file and not row.path]):
        notes.append(f"Rows with no file ({len(absent):,}): {some(absent, 20)}")
    if need_media and (unlisted := listing.unlisted):
        notes.append(f"Files with no row ({len(unlisted):,}): {some(unlisted)}")
    return Plan(rows, recipe, existing, read_with, notes)


def _recall(here: Path, known: list[Source], store: Path) -> tuple[Source, bool]:
    """The source whose options to take, and whether it is this one rather than just the latest."""
    at_place = [each for each in known if each.is_at(here, store)]
    at_place += [each for each in known if each.tables == ["."] and _reads(here, each, store)]
    moved = [each for each in known if not any(map(Path.exists, each.locations(store)))]
    same = at_place or [each for each in moved if each.name == here.name]
    return (same or moved[::-1] or known[::-1] or [Source("")])[0], bool(same)


def _reads(folder: Path, table: Source, store: Path) -> bool:
    return any(location.parent == folder for location in table.locations(store))


def _list(
    source: Path,
    recipe: Recipe,
    options: Options,
    remembered: Source,
    is_same: bool,
    need_media: bool,
) -> tuple[Listing, Path | None, dict[str, str]]:
    """The listing, with the media root and the columns that it was read by.

    Forgetting `--column` or `--media-root` must not relabel a store, or cost it its media.
    """
    root = options.media_root and real_path(options.media_root)
    if not root and is_same and remembered.media_roots:
        # Relative first, so that a copied project reads its own media.
        roots = [Path(os.path.normpath(real_path(source) / x)) for x in remembered.media_roots]
        root = next(filter(Path.is_dir, roots), roots[-1])
    columns = remembered.columns | dict(options.columns)
    recalled = [
        f"--column {role}={name}" for role, name in columns.items() if role not in options.columns
    ]
    recalled += [f"--media-root {root}"] if root and not options.media_root else []
    try:
        listing = list_source(
            source,
            columns=columns,
            media_root=root if need_media or (root and root.is_dir()) else None,
            need_media=recipe.modalities != ("text",),
            subtitles=recipe.segment == "subtitles",
        )
    except MintoodError as error:
        if not recalled:
            raise
        if not is_same:  # another source, to which the old columns do not apply
            return _list(source, recipe, options, Source(""), False, need_media)
        raise MintoodError(f"{error} The store remembers {' '.join(recalled)}.") from error
    if recalled:
        listing.notes.insert(0, f"As before: {' '.join(recalled)}")
    return listing, root, columns
