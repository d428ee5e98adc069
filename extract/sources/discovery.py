"""Which of a folder's tables describe its clips."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from mintood.extract.sources.folders import has_label_folders
from mintood.extract.sources.formats.headerless import has_header
from mintood.extract.sources.formats.reader import TableReader, has_tiers
from mintood.extract.sources.headings import NotAClipTable, is_media_name, roles_of
from mintood.extract.sources.matching import MediaIndex
from mintood.extract.sources.naming import find_template
from mintood.extract.sources.sidecars import Sidecars
from mintood.extract.sources.splits import SPLITS, split_mentioned, split_named
from mintood.extract.sources.walk import TABLE_SUFFIXES, UNREAD_TABLE_SUFFIXES, Tree, cut_suffix
from mintood.runtime import limits
from mintood.runtime.errors import MintoodError, format_list
from mintood.runtime.tables import Table
from mintood.runtime.text import read_text

Tables = dict[Path, str | None]
"""In order, each with the split that its name or folder gives it."""

_SHARD = re.compile(r"-\d+-of-\d+(-\w+)?$")
_PART = re.compile(r"^(part-\d.*|\d+)$")
_ABOUT_THE_FOLDER = re.compile(r"readme|licen[cs]e|copying|notes|requirements", re.IGNORECASE)
MAX_TEXT_FILES = 20
"""More than this many are clips' transcripts, and no lists."""


class Discovery:
    """`sidecars` are those of the source folder, and `media` is where its clips are."""

    def __init__(self, sidecars: Sidecars, media: Tree, read: TableReader) -> None:
        self.tree, self.sidecars, self.read = sidecars.tree, sidecars, read
        self.index = MediaIndex(media)

    def manifests(self) -> Iterator[tuple[Tables, bool]]:
        """The tables that may list all the clips, the likeliest first. Beside each is whether it
        is of a kind that is seldom anything else.
        """
        names = [name for name in self._users_tables if name.count("/") <= 1]
        names = names or [
            x for x in self._users_tables if is_metadata(Path(x)) or x.endswith(".parquet")
        ]
        near = self._without_sidecars([self.tree.root / name for name in names])

        def among(suffixes: Collection[str]) -> list[Path]:
            return [path for path in near if path.suffix.lower() in suffixes]

        finders = (
            lambda: self._without_lookups(among(TABLE_SUFFIXES)),
            lambda: among({".parquet"}),
            lambda: [path for path in among({".json"}) if self._lists_clips(path)],
            self._text_lists,
            lambda: among(UNREAD_TABLE_SUFFIXES),
        )
        for number, find in enumerate(finders):
            if tables := _choose(find(), self.tree):
                yield tables, number not in (2, 3)

    def span_files(self) -> Tables:
        """The files that each label spans of one recording, such as ELAN's."""
        root, labelled = self.tree.root, bool(self.read.chosen.get("label"))
        if eafs := [root / name for name in self._users_tables if name.lower().endswith(".eaf")]:
            return {path: _split_above(path, root) for path in eafs}
        by_suffix = defaultdict(list)
        for name in self.sidecars.paths:
            by_suffix[cut_suffix(name)[1]].append(name)
        is_alone = len(self.tree.media) == len(self.sidecars.paths) == 1
        for suffix in sorted(by_suffix, key=lambda suffix: suffix not in TABLE_SUFFIXES):
            owned = (Path(x) for x in by_suffix[suffix] if is_alone or self.sidecars.is_owned(x))
            if not (first := next(owned, None)):
                continue
            # What is wrong with a caption is said when it is read as one.
            is_table = suffix in TABLE_SUFFIXES and first.stat().st_size
            with suppress(NotAClipTable if is_table else MintoodError):
                roles = {"start"} if has_tiers(first) else roles_of(self.read(first).header)
                is_transcript = "text" in roles and "label" not in roles and not labelled
                has_spans = "start" in roles and (len(roles) == 1 or roles & {"end", "duration"})
                if has_spans and not is_transcript:
                    return {path: _split_above(path, root) for path in (first, *owned)}
        return {}

    def note_unread(self, read: Collection[Path], captions: Collection[str]) -> list[str]:
        """`captions` were read as such, and so stand for a transcriber's other outputs."""
        root, stems = self.tree.root, {cut_suffix(path)[0] for path in captions}
        names = {str(path) for path in read}
        unread = [
            name
            for name in self._users_tables
            if (path := f"{root}/{name}") not in names and cut_suffix(path)[0] not in stems
        ]
        return [f"tables not read: {format_list(unread)}"] if unread else []

    @cached_property
    def _users_tables(self) -> list[str]:
        """Trained models and predictions may be saved inside the source."""
        tree = self.tree
        ours = ("runs/", *(f"{folder}/" for folder in _run_folders(tree)))
        return [
            name
            for name in tree.tables
            if not name.startswith(ours)
            and (
                name.count("/") > 1 or self._is_owned(name) or not _is_predictions(tree.root / name)
            )
        ]

    def _is_owned(self, name: str) -> bool:
        return len(self.tree.tables) > MAX_TEXT_FILES and self.sidecars.is_owned(
            f"{self.tree.root}/{name}"
        )

    def _without_sidecars(self, paths: list[Path]) -> list[Path]:
        """A table that is named after a recording is about that one, unless it names files."""
        suspects = [path for path in paths if self.sidecars.is_owned(str(path))]
        if len(suspects) == 1 and suspects[0].stat().st_size:
            with suppress(NotAClipTable):
                if self._names_media(self.read(suspects[0])):
                    return paths
        return sorted({*paths} - {*suspects})

    def _without_lookups(self, paths: list[Path]) -> list[Path]:
        """Of a few tables that nothing else tells apart, those about speakers or classes go."""
        if any(name.lower().endswith(".eaf") for name in self._users_tables):
            return [path for path in paths if self._lists_clips(path)]
        if not 1 < len(paths) <= MAX_TEXT_FILES or any(
            split_mentioned(x.stem) or is_metadata(x) for x in paths
        ):
            return paths
        if sum(path.parent == self.tree.root for path in paths) < 2:
            return paths
        with suppress(MintoodError):
            tables = map(self.read, paths)
            return [
                x.path for x in tables if "text" in roles_of(x.header) or self._names_media(x)
            ] or paths
        return paths

    def _lists_clips(self, path: Path) -> bool:
        """JSON is as often settings, or a site's facts about a video."""
        try:
            table = self.read(path) if path.stat().st_size else None
        except MintoodError as error:
            if isinstance(error, NotAClipTable) or has_label_folders(self.tree.media):
                return False
            raise
        if table is None or self._names_media(table):
            return table is not None
        is_text_alone = not self.index.tree.media or self.read.chosen.get("file") == ""
        has_spans = {"start", "label"} <= (roles := roles_of(table.header))
        has_text = "text" in roles or bool(self.read.chosen.get("text"))
        return (is_text_alone and has_text) or (has_spans and len(self.index.tree.media) == 1)

    def _names_media(self, table: Table) -> bool:
        if self.read.chosen.get("file"):
            return len(table.rows) > 1 or "label" in roles_of(table.header)
        columns = range(len(table.header))
        if any(table.mostly(index, is_media_name) for index in columns):
            return len(table.rows) > 1 or bool(roles_of(table.header) & {"label", "text"})
        return len(table.rows) > 1 and bool(
            self.index.tree.media and find_template(table, self.index)
        )

    def _text_lists(self) -> list[Path]:
        """With no media, lists of sentences. With some, tables that were saved as `.txt`."""
        depth = str(self.tree.root).count("/") + 1
        top = [
            x for x in self.tree.captions if x.count("/") == depth and x.lower().endswith(".txt")
        ]
        paths = [Path(x) for x in sorted(top) if not self.sidecars.is_owned(x)]
        paths = [x for x in paths if x.stat().st_size and not _ABOUT_THE_FOLDER.match(x.name)]
        if len(paths) > MAX_TEXT_FILES:
            return []
        if not self.index.tree.media:
            return paths if len(paths) == 1 or all(split_mentioned(x.stem) for x in paths) else []
        found = []
        for path in paths:
            with suppress(MintoodError):
                table, text = self.read(path), read_text(path, limits.MAX_FILE_BYTES)[0]
                roles = roles_of(table.header)
                is_table = has_header(text, self.read.is_heading) and "start" in roles
                found += [path] * (is_table or ("file" in roles and len(table.header) > 1))
        return found


def _choose(near: Sequence[Path], tree: Tree) -> Tables:
    top = [path for path in near if path.parent == tree.root]
    if metadata := [path for path in top if is_metadata(path)]:
        return dict.fromkeys(_one_table(metadata, tree))

    # MELD's train table unpacks into a folder, while its dev and test tables lie at the top.
    at_top = {split_mentioned(path.stem) for path in top}
    by_split = defaultdict(list)
    for path in near:
        split = split_mentioned(path.stem)
        if path.parent != tree.root:
            split = split or split_named(path.parent.name)
            if split in at_top or at_top == {None}:
                continue
        if split:
            by_split[split].append(path)
    tables: Tables = {}
    for split in filter(by_split.__contains__, SPLITS):
        plain = [path for path in by_split[split] if split_named(path.stem) or is_metadata(path)]
        tables |= dict.fromkeys(_one_table(plain or by_split[split], tree), split)
    if len(tables) > 1 or (tables and None not in at_top):
        return tables
    rest = top or [path for path in near if is_metadata(path) or len(near) == 1]
    rest = rest or [path for path in near if _unnumbered(path) != path]
    return dict.fromkeys(_one_table(rest, tree))


def _split_above(path: Path, root: Path) -> str | None:
    return next(filter(None, map(split_named, path.relative_to(root).parts[:-1])), None)


def _run_folders(tree: Tree) -> list[str]:
    folders = {name.rpartition("/")[0] for name in tree.tables} - {""}
    marks = ("model.safetensors", "comparison.json")
    return [name for name in folders if any((tree.root / name / mark).exists() for mark in marks)]


def is_metadata(path: Path) -> bool:
    return path.stem.casefold() == "metadata"


def _is_predictions(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            heading = file.readline(4096)
    except OSError:
        return False
    return all(column in heading for column in (b"confidence", b"threshold", b"decision"))


def _unnumbered(path: Path) -> Path:
    """What the names of one table's shards share. Label Studio saves each task as `12.json`."""
    is_part = path.suffix.lower() in (".json", ".parquet") and _PART.match(path.stem)
    return path.with_stem("part" if is_part else _SHARD.sub("", path.stem) or "part")


def _one_table(tables: list[Path], tree: Tree) -> list[Path]:
    """One file, or the parts of one table: its numbered shards, or each folder's `metadata`."""
    shards = {*map(_unnumbered, tables)}
    folders = {path.parent for path in tables if is_metadata(path)}
    if len(shards) > 1 and len(folders) < len(tables):
        names = [path.relative_to(tree.root) for path in tables]
        raise MintoodError(
            f"{tree.root} holds several tables that could list the clips: {format_list(names)}. "
            "Give the one to read as SOURCE, or move the others away."
        )
    return tables
