"""IEMOCAP as it is released: each dialogue's turns, in `SessionN/dialog/`."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from mintood.extract.sources.headings import role_of, roles_of
from mintood.extract.sources.walk import Tree, cut_suffix
from mintood.runtime.tables import Table
from mintood.runtime.text import read_text

_TURN = r"Ses\d\d[FM]_\w{1,30}_[FM]\d{3}"
_RATED = re.compile(rf"^\[(\d+\.\d+) - (\d+\.\d+)\]\s+({_TURN})\s+(\w+)", re.MULTILINE)
_SPOKEN = re.compile(rf"^({_TURN}) \[[^\]\n]*\]:(.*)", re.MULTILINE)
_NO_AGREEMENT = "xxx"
_HEADER = ["id", "file", "start", "end", "dialogue", "turn", "speaker", "session", "text", "label"]


def read_iemocap(tree: Tree) -> tuple[Table, Tree] | None:
    """Its turns, and the tree without other forms of their recordings. None for any other tree.

    A turn is a span of its dialogue's video; with no video, its own WAV or a span of the
    dialogue's.
    """
    ratings = sorted(
        p for p in tree.captions if posixpath.dirname(p).endswith("/dialog/EmoEvaluation")
    )
    if not ratings:
        return None
    media: dict[str, list[str]] = {}
    for name in sorted(tree.media, key=lambda name: cut_suffix(name)[1] == ".wav"):
        media.setdefault(posixpath.basename(cut_suffix(name)[0]), []).append(name)
    rows, forms = [], set()
    for path in map(Path, ratings):
        words = path.parents[1] / "transcriptions" / path.name
        spoken = dict(_SPOKEN.findall(read_text(words)[0])) if words.exists() else {}
        rated = sorted(_RATED.findall(read_text(path)[0]), key=lambda turn: float(turn[0]))
        whole = media.get(path.stem, [])
        has_video = bool(whole) and cut_suffix(whole[0])[1] != ".wav"
        for number, (start, end, id, emotion) in enumerate(rated):
            own = media.get(id, [])
            forms.update(own + whole)
            place = (
                [own[0], "", ""] if own and not has_video else [*(whole or [""])[:1], start, end]
            )
            who = [path.stem, str(number), f"{id[:5]}_{id[-4]}", id[3:5].lstrip("0")]
            label = "" if emotion == _NO_AGREEMENT else emotion
            rows.append([id, *place, *who, spoken.get(id, "").strip(), label])
    unused = forms - {cells[1] for cells in rows}
    tree = replace(
        tree, media={k: v for k, v in tree.media.items() if k not in unused}, captions=[], others={}
    )
    note = f"IEMOCAP's turns, labelled by emotion; those rated {_NO_AGREEMENT} have no label"
    return Table(tree.root / "IEMOCAP", _HEADER, [*enumerate(rows, 1)], [note]), tree


def with_turns(table: Table, turns: Table, chosen: Mapping[str, str]) -> Table:
    """A table that names IEMOCAP's turns, such as IEMOCAP-DA's, with their media and dialogues."""
    by_id = {cells[0]: cells for _, cells in turns.rows}
    naming = [i for i in range(len(table.header)) if table.mostly(i, by_id.__contains__)]
    if not naming or "file" in chosen or roles_of(table.header) & {"file", "start"}:
        return table
    found = [by_id.get(id := cells[naming[0]], [id, id, *[""] * 8]) for _, cells in table.rows]
    taken = {role_of(heading) or heading.casefold() for heading in table.header}
    wanted = [(i, name) for i, name in enumerate(_HEADER[:-1]) if name not in taken]
    return table.with_columns({name: [cells[i] for cells in found] for i, name in wanted})
