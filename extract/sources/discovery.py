"""Which of a folder's tables describe its clips."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from mintood.extract.sources.splits import SPLITS, split_mentioned, split_named
from mintood.extract.sources.walk import Tree
from mintood.runtime.errors import MintoodError, format_list
from mintood.runtime.tables import TABLE_SUFFIXES


def choose_tables(tree: Tree) -> dict[Path, str | None]:
    """The tables to read, in order, each with the split that its name or folder gives it."""
    near = [tree.root / name for name in _users_tables(tree) if name.count("/") <= 1]
    near = [path for path in near if path.suffix.lower() in TABLE_SUFFIXES] or near
    top = [path for path in near if path.parent == tree.root]
    if metadata := [path for path in top if is_metadata(path)]:
        return {_only(metadata, tree): None}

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
    tables: dict[Path, str | None] = {}
    for split in filter(by_split.__contains__, SPLITS):
        plain = [path for path in by_split[split] if split_named(path.stem) or is_metadata(path)]
        tables[_only(plain or by_split[split], tree)] = split
    if len(tables) > 1 or (tables and None not in at_top):
        return tables
    rest = top or [path for path in near if is_metadata(path) or len(near) == 1]
    return {_only(rest, tree): None} if rest else {}


def note_unread(tree: Tree, chosen: Collection[Path]) -> list[str]:
    unread = [name for name in _users_tables(tree) if tree.root / name not in chosen]
    return [f"tables not read: {format_list(unread)}"] if unread else []


def _users_tables(tree: Tree) -> list[str]:
    """Trained models and predictions may be saved inside the source."""
    ours = ("runs/", *(f"{folder}/" for folder in _run_folders(tree)))
    names = [name for name in tree.tables if not name.startswith(ours)]
    return [name for name in names if name.count("/") > 1 or not _is_predictions(tree.root / name)]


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


def _only(tables: list[Path], tree: Tree) -> Path:
    if len(tables) > 1:
        names = [path.relative_to(tree.root) for path in tables]
        raise MintoodError(
            f"{tree.root} holds several tables that could list the clips: {format_list(names)}. "
            "Give the one to read as SOURCE, or move the others away."
        )
    return tables[0]
