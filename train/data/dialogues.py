"""Which dialogue a clip is in, and which clips were said just before it. No label is read."""

import hashlib
import json
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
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
        """Each clip's dialogue. Two that share a name, as in MELD's splits, get a key each."""
        keys: list[str | None] = [None] * len(self.data)
        for key, rows in self._members.items():
            for row in rows:
                keys[row] = key
        return keys

    @cached_property
    def are_consecutive(self) -> bool:
        """Whether turns count up by one, so that a gap means an utterance that is not there."""
        pairs = (pair for rows in self._ordered for pair in pairwise(rows))
        steps = Counter(self._gap(*pair) for pair in pairs)
        return 2 * steps[1] > steps.total()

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

    @cached_property
    def _members(self) -> dict[str, list[int]]:
        """Each dialogue's rows, in the table's order."""
        named, members = defaultdict(list), defaultdict(list)
        for row, name in enumerate(cells_for("dialogue", self.data.column("columns"))):
            if name:
                named[name].append(row)
        splits, starts = self.data.column("split"), self.data.column("start")
        for name, rows in named.items():
            turns = {row: (self._turns[row], starts[row]) for row in rows if self._turns[row]}
            by_split = len({(turns[r], splits[r]) for r in turns}) > len({*turns.values()})
            # A turn that comes again is in another dialogue, such as another source's.
            times: Counter[object] = Counter()
            latest: dict[str | None, int] = defaultdict(lambda: 1)
            for row in rows:
                split = splits[row] if by_split else None
                if row in turns:
                    times[split, turns[row]] = max(times[split, turns[row]] + 1, latest[split])
                    latest[split] = times[split, turns[row]]
                members[f"{name} {split} {latest[split]}"].append(row)
        return members

    @cached_property
    def _ordered(self) -> list[list[int]]:
        """The rows of each dialogue whose order is known: by turn, by time, or from standing
        together in the table.
        """
        starts, contents = self.data.column("start"), self.data.column("content")
        ordered = []
        for rows in self._members.values():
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
