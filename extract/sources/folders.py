"""Sources with no table: `[split/]label/clip.mp4`, a flat folder, or one file."""

from collections.abc import Iterable
from pathlib import Path

from mintood.extract.sources.captions import Captions
from mintood.extract.sources.rows import Listing, Row
from mintood.extract.sources.splits import split_named
from mintood.extract.sources.walk import Tree, portable
from mintood.runtime.errors import MintoodError, format_list
from mintood.runtime.labels import merge_spellings

_CONTAINERS = {"audio", "clip", "data", "file", "media", "raw_data", "recording", "video", "wav"}


def list_file(path: Path, captions: Captions) -> Listing:
    """`captions` are those of its folder."""
    return Listing([_row(portable(path.name), str(path), captions)], ["one media file"])


def _row(
    name: str, path: str, captions: Captions, label: str | None = None, split: str | None = None
) -> Row:
    words, columns = captions.transcript(path)
    return Row(name, name, path, transcript=words, label=label, split=split, columns=columns)


def list_folders(tree: Tree, captions: Captions) -> Listing:
    if tree.unreadable:
        raise MintoodError(
            f"{tree.root}: cannot list {format_list(tree.unreadable)}. Make it readable or move it "
            "away."
        )
    if not tree.media:
        raise MintoodError(
            f"{tree.root} holds no video, audio or table. Check the path, and that it is mounted."
        )
    folders = [name.rpartition("/")[0] for name in tree.media]
    splits, below = _take_splits(set(folders))
    labels, notes = _take_labels(below)
    spellings, merged = merge_spellings([labels[folder] for folder in folders])
    rows = [
        _row(name, path, captions, label, splits[dir])
        for (name, path), dir, label in zip(tree.media.items(), folders, spellings, strict=True)
    ]
    layout = "split/" * any(splits.values()) + "label/" * any(labels.values())
    notes.insert(0, f"no table: read as {layout}clip" if layout else "no table: unlabelled clips")
    return Listing(rows, notes + merged)


def folder_labels(files: Iterable[str]) -> dict[str, str]:
    """The label of each folder that has some of `files`. It is empty for one that has none."""
    return _take_labels(_take_splits({name.rpartition("/")[0] for name in files})[1])[0]


def has_label_folders(files: Iterable[str]) -> bool:
    labels = set(folder_labels(files).values())
    return len(labels) > 1 and "" not in labels


def _take_splits(folders: Iterable[str]) -> tuple[dict[str, str | None], dict[str, list[str]]]:
    """Each folder's split, and the other segments of its name."""
    segments = {folder: folder.split("/") if folder else [] for folder in folders}
    # `train` beside `hotel` and `taxi`, with clips directly inside, is a label.
    label_depths = {len(p) - 1 for p in segments.values() if p and not split_named(p[-1])}
    splits: dict[str, str | None] = dict.fromkeys(segments)
    for folder, names in segments.items():
        for depth, name in enumerate(names):
            if split_named(name) and (depth < len(names) - 1 or depth not in label_depths):
                splits[folder] = split_named(names.pop(depth))
                break
    return splits, segments


def _take_labels(segments: dict[str, list[str]]) -> tuple[dict[str, str], list[str]]:
    """Each folder's label: the first segment that is more than a wrapper around all the others."""
    nested = [names for names in segments.values() if names]
    depth = 0
    while nested and all(len(n) > depth + 1 and n[depth] == nested[0][depth] for n in nested):
        depth += 1
    labels = {folder: names[depth] if names else "" for folder, names in segments.items()}
    distinct = {label.casefold().removesuffix("s") for label in labels.values() if label}
    if len(distinct) == 1 and distinct <= _CONTAINERS:
        return dict.fromkeys(labels, ""), []
    deep = min((folder for folder in segments if len(segments[folder]) > depth + 1), default=None)
    return labels, [f"the outer folder is the label: {labels[deep]} for {deep}"] if deep else []
