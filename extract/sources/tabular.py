"""Sources that have tables: join their rows to the media, and give each an id."""

import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from mintood.extract.sources.captions import Captions, with_speaker
from mintood.extract.sources.corpora import match_corpus
from mintood.extract.sources.entries import Entry, ParsedTable, parse_table
from mintood.extract.sources.folders import folder_labels, has_label_folders
from mintood.extract.sources.headings import NotAClipTable, role_of
from mintood.extract.sources.matching import MediaIndex, match_files
from mintood.extract.sources.naming import find_template, own_recording
from mintood.extract.sources.rows import Listing, Row, sentence_id, span_id
from mintood.extract.sources.splits import split_named
from mintood.runtime.errors import MintoodError, format_list
from mintood.runtime.labels import merge_spellings
from mintood.runtime.tables import Table

MAX_TABLES_SHOWN = 3


def list_tables(
    given: Sequence[tuple[Table, str | None]],
    chosen: Mapping[str, str],
    captions: Captions,
    *,
    need_media: bool,
    is_stray: bool = False,
) -> Listing:
    """List tables, each beside its split. `chosen` is `--column`.

    The clips lie in the tree of `captions`. With `is_stray`, that merely has the table in it, as a
    home folder may, and its media need not be the table's.
    """
    tree = captions.sidecars.tree
    index = MediaIndex(replace(tree, media={}) if chosen.get("file") == "" else tree)
    tables = [_parse(table, split, chosen, index, need_media) for table, split in given]
    entries = [entry for table in tables for entry in table.entries]
    if not entries:
        raise MintoodError(
            f"{format_list([table.path for table, _ in given])} has a header and no rows. Add one "
            "for each clip."
        )
    notes = [note for n, x in enumerate(tables) for note in x.notes[n >= MAX_TABLES_SHOWN :]]
    if len(tables) > MAX_TABLES_SHOWN:
        notes.append(f"{len(tables):,} tables in all, with {len(entries):,} rows")

    notes += _find_media(tables, index, need_media, is_stray)
    for entry in entries:
        is_whole = entry.start is None and entry.end is None and entry.channel is None
        if entry.transcript is None and entry.path and is_whole:
            entry.transcript, speaker = captions.transcript(entry.path)
            entry.columns = with_speaker(entry.columns, speaker) if speaker else entry.columns
    for parsed in tables:
        _check_table(parsed, chosen, need_media)
    if bare := [e.where for e in entries if not e.file and not e.transcript]:
        notes.append(f"neither text nor media is given by {format_list(bare, 3)}")
    if several := sorted(x for x in {entry.label for entry in entries} if x.startswith('["')):
        notes.append(f"several labels count as one class of their own: {format_list(several, 3)}")
    if "split" not in chosen and all(
        x.split is None and "split" not in x.columns.roles for x in tables
    ):
        notes += _take_folders_splits(entries)
    if "label" not in chosen and not any("label" in x.columns.roles for x in tables):
        notes += _take_folders_labels(entries)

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
            entry.channel if entry.file else None,
        )
        for name, label, entry in zip(_assign_ids(entries), labels, entries, strict=True)
    ]
    listing = Listing(rows, notes + merged, tables=[table.path for table, _ in given])
    if not need_media:
        return listing
    if tree.unreadable and not is_stray:
        listing.notes.append(f"folders that cannot be listed: {format_list(tree.unreadable)}")
    with_media = [x for x in tables if any(entry.file for entry in x.entries)]
    if times := [*dict.fromkeys(name for x in with_media for name in x.columns.unused_times)]:
        listing.notes.append(
            f"times that cut no clip: {format_list(times)}; if they are the spans, give --column "
            "start=NAME with end=NAME or duration=NAME"
        )
    named = {row.file for row in rows}
    unlisted = [file for file in index.tree.media if file not in named]
    return replace(listing, unlisted=unlisted, unused_times=times)


def _parse(
    table: Table, split: str | None, chosen: Mapping[str, str], index: MediaIndex, need_media: bool
) -> ParsedTable:
    """With no column of files, others may make up their names, or it may be one recording's."""
    parsed = None
    with suppress(NotAClipTable):
        parsed = parse_table(table, split, chosen)
    if parsed and (parsed.columns.key or "file" in parsed.columns.roles):
        return parsed
    if index.tree.media and (need_media or not parsed) and "file" not in chosen:
        has_spans = parsed and "start" in parsed.columns.roles
        recording = own_recording(table, index) if has_spans else None
        if parsed and recording:
            for entry in parsed.entries:
                entry.id, entry.name = "", recording
            return parsed
        if not (parsed and _ids_name_files(parsed, index)) and (
            found := find_template(table, index)
        ):
            parsed = parse_table(table, split, {**chosen, "file": found})
            parsed.notes.append(f"the files are found as by --column file={shlex.quote(found)}")
    return parsed or parse_table(table, split, chosen)


def _ids_name_files(parsed: ParsedTable, index: MediaIndex, share: float = 0) -> bool:
    """Whether more than this `share` of them do."""
    ids = [entry.id for entry in parsed.entries if entry.id] if index.tree.media else []
    hits = sum(bool(index.ending_in(id)) for id in ids)
    return hits > share * len(ids) and len(set(ids)) == len(ids)


def _find_media(
    tables: Sequence[ParsedTable], index: MediaIndex, need_media: bool, is_stray: bool
) -> list[str]:
    notes = []
    if numbered := [table for table in tables if table.columns.key]:
        notes += match_corpus(numbered, index, need_media=need_media)
    for parsed in tables:
        if parsed.columns.key or "file" in parsed.columns.roles or not parsed.entries:
            continue
        is_unrelated = is_stray and "text" in parsed.columns.roles
        if parsed.entries[0].name:
            notes.append("each table's spans are those of the recording beside it")
        elif _ids_name_files(parsed, index, 0.5 if is_unrelated else 0):
            for entry in parsed.entries:
                entry.name = entry.id
            notes.append("the ids name the files")
        elif index.tree.media and need_media and not is_unrelated:
            raise MintoodError(
                f"{parsed.table.path} has no column that names media such as "
                f"{next(iter(index.tree.media))}. Choose among "
                f"{format_list(parsed.table.header, 12)} "
                "with --column file=NAME, or file='{NAME}_{OTHER}.mp4' for a name made of several, "
                "or give --column file= to read the text alone."
            )
        else:
            hint = "; --column file=NAME gives the rows their media"
            notes.append("text alone" + hint * bool(index.tree.media and need_media))
    named = [x for table in tables if not table.columns.key for x in table.entries if x.name]
    return notes + match_files(named, index, need_media=need_media)


def _check_table(parsed: ParsedTable, chosen: Mapping[str, str], need_media: bool) -> None:
    table, entries = parsed.table, parsed.entries
    if (
        table.embeds_media
        and need_media
        and chosen.get("file") != ""
        and not any(e.path for e in entries)
    ):
        raise MintoodError(
            f"{table.path} holds its media inside it. Write each clip to a file, as in an audio "
            "folder with a metadata.csv, or give --column file= to read the text alone."
        )
    if entries and all(e.transcript is None and not e.file for e in entries):
        raise MintoodError(
            f"{table.path} gives neither text nor media. Name the column with --column"
            " text=NAME or --column file=NAME, or the clips' folder with --media-root."
        )
    if need_media and "start" not in parsed.columns.roles:
        _refuse_shared_files(parsed, chosen)


def _refuse_shared_files(parsed: ParsedTable, chosen: Mapping[str, str]) -> None:
    """Rows that share a file and say different things are spans or channels of it."""
    columns = parsed.columns
    has_sides = "channel" not in {*columns.roles, *chosen} and "channel" in map(
        role_of, columns.others
    )
    has_times = "start" not in chosen and bool(columns.unused_times)
    if not (has_sides or has_times or (len(columns.others) > 1 and "start" not in chosen)):
        return
    first: dict[object, Entry] = {}
    for entry in parsed.entries:
        other = first.setdefault((entry.path, entry.channel), entry) if entry.path else entry
        is_relabelled = (has_sides or has_times) and other.label != entry.label
        if other.transcript != entry.transcript or is_relabelled:
            remedy = (
                "If they are its channels, write each as 0 or 1; if not, give --column channel=."
                if has_sides
                else f"If they are spans of it, choose among {format_list([*columns.others], 12)} "
                "with --column start=NAME --column end=NAME; if not, give --column start=."
            )
            raise MintoodError(
                f"{entry.where} gives {entry.file} other words or another label than line "
                f"{other.line}. {remedy}"
            )


def _take_folders_splits(entries: Sequence[Entry]) -> list[str]:
    """Where every file lies in a folder that is named for a split, as Hugging Face has them."""
    splits: dict[str, str | None] = {}
    for entry in entries:
        folder = (entry.file or "").rpartition("/")[0]
        if folder not in splits:
            splits[folder] = next(filter(None, map(split_named, folder.split("/"))), None)
            if splits[folder] is None:
                return []
    if len(set(splits.values())) < 2:
        return []
    for entry in entries:
        entry.split = splits[(entry.file or "").rpartition("/")[0]]
    return ["the splits are those of the files' folders"]


def _take_folders_labels(entries: Sequence[Entry]) -> list[str]:
    files = [entry.file or "" for entry in entries]
    if not has_label_folders(files):
        return []
    labels = folder_labels(files)
    for entry, file in zip(entries, files, strict=True):
        entry.label = labels[file.rpartition("/")[0]]
    return ["the labels are the files' folders; --column label= leaves the clips unlabelled"]


def _assign_ids(entries: Sequence[Entry]) -> list[str]:
    owners: dict[str, Entry] = {}
    repeats: dict[str, int] = {}
    for entry in entries:
        if entry.id:
            name = entry.id
        elif entry.file:
            name = span_id(entry.file, entry.start, entry.end, entry.channel)
        else:
            name = sentence_id(entry.transcript or "")
            count = repeats[name] = repeats.get(name, 0) + 1
            name = name if count == 1 else f"{name}-{count}"
        owner = owners.setdefault(name, entry)
        if owner is not entry:
            remedy = (
                "Make the ids differ or remove a row; --column id= ignores an id column."
                if entry.id
                else "Remove a row, or tell them apart with start and end, channel or id columns."
            )
            raise MintoodError(f"{entry.where} repeats the id {name} of {owner.where}. {remedy}")
    return list(owners)
