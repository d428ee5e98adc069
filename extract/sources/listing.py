"""Tell what kind of source this is, and list it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from mintood.extract.sources.captions import cut_at_subtitles
from mintood.extract.sources.columns import NotAClipTable, check_roles
from mintood.extract.sources.discovery import choose_tables, is_metadata, note_unread
from mintood.extract.sources.folders import list_file, list_folders
from mintood.extract.sources.rows import Listing
from mintood.extract.sources.splits import split_mentioned
from mintood.extract.sources.tabular import list_tables
from mintood.extract.sources.walk import MEDIA_SUFFIXES, portable, walk
from mintood.runtime.errors import MintoodError, format_list
from mintood.runtime.limits import check_classes
from mintood.runtime.tables import TABLE_SUFFIXES, UNREAD_TABLE_SUFFIXES


def list_source(
    source: Path,
    *,
    columns: Mapping[str, str] = {},
    media_root: Path | None = None,
    need_media: bool = True,
    subtitles: bool = False,
) -> Listing:
    """List the clips of a folder, a table or one media file.

    `columns` maps a role to its heading, or to "" for no such column. A table's files are looked
    for under `media_root`, or else beside it. Without `need_media`, media that is missing or
    ambiguous is no error. With `subtitles`, each cue of a recording's subtitles is a clip.
    """
    chosen = check_roles(columns)
    try:
        listing = _list(source.absolute(), chosen, media_root and media_root.absolute(), need_media)
        rows = cut_at_subtitles(listing.rows) if subtitles else listing.rows
    except OSError as error:
        raise MintoodError(
            f"{error.filename} cannot be read: {error.strerror}. Check its permissions."
        ) from error
    if subtitles and (twice := [i for i, n in Counter(row.id for row in rows).items() if n > 1]):
        raise MintoodError(
            f"{source}: rows overlap, and share the cues {format_list(twice)}. List each recording "
            "once."
        )
    check_classes(source, len({row.label for row in rows} - {None}))
    return replace(listing, rows=rows, notes=list(dict.fromkeys(map(portable, listing.notes))))


def _list(
    source: Path, chosen: Mapping[str, str], media_root: Path | None, need_media: bool
) -> Listing:
    if not source.exists():
        raise MintoodError(f"{source} does not exist. Give a folder, a table or a media file.")
    if media_root and need_media and not media_root.is_dir():
        raise MintoodError(f"--media-root {media_root} is not a folder. Check that it is mounted.")

    suffix = source.suffix.lower()
    if source.is_dir():
        tree = walk(source)
        if tables := choose_tables(tree):
            media = walk(media_root) if media_root else tree
            try:
                listing = list_tables(tables, chosen, media, need_media=need_media)
                return replace(listing, notes=listing.notes + note_unread(tree, tables))
            except NotAClipTable:
                is_unrelated = all(
                    split is None and not is_metadata(path) for path, split in tables.items()
                )
                if not (is_unrelated and tree.media):
                    raise
        listing = list_folders(tree)
    elif suffix in MEDIA_SUFFIXES:
        listing = list_file(source)
    elif suffix in TABLE_SUFFIXES | UNREAD_TABLE_SUFFIXES | {".txt"}:
        tables = {source: split_mentioned(source.stem)}
        beside = walk(media_root) if media_root else source.parent
        return list_tables(tables, chosen, beside, need_media=need_media)
    else:
        raise MintoodError(
            f"{source} is not named like video, audio or a table (.csv, .tsv, .jsonl, .xlsx)."
            " Unpack it if it is an archive, or give it the suffix of its format."
        )
    if media_root or any(chosen.values()):
        raise MintoodError(
            f"{source} has no table for --column or --media-root to apply to. Leave the option"
            " out, or give the table as SOURCE."
        )
    return listing
