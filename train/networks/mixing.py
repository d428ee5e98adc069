"""Pseudo-OOD clips: Dirichlet mixtures of real clips from different classes."""

import numpy as np

from mintood.runtime.hardware import to_device
from mintood.train.sequences import Inputs, Sequences

MAX_DRAWS = 100


def draw_weights(
    labels: np.ndarray, count: int, alpha: float, rng: np.random.Generator
) -> np.ndarray:
    """(count, clips). Each row weights two or three clips that cover at least two classes.

    A batch of one class gives no rows.
    """
    clips = len(labels)
    weights = np.zeros((count if len(set(labels.tolist())) > 1 else 0, clips))
    for row in weights:
        for _ in range(MAX_DRAWS):
            sources = rng.permutation(clips)[: rng.integers(2, 4)]
            if (labels[sources] != labels[sources[0]]).any():
                break
        else:
            sources[-1] = rng.choice(np.flatnonzero(labels != labels[sources[0]]))
        row[sources] = rng.dirichlet(np.full(len(sources), alpha))
    return weights


def mix(inputs: Inputs, weights: np.ndarray) -> Inputs:
    """Sum the clips step by step, each modality over the sources that have it.

    A mixture has its heaviest source's lengths: the longest source's would give mixtures away.
    """
    heaviest, mixtures = weights.argmax(1), {}
    for name, real in inputs.items():
        fractions = weights * (real.lengths > 0)
        fractions /= np.maximum(fractions.sum(1, keepdims=True), 1e-300)
        matrix = to_device(fractions.astype(np.float32), real.values.device)
        values = (matrix @ real.values.flatten(1)).unflatten(1, real.values.shape[1:])
        mixtures[name] = Sequences(values.float(), real.lengths[heaviest])
    return mixtures
