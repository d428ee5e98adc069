"""What a job is to do: the source's rows, and the recipe, given what the store remembers."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from mintood.extract.options import Options
from mintood.extract.pipeline.task import needed_features
from mintood.extract.recipes import choose_recipe
from mintood.extract.sources.remembered import SourceReader
from mintood.extract.sources.rows import Listing, Row
from mintood.extract.sources.trial import spread
from mintood.runtime.errors import UsageError, format_list
from mintood.store.index import Index, Stamp, read_stamp
from mintood.store.recipe import Recipe
from mintood.store.sources import Source


@dataclass(frozen=True)
class Plan:
    rows: list[Row]
    recipe: Recipe
    old: Index | None
    base: Stamp | None
    """The store as the job found it, and its stamp."""
    source: Source
    """How the source was read, for the store to remember."""
    notes: list[str]
    listing: Listing
    """All that the source has, of which a trial's `rows` are some."""
    is_trial: bool = False

    @property
    def existing(self) -> Recipe | None:
        return self.old.recipe if self.old else None

    def own_sources(self, index: Index, store: Path) -> list[Source]:
        """Those of the index at `store` that lie where this source does."""
        here = self.source.locations(store)
        return [source for source in index.sources if source.locations(store) & here]

    @cached_property
    def features(self) -> list[str]:
        return needed_features(self.recipe, self.rows)


@contextmanager
def _without_collection() -> Iterator[None]:
    """Rows hold no cycles, and the garbage collector would walk them again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_collection()
def make_plan(source: Path | None, out: Path | None, options: Options) -> Plan:
    """List `source`, or with None the sentences in `options.text`, for the store `out` if any."""
    if out and out.suffix in ("", ".shards"):
        raise UsageError(f"A store is a file with a suffix, such as {out.with_suffix('.h5').name}.")
    base = read_stamp(out) if out else None
    old = Index.read(out) if out and base else None
    sources = sum(bool(source.ids) for source in old.sources) if old else 0
    recipe = choose_recipe(options, old.recipe if old else None, sources)
    texts = [options.text] if isinstance(options.text, str) else options.text or []
    if source is None:
        if not texts or not all(isinstance(text, str) and text.strip() for text in texts):
            raise UsageError("A sentence is empty, and there is no clip to go with it.")
        rows = [Row(str(number), transcript=text) for number, text in enumerate(texts, 1)]
        return Plan(rows, recipe, old, base, Source("the given sentences"), [], Listing(rows))

    need_media = ("text",) not in (options.modalities, recipe.modalities)
    reader = SourceReader(source, out or Path.cwd(), recipe, options, need_media)
    listing, read_as = reader.read(old)
    rows, notes = listing.rows, list(listing.notes)
    if any(text is not None for text in texts):
        if len(rows) != 1 or len(texts) != 1:
            raise UsageError(f"--text is one clip's transcript, and {source} has {len(rows):,}.")
        rows = [replace(rows[0], transcript=texts[0])]
    if need_media and (absent := [row.file for row in rows if row.file and not row.path]):
        notes.append(f"Rows with no file ({len(absent):,}): {format_list(absent, 20)}")
    if need_media and (unlisted := listing.unlisted):
        notes.append(f"Files with no row ({len(unlisted):,}): {format_list(unlisted)}")
    listing = replace(listing, rows=rows, unlisted=listing.unlisted if need_media else [])
    if options.limit:
        rows = [rows[at] for at in spread(rows, options.limit)]
        notes.append(f"A trial on {len(rows):,} of {len(listing.rows):,} rows")
    recipe = replace(recipe, segment=read_as.segment)
    return Plan(rows, recipe, old, base, read_as, notes, listing, bool(options.limit))
