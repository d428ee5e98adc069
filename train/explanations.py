"""What a prediction can say besides its decision: the runners-up, and why."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mintood.runtime.errors import MintoodError
from mintood.store.feature_set import FeatureSet
from mintood.train.model import Chunk, Model
from mintood.train.openset.blend import Blend
from mintood.train.predictions import Prediction


def with_runners_up(
    predictions: Sequence[Prediction],
    chunk: Chunk,
    intents: np.ndarray,
    labels: Sequence[str],
    top: int,
) -> list[Prediction]:
    """`predictions` and `intents` are those of the chunk. `top` counts the intent too."""
    probabilities = chunk.probabilities
    probabilities[np.arange(len(intents)), intents] = -1
    others = np.argsort(-probabilities, 1, kind="stable")[:, : min(top, len(labels)) - 1]
    confidences = np.take_along_axis(probabilities, others, 1).tolist()
    return [
        replace(
            prediction, runners_up=tuple(zip(map(labels.__getitem__, own), values, strict=True))
        )
        for prediction, own, values in zip(predictions, others.tolist(), confidences, strict=True)
    ]


def check_explains(model: Model) -> None:
    if not (model.frozen and model.frozen.examples):
        raise MintoodError(
            "--explain needs frozen classifiers, which this model lacks. Train it again with the "
            "default or quick preset, or with --set probes=true."
        )


def with_explanations(
    predictions: Sequence[Prediction], chunk: Chunk, data: FeatureSet, model: Model
) -> list[Prediction]:
    """For a chunk that was scored with `explain`."""
    assert model.frozen
    explained = [*predictions]
    for group in chunk.groups:
        if not (group.parts and isinstance(blend := group.calibration.blend, Blend)):
            continue
        shares = blend.stack.shares[:-1] / blend.stack.shares[:-1].sum()
        views = dict(zip(model.frozen.names([*group.parts]), shares.tolist(), strict=True))
        nearest = model.frozen.nearest(data, chunk.rows[group.rows], views)
        for number, (at, neighbours) in enumerate(zip(group.rows, nearest, strict=True)):
            parts = dict.fromkeys(model.all_modalities, 0.0)
            parts |= {name: float(values[number]) for name, values in group.parts.items()}
            explained[at] = replace(explained[at], score_parts=parts, nearest=neighbours)
    return explained
