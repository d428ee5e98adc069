"""The clips that the frozen classifiers learnt from, for predictions to point to."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from mintood.runtime.labels import normalize_sentence
from mintood.store.feature_set import FeatureSet

MAX_CHARACTERS = 300


class Neighbour(NamedTuple):
    """A training clip that is like a predicted one."""

    id: str
    label: str
    transcript: str
    similarity: float
    """Their mean cosine over the views, each weighted by its share in the intent."""


@dataclass(frozen=True)
class Examples:
    clips: Sequence[Sequence[str]]
    """Each one's id, label and transcript."""
    members: Mapping[str, np.ndarray]
    """For each view, the positions of the clips that have it."""

    @classmethod
    def of(
        cls,
        data: FeatureSet,
        rows: np.ndarray,
        labels: Sequence[str],
        members: Mapping[str, np.ndarray],
    ) -> Self:
        ids, texts = data.column("id"), data.column("transcript")
        pairs = zip(rows.tolist(), labels, strict=True)
        return cls([[ids[row], label, _short(texts[row])] for row, label in pairs], members)

    def neighbour(self, position: int, similarity: float) -> Neighbour:
        id, label, transcript = self.clips[position]
        return Neighbour(id, label, transcript, similarity)

    def contain(self, data: FeatureSet, rows: np.ndarray, by_words: bool) -> np.ndarray:
        """For each of `rows`, whether it is one of them. `by_words`, a copy of its words counts."""
        ids, texts = data.column("id"), data.column("transcript")
        return np.array(
            [
                (ids[row], words := _short(texts[row])) in self._named
                or (by_words and bool(words) and normalize_sentence(words) in self._sentences)
                for row in rows.tolist()
            ],
            bool,
        )

    @cached_property
    def _named(self) -> set[tuple[str, str]]:
        # A second source's copy of a clip has the id `ID~2`.
        return {
            (name, words) for id, _, words in self.clips for name in (id, id.rpartition("~")[0])
        }

    @cached_property
    def _sentences(self) -> set[str]:
        return {normalize_sentence(words) for *_, words in self.clips}

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"clips": np.frombuffer(json.dumps(self.clips).encode(), np.uint8), **self.members}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        members = {name: arrays[name] for name in arrays if name != "clips"}
        return cls(json.loads(arrays["clips"].tobytes()), members)


def _short(transcript: str | None) -> str:
    return (transcript or "")[:MAX_CHARACTERS]
