"""Find the files that a table's cells name, however loosely, and never by a guess."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from mintood.extract.sources.entries import Entry
from mintood.extract.sources.rows import AUDIO_SUFFIXES
from mintood.extract.sources.splits import split_of_folder
from mintood.extract.sources.walk import MEDIA_SUFFIXES, Tree, cut_suffix, portable

_URL = re.compile(r"(?:/data/local-files/\?d=|\w+://[^?]*\?d=|\w+://[^/]*)([^?]*)")
_UPLOAD_PREFIX = re.compile(r"[0-9a-f]{8}(?:(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})?[-_]")
"""What a labelling tool puts before the name of a file that it is given."""


class MediaIndex:
    """A folder's media by the ends of their names, in any case, with or without the suffix."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree

    @cached_property
    def _by_ending(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for file in self.tree.media:
            stem = cut_suffix(file)[0].casefold()
            for ending in _endings(stem):
                index[ending].append(file)
            if cut_suffix(file)[1] not in MEDIA_SUFFIXES and stem != file.casefold():
                for ending in _endings(file.casefold()):
                    index[ending].append(file)
        return index

    @cached_property
    def _by_upload_name(self) -> dict[tuple[str, bool], list[str]]:
        index = defaultdict(list)
        for file in self.tree.media:
            index[_upload_name(file)].append(file)
        return index

    def uploaded_as(self, name: str) -> list[str]:
        """The files that have this name but for an upload's prefix, on either side."""
        plain, is_prefixed = _upload_name(name)
        return self._by_upload_name.get((plain, not is_prefixed), [])

    @cached_property
    def folder_splits(self) -> set[str | None]:
        folders = {file[: file.rfind("/") + 1] for file in self.tree.media}
        return set(map(split_of_folder, folders))

    def ending_in(self, name: str) -> list[str]:
        files = self._by_ending.get(stem_of(name), [])
        suffix = cut_suffix(name)[1]
        if suffix in MEDIA_SUFFIXES:
            return [file for file in files if cut_suffix(file)[1] == suffix]
        return files

    def named(self, name: str) -> list[str]:
        return [file for file in self.ending_in(name) if file.count("/") == name.count("/")]


def match_files(entries: Sequence[Entry], index: MediaIndex, *, need_media: bool) -> list[str]:
    """Set the file and path of each entry that has a name, and return notes."""
    tree = index.tree
    folders = {table: _folder_under(table, tree.root) for table in {e.table for e in entries}}
    roots = f"{tree.root}/", f"{tree.root.resolve()}/"
    lost = []
    for entry in entries:
        if not entry.name:
            continue
        name = entry.name if entry.name in tree.media else _tidy(entry.name, roots)
        beside = folders[entry.table] + name
        entry.file = beside if beside in tree.media else name
        entry.path = tree.media.get(entry.file)
        if entry.path is None and not _find_unwalked(entry, beside, tree):
            lost.append(entry)
    if not lost or not tree.media:
        return []

    candidates = [_resembling(entry.file or "", index) for entry in lost]
    if not any(candidates) and not any(entry.path for entry in entries):
        # With some rows found, `cats/1.mp4` is missing and `dogs/1.mp4` is another clip.
        candidates = [index.ending_in(posixpath.basename(entry.file or "")) for entry in lost]
    found = []
    for entry, files in zip(lost, candidates, strict=True):
        files = files or index.uploaded_as(entry.file or "")
        if entry.split and entry.split in index.folder_splits:
            files = [file for file in files if split_of_folder(file) in (entry.split, None)]
        videos = [file for file in files if cut_suffix(file)[1] not in AUDIO_SUFFIXES]
        if len(videos) == 1 and len({cut_suffix(file)[1] for file in files}) == len(files):
            files = videos  # the others are its sound
        if len(files) == 1:
            found.append((entry, files[0]))
        elif files and need_media:
            raise entry.ambiguous_file(files)

    claims = defaultdict(set)
    for entry, file in [*((e, e.file or "") for e in entries if e.path), *found]:
        claims[file].add(stem_of(entry.file or ""))
    found = [(entry, file) for entry, file in found if len(claims[file]) == 1]
    for entry, file in found:
        entry.file, entry.path = file, tree.media[file]
    if not found:
        return []
    example, file = found[0]
    return [f"{len(found):,} files found under other names, such as {example.name} as {file}"]


def _folder_under(table: Path, root: Path) -> str:
    inside = table.parent != root and table.is_relative_to(root)
    return portable(f"{table.parent.relative_to(root)}/") if inside else ""


def _tidy(name: str, roots: tuple[str, ...]) -> str:
    if url := _URL.match(name):
        name = unquote(url[1])
        name = name if url[0].startswith("file:") else name.lstrip("/")
    name = posixpath.normpath(name.replace("\\", "/"))
    for root in roots:
        name = name.removeprefix(root)
    return portable(name)


def _find_unwalked(entry: Entry, name: str, tree: Tree) -> bool:
    """Look for a file that the walk leaves out: outside the root, hidden or of an odd suffix."""
    suffix = cut_suffix(name)[1]
    if suffix in MEDIA_SUFFIXES and not name.startswith(("/", ".")) and "/." not in name:
        return False
    path = posixpath.join(tree.root, name)
    if posixpath.isfile(path):
        entry.file, entry.path = posixpath.normpath(name), path
    return entry.path is not None


def _resembling(name: str, index: MediaIndex) -> list[str]:
    """The files of that name; else those further down; else those that it names from higher up."""
    files = index.named(name) or index.ending_in(name)
    return files or next(filter(None, map(index.named, _endings(name))), [])


def _upload_name(name: str) -> tuple[str, bool]:
    """A file's own name as an upload keeps it, and whether it had a prefix."""
    name = portable(unquote(posixpath.basename(name))).casefold()
    prefix = _UPLOAD_PREFIX.match(name)
    return re.sub(r"[^-\w.]", "", name[prefix.end() if prefix else 0 :].replace(" ", "_")), bool(
        prefix
    )


def stem_of(name: str) -> str:
    stem, suffix = cut_suffix(name)
    return (stem if suffix in MEDIA_SUFFIXES else name).casefold()


def _endings(name: str) -> Iterator[str]:
    while name:
        yield name
        name = name.partition("/")[2]
