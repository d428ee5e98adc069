"""Sources that have tables: join their rows to the media, and give each an id."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from mintood.extract.sources.captions import Captions
from mintood.extract.sources.corpora import match_corpus
from mintood.extract.sources.entries import Entry, ParsedTable, parse_table
from mintood.extract.sources.matching import MediaIndex, match_files
from mintood.extract.sources.rows import Listing, Row, sentence_id, span_id
from mintood.extract.sources.walk import Tree, walk
from mintood.runtime.errors import MintoodError, format_list
from mintood.runtime.labels import merge_spellings


def list_tables(
    files: Mapping[Path, str | None],
    chosen: Mapping[str, str],
    media: Tree | Path,
    *,
    need_media: bool,
) -> Listing:
    """List the tables in `files`, each with its split. `chosen` is `--column`.

    `media` is the tree in which the clips lie. A mere folder is walked only if a table names
    files: a table of text may lie anywhere, in a home folder too.
    """
    tables = [parse_table(path, split, chosen) for path, split in files.items()]
    entries = [entry for table in tables for entry in table.entries]
    if not entries:
        raise MintoodError(
            f"{format_list(list(files))} has a header and no rows. Add one for each clip."
        )
    notes = [note for table in tables for note in table.notes]

    tree = media if isinstance(media, Tree) else Tree(media)
    if chosen.get("file") == "":
        tree = Tree(tree.root)
    elif isinstance(media, Path) and any(map(_names_media, tables)):
        tree = walk(media)
    notes += _find_media(tables, MediaIndex(tree), need_media)
    captions = Captions(tree.captions)
    for entry in entries:
        if entry.transcript is None and entry.path and entry.start is None and entry.end is None:
            entry.transcript = captions.transcript(entry.path)
    if need_media and "start" not in chosen:
        _refuse_unread_times(tables)
    for table in tables:
        if table.entries and all(e.transcript is None and not e.file for e in table.entries):
            raise MintoodError(
                f"{table.path} gives neither text nor media. Name the column with --column"
                " text=NAME or --column file=NAME, or the clips' folder with --media-root."
            )
    if bare := [e.where for e in entries if not e.file and not e.transcript]:
        notes.append(f"neither text nor media is given by {format_list(bare, 3)}")

    labels, merged = merge_spellings([entry.label for entry in entries])
    rows = [
        Row(
            name,
            entry.file,
            entry.path,
            entry.start if entry.file else None,
            entry.end if entry.file else None,
            entry.transcript,
            label,
            entry.split,
            entry.columns,
        )
        for name, label, entry in zip(_assign_ids(entries), labels, entries, strict=True)
    ]
    if not need_media or not tree.media:
        return Listing(rows, notes + merged, tables=[*files])
    if tree.unreadable:
        notes.append(f"folders that cannot be listed: {format_list(tree.unreadable)}")
    named = {row.file for row in rows}
    unlisted = [file for file in tree.media if file not in named]
    return Listing(rows, notes + merged, unlisted, [*files])


def _refuse_unread_times(tables: Sequence[ParsedTable]) -> None:
    """Rows that share a file and differ in their words are spans of it, under unusual headings."""
    for table in tables:
        if len(table.columns.others) < 2 or "start" in table.columns.roles:
            continue
        first: dict[str, Entry] = {}
        for entry in table.entries:
            other = first.setdefault(entry.path, entry) if entry.id and entry.path else entry
            if other.transcript != entry.transcript:
                raise MintoodError(
                    f"{entry.where} gives {entry.file} other words than line {other.line}. If they "
                    f"are spans of it, choose among {format_list(list(table.columns.others), 12)} "
                    "with --column start=NAME --column end=NAME; if not, give --column start=."
                )


def _names_media(table: ParsedTable) -> bool:
    roles = table.columns.roles
    return "file" in roles or "text" not in roles or bool(table.columns.key)


def _find_media(tables: Sequence[ParsedTable], index: MediaIndex, need_media: bool) -> list[str]:
    notes = []
    if numbered := [table for table in tables if table.columns.key]:
        notes += match_corpus(numbered, index, need_media=need_media)
    if named := [e for table in tables if "file" in table.columns.roles for e in table.entries]:
        notes += match_files(named, index, need_media=need_media)
    for table in tables:
        if table.entries and not table.columns.key and "file" not in table.columns.roles:
            notes += _match_ids(table, index, need_media)
    return notes


def _match_ids(table: ParsedTable, index: MediaIndex, need_media: bool) -> list[str]:
    """With no file column, the ids may be the files' names, as IEMOCAP's are."""
    if any(entry.id and index.ending_in(entry.id) for entry in table.entries):
        for entry in table.entries:
            entry.name = entry.id
        match_files(table.entries, index, need_media=need_media)
        return ["the ids name the files"]
    if index.tree.media and need_media:
        raise MintoodError(
            f"{table.path} has no column that names media such as {next(iter(index.tree.media))}."
            f" Choose among {format_list(table.header, 12)} with --column file=NAME, or give"
            " --column file= to read the text alone."
        )
    return ["text alone"]


def _assign_ids(entries: Sequence[Entry]) -> list[str]:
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
            raise MintoodError(f"{entry.where} repeats the id {name} of {owner.where}. {remedy}")
    return list(owners)
