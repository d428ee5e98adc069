"""Running networks over clips, without training them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from mintood.runtime.hardware import Hardware, to_host_async
from mintood.runtime.signals import check_stop
from mintood.store.feature_set import FeatureSet
from mintood.train.data.batches import BatchLoader
from mintood.train.method import Method, ModalitySet, Output
from mintood.train.openset.scorers import Outputs


class Inferred(NamedTuple):
    features: np.ndarray
    logits: np.ndarray
    weights: np.ndarray
    """(clips, features that the network reads); NaN where the method does not weigh them."""

    @property
    def outputs(self) -> Outputs:
        return Outputs(self.features, self.logits)


def loader_for(
    network: Method, data: FeatureSet, hardware: Hardware, targets: np.ndarray | None = None
) -> BatchLoader:
    tokens = network.shape.text is not None and network.text.reads_tokens
    return BatchLoader(data, network.shape.widths, network.settings, tokens, hardware, targets)


def infer(
    networks: Sequence[Method],
    loader: BatchLoader,
    rows: np.ndarray,
    subsets: Sequence[ModalitySet] = (),
) -> list[Inferred]:
    """The outputs for `rows` with each of `subsets` shown, or by default just with all.

    An ensemble gives its members' features joined, and the mean of all else.
    """
    subsets = subsets or [networks[0].shape.modalities]
    results: list[Inferred] = []
    for positions, copies in _pipelined_batches(networks, loader, rows, subsets):
        batches = [[wait() for wait in waits] for waits in copies]
        results = results or [
            Inferred(*(np.empty((len(rows), array.shape[1]), np.float32) for array in arrays))
            for arrays in batches
        ]
        for result, arrays in zip(results, batches, strict=True):
            for whole, array in zip(result, arrays, strict=True):
                whole[positions] = array
    return results


def _pipelined_batches(
    networks: Sequence[Method],
    loader: BatchLoader,
    rows: np.ndarray,
    subsets: Sequence[ModalitySet],
) -> Iterator[tuple[np.ndarray, list]]:
    """Each batch's pending copies to the host, given only after the next batch has started."""
    for network in networks:
        if network.training:
            network.eval()
    started: list[tuple[np.ndarray, list]] = []
    for positions, batch in loader.by_length(rows):
        check_stop()
        with torch.inference_mode(), loader.hardware.autocast():
            outputs = [network.forward_subsets(batch, subsets) for network in networks]
        copies = [
            [to_host_async(tensor.float()) for tensor in _ensembled(members, len(loader.widths))]
            for members in zip(*outputs, strict=True)
        ]
        yield from started
        started = [(positions, copies)]
    yield from started


def _ensembled(members: Sequence[Output], inputs: int) -> list[torch.Tensor]:
    features, logits, weights = zip(*members, strict=True)
    if weights[0] is None:
        weights = (torch.full((len(logits[0]), inputs), torch.nan),)
    return [torch.cat(features, 1), torch.stack(logits).mean(0), torch.stack(weights).mean(0)]
