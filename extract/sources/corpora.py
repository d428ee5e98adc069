"""The tables of MIntRec, MIntRec2.0, MELD and MELD-DA, which name clips by number."""

from collections.abc import Sequence

from mintood.extract.sources.entries import Entry, ParsedTable
from mintood.extract.sources.headings import heading_key
from mintood.extract.sources.matching import MediaIndex
from mintood.extract.sources.splits import split_mentioned, split_named, split_of_folder
from mintood.runtime.errors import MintoodError

_MELD_FOLDERS = {"train_splits", "dev_splits_complete", "output_repeated_splits_test"}


def match_corpus(
    tables: Sequence[ParsedTable], index: MediaIndex, *, need_media: bool
) -> list[str]:
    """Set each entry's id, file and path, and return notes."""
    entries = [entry for table in tables for entry in table.entries]
    for entry in entries:
        if not all(entry.key):
            raise MintoodError(
                f"{entry.where}: a cell that names the clip is empty. Fill it in or remove the row."
            )
    by_split = _numbers_restart(tables, entries)
    for entry in entries:
        prefix = f"{entry.split}_" if by_split and entry.split else ""
        entry.id = entry.id or prefix + "_".join(entry.key)
    if not index.tree.media:
        return ["no media was found, so this is text alone; --media-root says where the clips are"]

    train_only = not by_split and _holds_melds_clips(index)
    owners: dict[str, Entry] = {}
    for entry in entries:
        names = _names(entry.key)
        entry.name = entry.file = f"{names[0]}.mp4"
        files = next(filter(None, map(index.ending_in, names)), [])
        if len(entry.key) == 2 and (split := "train" if train_only else by_split and entry.split):
            files = _in_split(files, split, index)
        if len(files) > 1 and need_media:
            raise entry.ambiguous_file(files)
        if len(files) == 1:
            entry.file, entry.path = files[0], index.tree.media[files[0]]
            owner = owners.setdefault(entry.file, entry)
            if owner.split != entry.split and by_split and need_media:
                raise MintoodError(
                    f"{entry.where} and {owner.where} both name {entry.file}, but MELD numbers each"
                    " split's clips anew. Keep them in folders named train, dev and test."
                )

    notes = ["the rows name their clips by number"]
    if train_only:
        notes.append("rows of every split name MELD's train clips, as MELD-DA's do")
    if any("final_videos_test" in file for file in index.tree.media):
        notes.append("MELD's second cuts of some test clips, final_videos_test*, are not used")
    return notes


def _numbers_restart(tables: Sequence[ParsedTable], entries: Sequence[Entry]) -> bool:
    """Whether these are MELD's own tables, in which each split counts its dialogues from 0."""
    if any(len(table.columns.key) != 2 for table in tables):
        return False
    headings = {heading_key(heading) for parsed in tables for heading in parsed.table.header}
    if "sentiment" in headings and not headings & {"label", "dialogueact", "dialogact", "da"}:
        return True
    return len({(e.key, e.split) for e in entries}) > len({e.key for e in entries})


def _names(key: tuple[str, ...]) -> list[str]:
    """What a clip may be called, the publisher's name first."""
    dialogue, joined = f"dia{key[-2]}_utt{key[-1]}", "_".join(key)
    if len(key) == 2:
        return [dialogue, joined, f"MELD_{joined}", f"MIntRec2.0_{joined}"]
    # Season V2 marks a row taken from MIntRec2.0, by dialogue and utterance.
    return ["/".join(key), joined, f"MIntRec_{joined}", *[dialogue] * (key[0] == "V2")]


def _holds_melds_clips(index: MediaIndex) -> bool:
    """Whether the media is MELD's, by its folders or by names that repeat across splits."""
    folders = {index.tree.root.name}
    split_of: dict[str, str] = {}
    for file in index.tree.media:
        *above, name = file.split("/")
        folders.update(above)
        split = split_of_folder(file)
        if split and name.startswith("dia") and split_of.setdefault(name, split) != split:
            return True
    return bool(folders & _MELD_FOLDERS)


def _in_split(files: list[str], split: str, index: MediaIndex) -> list[str]:
    """The files in the split's folder or, when it has none, in no split's folder."""
    if split in index.folder_splits:
        return [file for file in files if split_of_folder(file) == split]
    root = index.tree.root.name
    if (split_mentioned(root) if root in _MELD_FOLDERS else split_named(root)) not in (split, None):
        return []
    return [file for file in files if split_of_folder(file) is None]
