"""What a job is to do: the source's rows, and the recipe, given what the store remembers."""

from dataclasses import dataclass, replace
from pathlib import Path

from mintood.extract.options import Options, choose_recipe
from mintood.extract.recall import SourceReader
from mintood.extract.share import media_parts
from mintood.extract.sources import Row
from mintood.runtime.errors import UsageError, some
from mintood.store.index import Index, Stamp, read_stamp
from mintood.store.recipe import Recipe, ordered_modalities
from mintood.store.sources import Source


@dataclass(frozen=True)
class Plan:
    rows: list[Row]
    recipe: Recipe
    old: Index | None
    """The store as the job found it."""
    seen: Stamp | None
    source: Source
    """How the source was read, for the store to remember."""
    notes: list[str]

    @property
    def existing(self) -> Recipe | None:
        return self.old.recipe if self.old else None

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
    seen = read_stamp(out) if out else None
    old = Index.read(out) if out and seen else None
    recipe = choose_recipe(options, old.recipe if old else None)
    if old and sum(bool(each.ids) for each in old.sources) > 1:  # the others need their modalities
        recipe = replace(
            recipe, modalities=ordered_modalities([*recipe.modalities, *old.recipe.modalities])
        )
    texts = [options.text] if isinstance(options.text, str) else options.text or []
    if source is None:
        if not texts or not all(text.strip() for text in texts):
            raise UsageError("A sentence is empty, and there is no clip to go with it.")
        rows = [Row(str(number), transcript=text) for number, text in enumerate(texts, 1)]
        return Plan(rows, recipe, old, seen, Source("the given sentences"), [])

    need_media = ("text",) not in (options.modalities, recipe.modalities)
    reader = SourceReader(source, out or Path.cwd(), recipe, options, need_media)
    listing, read_with = reader.read(old)
    rows, notes = listing.rows, list(listing.notes)
    if texts:
        if len(rows) != 1 or len(texts) != 1:
            raise UsageError(f"--text is one clip's transcript, and {source} has {len(rows):,}.")
        rows = [replace(rows[0], transcript=texts[0])]
    if need_media and (absent := [row.file for row in rows if row.file and not row.path]):
        notes.append(f"Rows with no file ({len(absent):,}): {some(absent, 20)}")
    if need_media and (unlisted := listing.unlisted):
        notes.append(f"Files with no row ({len(unlisted):,}): {some(unlisted)}")
    return Plan(rows, replace(recipe, segment=read_with.segment), old, seen, read_with, notes)
