"""Which dialogue a clip is in, and which clips were said just before it. No label is read."""

import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from mintood.store.columns import cells_for
from mintood.store.feature_set import FeatureSet

ABSENT = -1


class Context(NamedTuple):
    """The earlier utterances of some clips."""

    data: FeatureSet
    """Where they are."""
    earlier: np.ndarray
    """(clips, utterances): their rows, the latest first, or `ABSENT`."""
    speaker_changed: np.ndarray
    """Since the latest: 1, -1, or 0 where that is not known."""

    def digest(self) -> str:
        """Covers the earlier words of each clip that has any."""
        ids, transcripts = self.data.column("id"), [*self.data.column("transcript"), None]
        facts = [
            [ids[row], int(self.speaker_changed[row]), [transcripts[r] for r in self.earlier[row]]]
            for row in np.flatnonzero((self.earlier != ABSENT).any(1)).tolist()
        ]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


@dataclass(frozen=True)
class Dialogues:
    data: FeatureSet

    @cached_property
    def keys(self) -> list[str | None]:
        """Each clip's dialogue. MELD's splits each number theirs from 0, and are told apart."""
        keys = cells_for("dialogue", self.data.column("columns"))
        splits, splits_of = self.data.column("split"), defaultdict(set)
        for key, turn, split in zip(keys, self._turns, splits, strict=True):
            if key and turn:
                splits_of[key, turn].add(split)
        reused = {key for (key, _), found in splits_of.items() if len(found) > 1}
        return [f"{key} {x}" if key in reused else key for key, x in zip(keys, splits, strict=True)]

    def are_consecutive(self, rows: np.ndarray) -> bool:
        """Whether the turns of `rows` count up by one, so that a gap means a missing utterance."""
        wanted = set(rows.tolist())
        pairs = (pair for own in self._ordered for pair in pairwise(own) if pair[1] in wanted)
        steps = Counter(self._gap(*pair) for pair in pairs)
        return 2 * steps[1] > steps.total() - steps[0]

    def context(self, utterances: int, consecutive: bool) -> Context:
        """For every clip. Under `consecutive`, nothing is read from before a gap."""
        earlier = np.full((len(self.data), utterances), ABSENT)
        changed = np.zeros(len(self.data), np.int8)
        speakers = cells_for("speaker", self.data.column("columns")) if self._ordered else []
        for rows in self._ordered if utterances else ():
            for before, row in pairwise(rows):
                if not consecutive or self._gap(before, row) in (0, 1, None):
                    earlier[row] = before, *earlier[before, :-1]
                    if speakers[before] and speakers[row]:
                        changed[row] = 1 if speakers[before] != speakers[row] else -1
        return Context(self.data, earlier, changed)

    @cached_property
    def _turns(self) -> list[str | None]:
        return cells_for("turn", self.data.column("columns"))

    def _gap(self, before: int, row: int) -> int | None:
        first, second = self._turns[before] or "", self._turns[row] or ""
        return int(second) - int(first) if _is_count(first) and _is_count(second) else None

    def _members(self) -> Iterable[list[int]]:
        """Each dialogue's rows, in the table's order.

        Going back to a turn starts another dialogue of that name, such as another source's.
        """
        members: dict[str, list[list[int]]] = defaultdict(lambda: [[]])
        seen: dict[str, set[str]] = defaultdict(set)
        for row, (key, turn) in enumerate(zip(self.keys, self._turns, strict=True)):
            if not key:
                continue
            if turn in seen[key] and turn != self._turns[members[key][-1][-1]]:
                members[key].append([])
                seen[key].clear()
            members[key][-1].append(row)
            seen[key].update([turn] if turn else [])
        return chain.from_iterable(members.values())

    @cached_property
    def _ordered(self) -> list[list[int]]:
        """The rows of each dialogue whose order is known: by turn, by time, or from standing
        together in the table.
        """
        starts, contents = self.data.column("start"), self.data.column("content")
        ordered = []
        for rows in self._members():
            if numbered := [row for row in rows if self._turns[row]]:
                places = {r: (_natural(self._turns[r] or ""), starts[r] or 0) for r in numbered}
                ordered.append(sorted(numbered, key=places.__getitem__))
            elif any(starts[row] for row in rows) and len({contents[row] for row in rows}) == 1:
                ordered.append(sorted(rows, key=lambda row: starts[row] or 0))
            elif rows[-1] - rows[0] < len(rows):
                ordered.append(rows)
        return ordered


def _is_count(turn: str) -> bool:
    return turn.isdecimal() and len(turn) < 20


def _natural(turn: str) -> list[str]:
    """Sorts `t2` before `t10`."""
    pieces = re.split(r"(\d+)", turn)
    return [piece.zfill(20) if piece.isdecimal() else piece for piece in pieces]
