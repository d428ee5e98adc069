"""Tell what kind of source this is, and list it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from mintood.extract.media.containers import is_media
from mintood.extract.sources.captions import Captions, cut_at_subtitles
from mintood.extract.sources.columns import check_roles
from mintood.extract.sources.discovery import Discovery, Tables, is_metadata
from mintood.extract.sources.folders import has_label_folders, list_file, list_folders
from mintood.extract.sources.formats.reader import TableReader
from mintood.extract.sources.headings import (
    CORPUS_KEYS,
    NotAClipTable,
    heading_key,
    is_media_name,
    roles_of,
)
from mintood.extract.sources.iemocap import read_iemocap, with_turns
from mintood.extract.sources.odd_media import with_odd_media
from mintood.extract.sources.rows import Listing
from mintood.extract.sources.splits import split_mentioned
from mintood.extract.sources.tabular import list_tables
from mintood.extract.sources.walk import (
    ALL_TABLE_SUFFIXES,
    CAPTION_SUFFIXES,
    MEDIA_SUFFIXES,
    Tree,
    portable,
    walk,
)
from mintood.runtime.errors import MintoodError, format_list
from mintood.runtime.limits import check_classes
from mintood.runtime.tables import Table

STRAY_DEPTH = 2
"""How many folders down media is looked for, beside a table that seems to be text alone."""


def list_source(
    source: Path,
    *,
    columns: Mapping[str, str] = {},
    media_root: Path | None = None,
    need_media: bool = True,
    subtitles: bool = False,
    language: str | None = None,
) -> Listing:
    """List the clips of a folder, a table or one media file.

    `columns` maps a role to its heading, or to "" for no such column. A table's files are looked
    for under `media_root`, or else beside it. Without `need_media`, media that is missing or
    ambiguous is no error. With `subtitles`, each cue of a recording's subtitles is a clip, and
    `language` chooses among several.
    """
    lister = _Lister(
        check_roles(columns), media_root and media_root.absolute(), need_media, language
    )
    try:
        listing, captions = lister.list(source.absolute())
        rows, notes = cut_at_subtitles(listing.rows, captions) if subtitles else (listing.rows, [])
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
    notes = [*listing.notes, *notes, *captions.notes(subtitles)]
    if source.is_dir():
        notes += lister.note_unread(listing, captions)
    return replace(listing, rows=rows, notes=list(dict.fromkeys(map(portable, notes))))


class _Lister:
    def __init__(
        self,
        chosen: Mapping[str, str],
        media_root: Path | None,
        need_media: bool,
        language: str | None,
    ) -> None:
        self.chosen, self.media_root = chosen, media_root
        self.need_media, self.language = need_media, language
        self.read = TableReader(chosen)

    def list(self, source: Path) -> tuple[Listing, Captions]:
        """Also returns the captions of the tree in which the clips lie."""
        root, suffix = self.media_root, source.suffix.lower()
        if not source.exists():
            raise MintoodError(f"{source} does not exist. Give a folder, a table or a media file.")
        if root and self.need_media and not root.is_dir():
            raise MintoodError(f"--media-root {root} is not a folder. Check that it is mounted.")
        if source.is_dir():
            return self._list_folder(source)
        if suffix in ALL_TABLE_SUFFIXES or suffix in CAPTION_SUFFIXES:
            is_stray = not root and not _names_media(self.read(source), self.chosen)
            if not is_stray:
                tree = self._walk(root or source.parent)
            else:
                tree = walk(source.parent, STRAY_DEPTH) if self.need_media else Tree(source.parent)
            return self._list_tables({source: split_mentioned(source.stem)}, tree, is_stray)
        if suffix not in MEDIA_SUFFIXES and not (source.is_file() and is_media(str(source))):
            raise MintoodError(
                f"{source} is neither video, audio nor a table (such as .csv, .json or .xlsx). "
                "Unpack it if it is an archive, or give it the suffix of its format."
            )
        self._refuse_table_options(source)
        captions = Captions(walk(source.parent, depth=0), self.language)
        return list_file(source, captions), captions

    def note_unread(self, listing: Listing, captions: Captions) -> Sequence[str]:
        """What a folder holds besides."""
        notes = [*self._discovery.note_unread(listing.tables, captions.used)]
        tree = captions.sidecars.tree
        read = {*captions.used, *map(str, listing.tables)}
        read.update(row.path or "" for row in listing.rows if tree.others)
        unread = (path for path in tree.captions if tree.media and path not in read)
        stray = [path for path in unread if not captions.sidecars.is_owned(path)]
        others = sorted(name for name, path in tree.others.items() if path not in read)
        for kind, names in (
            (
                "text files that match no recording",
                [x.removeprefix(f"{tree.root}/") for x in sorted(stray)],
            ),
            ("files that are no media", [x for x in others if not x.endswith((".h5", ".md"))]),
        ):
            if names and self.need_media:
                notes.append(f"{kind} ({len(names):,}): {format_list(names, 3)}")
        return notes

    def _walk(self, root: Path) -> Tree:
        return with_odd_media(walk(root))

    def _list_folder(self, source: Path) -> tuple[Listing, Captions]:
        tree = self._walk(source)
        media = self._walk(self.media_root) if self.media_root else tree
        captions = Captions(tree, self.language)
        self._discovery = Discovery(captions.sidecars, media, self.read)
        for tables, is_sure in self._discovery.manifests():
            try:
                if listed := self._list_unless_stray(tables, media, is_sure, {"label", "text"}):
                    return listed
            except NotAClipTable:
                is_unrelated = all(
                    split is None and not is_metadata(path) for path, split in tables.items()
                )
                if not (is_unrelated and tree.media):
                    raise
        if found := read_iemocap(tree):
            captions = Captions(found[1])
            listing = list_tables(
                [(found[0], None)], self.chosen, captions, need_media=self.need_media
            )
            return replace(listing, tables=[]), captions
        tables = self._discovery.span_files()
        if tables and (listed := self._list_unless_stray(tables, media, False, {"label"})):
            return listed
        listing = list_folders(tree, captions)
        self._refuse_table_options(source)
        return listing, captions

    def _list_unless_stray(
        self, paths: Tables, media: Tree, is_sure: bool, roles: set[str]
    ) -> tuple[Listing, Captions] | None:
        """Files that may be mere facts about the clips take the place of label folders only if they
        have one of these `roles`, for most of the media.
        """
        if is_sure or any(self.chosen.values()) or not has_label_folders(media.media):
            return self._list_tables(paths, media)
        if not roles & roles_of(self.read.read_all(paths)[0].header):
            return None
        listing, captions = self._list_tables(paths, media)
        reached = {row.file for row in listing.rows}
        return (listing, captions) if 2 * len(reached) > len(media.media) else None

    def _list_tables(
        self, paths: Tables, media: Tree, is_stray: bool = False
    ) -> tuple[Listing, Captions]:
        tables = self.read.read_all(paths)
        if found := read_iemocap(media):
            joined = [with_turns(table, found[0], self.chosen) for table in tables]
            tables, media = (joined, found[1]) if joined != tables else (tables, media)
        captions, given = (
            Captions(media, self.language),
            [*zip(tables, paths.values(), strict=True)],
        )
        need_media = self.need_media
        return list_tables(
            given, self.chosen, captions, need_media=need_media, is_stray=is_stray
        ), captions

    def _refuse_table_options(self, source: Path) -> None:
        if self.media_root or any(self.chosen.values()):
            raise MintoodError(
                f"{source} has no table for --column or --media-root to apply to. Leave the option"
                " out, or give the table as SOURCE."
            )


def _names_media(table: Table, chosen: Mapping[str, str]) -> bool:
    """If not, its folder is not walked in full: a table of text may lie anywhere."""
    if "file" in chosen:
        return bool(chosen["file"])
    roles, keys = roles_of(table.header), {*map(heading_key, table.header)}
    return (
        "file" in roles
        or not ("text" in roles or chosen.get("text"))
        or any(keys >= {*names} for names in CORPUS_KEYS)
        or any(table.mostly(index, is_media_name) for index in range(len(table.header)))
    )
