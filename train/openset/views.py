"""Views of a clip. Each turns it into a unit vector, and keeps those of the training clips."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

BUCKETS = 2**18
MAX_CHARACTERS = 1000
MAX_MEAN_COSINE = 0.6
COMMON_SHARE, MAX_COMMON = 0.05, 1024


@dataclass(frozen=True)
class Vectors:
    """A feature's mean over time, about the training clips' mean."""

    mean: np.ndarray
    scale: np.ndarray
    points: np.ndarray
    """(training clips, width), in fp16."""

    @classmethod
    def fit(cls, pooled: np.ndarray, standardise: bool = False, keep_origin: bool = False) -> Self:
        """`keep_origin` is for an encoder that was trained for cosines, unless all are high."""
        mean, scale = pooled.mean(0), np.ones(pooled.shape[1], np.float32)
        if keep_origin and (_unit(pooled).mean(0) ** 2).sum() < MAX_MEAN_COSINE:
            mean *= 0
        if standardise:
            scale = pooled.std(0) + np.float32(1e-3 * pooled.std() + 1e-12)
        return cls(mean, scale, _unit((pooled - mean) / scale).astype(np.float16))

    @cached_property
    def training(self) -> np.ndarray:
        return self.points.astype(np.float32)

    def embed(self, pooled: np.ndarray) -> np.ndarray:
        return _unit((pooled - self.mean) / self.scale)

    def cosines(self, embedded: np.ndarray) -> np.ndarray:
        """(clips, training clips)."""
        return embedded @ self.training.T


@dataclass(frozen=True)
class NGrams:
    """A transcript's character 2- to 5-grams, hashed and weighted by tf-idf. They survive typing
    errors, and know the names and jargon that no encoder has seen.
    """

    counts: np.ndarray
    buckets: np.ndarray
    offsets: np.ndarray
    """The three arrays of a CSR matrix of the training clips."""

    @classmethod
    def fit(cls, texts: Sequence[str]) -> Self:
        counts = _count(texts)
        return cls(counts.data, counts.indices, counts.indptr)

    @cached_property
    def training(self) -> Any:
        shape = len(self.offsets) - 1, BUCKETS
        return self._weighted(sparse.csr_array((self.counts, self.buckets, self.offsets), shape))

    def embed(self, texts: Sequence[str]) -> Any:
        return self._weighted(_count(texts))

    def cosines(self, embedded: Any) -> np.ndarray:
        """(clips, training clips)."""
        common, dense, rare = self._transposed
        cosines = embedded[:, common].toarray() @ dense
        cosines += (embedded @ rare).toarray()
        return cosines

    @cached_property
    def _transposed(self) -> tuple[np.ndarray, np.ndarray, Any]:
        """The commonest n-grams, their dense rows, and the others' sparse ones. The former would
        take most of a sparse product's time.
        """
        rare = self.training.T.tocsr()
        clips = np.diff(rare.indptr)
        is_common = clips > COMMON_SHARE * rare.shape[1]
        is_common[np.argsort(clips)[:-MAX_COMMON]] = False
        dense = rare[common := np.flatnonzero(is_common)].toarray().astype(np.float32)
        rare.data[np.repeat(is_common, clips)] = 0
        rare.eliminate_zeros()
        return common, dense, rare

    @cached_property
    def _idf(self) -> np.ndarray:
        # An unseen n-gram weighs as one seen once, so that a held-out clip is like a new one.
        clips = np.bincount(self.buckets, minlength=BUCKETS).clip(1)
        return (1 + np.log(len(self.offsets) / (1 + clips))).astype(np.float32)

    def _weighted(self, counts: Any) -> Any:
        values = (1 + np.log(counts.data)) * self._idf[counts.indices]
        clips = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
        values /= np.sqrt(np.bincount(clips, values**2))[clips]
        return sparse.csr_array((values, counts.indices, counts.indptr), counts.shape)


View = Vectors | NGrams


def _count(texts: Sequence[str]) -> Any:
    from sklearn.feature_extraction.text import HashingVectorizer

    hashing = {"n_features": BUCKETS, "alternate_sign": False, "norm": None, "dtype": np.float32}
    counter = HashingVectorizer(analyzer="char_wb", ngram_range=(2, 5), **hashing)
    return counter.transform([text[:MAX_CHARACTERS] for text in texts])


def _unit(points: np.ndarray) -> np.ndarray:
    return points / np.linalg.norm(points, axis=1, keepdims=True).clip(1e-12)
