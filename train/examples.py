"""The clips that the frozen classifiers learnt from, for predictions to point to."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from mintood.runtime.labels import normalize_sentence
from mintood.store.feature_set import FeatureSet, media_ids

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
    """Each one's id, label, transcript and `Record.media`."""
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
        clips = zip(rows.tolist(), labels, media_ids(data, rows), strict=True)
        return cls([[ids[row], label, _short(texts[row]), x] for row, label, x in clips], members)

    def neighbour(self, position: int, similarity: float) -> Neighbour:
        id, label, transcript, _ = self.clips[position]
        return Neighbour(id, label, transcript, similarity)

    def contain(self, data: FeatureSet, rows: np.ndarray, by_words: bool) -> np.ndarray:
        """For each of `rows`, whether one of them has its media. Its words count too, `by_words` or
        if it has no media.
        """
        texts = (_short(data.column("transcript")[row]) for row in rows.tolist())
        return np.array(
            [
                media in self._spans
                or ((by_words or not media) and normalize_sentence(words) in self._sentences)
                for media, words in zip(media_ids(data, rows), texts, strict=True)
            ],
            bool,
        )

    @cached_property
    def _spans(self) -> set[str]:
        return {media for *_, media in self.clips if media}

    @cached_property
    def _sentences(self) -> set[str]:
        return {normalize_sentence(words) for _, _, words, _ in self.clips if words}

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"clips": np.frombuffer(json.dumps(self.clips).encode(), np.uint8), **self.members}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        members = {name: arrays[name] for name in arrays if name != "clips"}
        return cls(json.loads(arrays["clips"].tobytes()), members)


def _short(transcript: str | None) -> str:
    return (transcript or "")[:MAX_CHARACTERS]
