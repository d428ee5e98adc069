"""Running a network over clips, without training it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from mintood.runtime.hardware import Hardware, fetch
from mintood.runtime.signals import check_stop
from mintood.train.batches import Reader
from mintood.train.method import Method, Output

Case = tuple[str, ...]
"""The modalities that a clip has, of those that the model uses."""


class Outputs(NamedTuple):
    features: np.ndarray
    logits: np.ndarray
    weights: np.ndarray
    """(clips, modalities in use); NaN where the method does not weigh them."""

    def take(self, rows: np.ndarray) -> "Outputs":
        return Outputs(*(array[rows] for array in self))


def infer(
    networks: Sequence[Method],
    reader: Reader,
    rows: np.ndarray,
    hardware: Hardware,
    cases: Sequence[Case] = (),
) -> list[Outputs]:
    """The outputs for `rows` in each case, or by default just for the clips as they are.

    Several networks give their features joined, and the mean of all else.
    """
    results: list[Outputs] = []
    for positions, outputs in _batches(
        networks, reader, rows, hardware, cases or [tuple(reader.widths)]
    ):
        results = results or [
            Outputs(*(np.empty((len(rows), array.shape[1]), np.float32) for array in each))
            for each in outputs
        ]
        for result, each in zip(results, outputs, strict=True):
            for whole, array in zip(result, each, strict=True):
                whole[positions] = array
    return results


def _batches(
    networks: Sequence[Method],
    reader: Reader,
    rows: np.ndarray,
    hardware: Hardware,
    cases: Sequence[Case],
) -> Iterator[tuple[np.ndarray, list[Outputs]]]:
    """Each batch is collected after the next has been started."""
    for network in networks:
        if network.training:
            network.eval()
    started = []
    for positions, batch in reader.by_length(rows):
        check_stop()
        with torch.inference_mode(), hardware.autocast():
            outputs = [network.each_case(batch, cases) for network in networks]
        copies = [
            [fetch(part.float()) for part in _joined(members, len(reader.widths))]
            for members in zip(*outputs, strict=True)
        ]
        started.append((positions, copies))
        if len(started) > 1:
            yield _collected(*started.pop(0))
    yield from (_collected(*each) for each in started)


def _joined(members: Sequence[Output], modalities: int) -> list[torch.Tensor]:
    features, logits, weights = zip(*members, strict=True)
    if weights[0] is None:
        weights = (torch.full((len(logits[0]), modalities), torch.nan),)
    return [torch.cat(features, 1), torch.stack(logits).mean(0), torch.stack(weights).mean(0)]


def _collected(positions: np.ndarray, copies: list) -> tuple[np.ndarray, list[Outputs]]:
    return positions, [Outputs(*(wait() for wait in each)) for each in copies]
