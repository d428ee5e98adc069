"""Sources that have tables: join their rows to the media, and give each an id."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from mintood.extract.sources.captions import Captions
from mintood.extract.sources.corpora import match_corpus
from mintood.extract.sources.entries import Entry, Sheet, read_sheet
from mintood.extract.sources.matching import MediaIndex, match_files
from mintood.extract.sources.rows import Listing, Row, sentence_id, span_id
from mintood.extract.sources.walk import Tree, walk
from mintood.runtime.errors import MintoodError, some
from mintood.runtime.labels import merge_spellings


def list_tables(
    tables: Mapping[Path, str | None],
    chosen: Mapping[str, str],
    media: Tree | Path,
    *,
    need_media: bool,
) -> Listing:
    """List tables, each with its split.

    `media` is the tree in which the clips lie. A mere folder is walked only if a table names
    files: a table of text may lie anywhere, in a home folder too.
    """
    sheets = [read_sheet(path, split, chosen) for path, split in tables.items()]
    entries = [entry for sheet in sheets for entry in sheet.entries]
    if not entries:
        raise MintoodError(f"{some(list(tables))} has a header and no rows. Add one for each clip.")
    notes = [note for sheet in sheets for note in sheet.notes]

    tree = media if isinstance(media, Tree) else Tree(media)
    if chosen.get("file") == "":
        tree = Tree(tree.root)
    elif isinstance(media, Path) and any(map(_names_media, sheets)):
        tree = walk(media)
    notes += _find_media(sheets, MediaIndex(tree), need_media)
    captions = Captions(tree.captions)
    for entry in entries:
        if entry.transcript is None and entry.path and entry.start is None and entry.end is None:
            entry.transcript = captions.transcript(entry.path)
    if need_media and "start" not in chosen:
        _refuse_unread_times(sheets)
    for sheet in sheets:
        if sheet.entries and all(e.transcript is None and not e.file for e in sheet.entries):
            raise MintoodError(
                f"{sheet.path} gives neither text nor media. Name the column with --column"
                " text=NAME or --column file=NAME, or the clips' folder with --media-root."
            )
    if bare := [e.place for e in entries if not e.file and not e.transcript]:
        notes.append(f"neither text nor media is given by {some(bare, 3)}")

    spelling, merged = merge_spellings(entry.label for entry in entries)
    rows = [
        Row(
            name,
            entry.file,
            entry.path,
            entry.start if entry.file else None,
            entry.end if entry.file else None,
            entry.transcript,
            spelling[entry.label],
            entry.split,
            entry.columns,
        )
        for name, entry in zip(_give_ids(entries), entries, strict=True)
    ]
    if not need_media or not tree.media:
        return Listing(rows, notes + merged, tables=[*tables])
    if tree.unreadable:
        notes.append(f"folders that cannot be listed: {some(tree.unreadable)}")
    named = {row.file for row in rows}
    unlisted = [file for file in tree.media if file not in named]
    return Listing(rows, notes + merged, unlisted, [*tables])


def _refuse_unread_times(sheets: Sequence[Sheet]) -> None:
    """Rows that share a file and differ in their words are spans of it, under unusual headings."""
    for sheet in sheets:
        if len(sheet.columns.others) < 2 or "start" in sheet.columns.roles:
            continue
        first: dict[str, Entry] = {}
        for entry in sheet.entries:
            if (
                entry.id
                and entry.path
                and (other := first.setdefault(entry.path, entry)).transcript != entry.transcript
            ):
                raise MintoodError(
                    f"{entry.place} gives {entry.file} other words than line {other.line}. If they "
                    f"are spans of it, choose among {some(list(sheet.columns.others), 12)} with "
                    "--column start=NAME --column end=NAME; if not, give --column start=."
                )


def _names_media(sheet: Sheet) -> bool:
    roles = sheet.columns.roles
    return "file" in roles or "text" not in roles or bool(sheet.columns.key)


def _find_media(sheets: Sequence[Sheet], index: MediaIndex, need_media: bool) -> list[str]:
    notes = []
    if numbered := [sheet for sheet in sheets if sheet.columns.key]:
        notes += match_corpus(numbered, index, need_media=need_media)
    if named := [e for sheet in sheets if "file" in sheet.columns.roles for e in sheet.entries]:
        notes += match_files(named, index, need_media=need_media)
    for sheet in sheets:
        if sheet.entries and not sheet.columns.key and "file" not in sheet.columns.roles:
            notes += _match_ids(sheet, index, need_media)
    return notes


def _match_ids(sheet: Sheet, index: MediaIndex, need_media: bool) -> list[str]:
    """With no file column, the ids may be the files' names, as IEMOCAP's are."""
    if any(entry.id and index.ending_in(entry.id) for entry in sheet.entries):
        for entry in sheet.entries:
            entry.name = entry.id
        match_files(sheet.entries, index, need_media=need_media)
        return ["the ids name the files"]
    if index.tree.media and need_media:
        raise MintoodError(
            f"{sheet.path} has no column that names media such as {next(iter(index.tree.media))}."
            f" Choose among {some(sheet.header, 12)} with --column file=NAME, or give"
            " --column file= to read the text alone."
        )
    return ["text alone"]


def _give_ids(entries: Sequence[Entry]) -> list[str]:
    owners: dict[str, Entry] = {}
    repeats: dict[str, int] = {}
    for entry in entries:
        if entry.id:
            name = entry.id
        elif entry.file:
            name = span_id(entry.file, entry.start, entry.end)
        else:
            name = sentence_id(entry.transcript or "")
            count = repeats[name] = repeats.get(name, 0) + 1
            name = name if count == 1 else f"{name}-{count}"
        owner = owners.setdefault(name, entry)
        if owner is not entry:
            remedy = (
                "Make the ids differ or remove a row; --column id= ignores an id column."
                if entry.id
                else "Remove a row, or tell them apart with start and end columns or an id column."
            )
            raise MintoodError(f"{entry.place} repeats the id {name} of {owner.place}. {remedy}")
    return list(owners)
