"""Fitting the probes, and a calibration for each set of modalities that a clip may have."""

import logging
from collections.abc import Callable, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import torch

from mintood.store.feature_set import FeatureSet
from mintood.store.features import FEATURES, modality_of
from mintood.train.data.batches import BatchLoader
from mintood.train.data.dataset import MAX_FIT_CLIPS, Dataset, presence
from mintood.train.method import Method, ModalitySet
from mintood.train.networks.heads import CosineHead
from mintood.train.openset.calibration import Calibration, Labelled
from mintood.train.openset.probes import Probe, ProbeScores
from mintood.train.openset.scorers import LastLayer, Statistics, TrainingClips, fit_statistics
from mintood.train.settings import Settings
from mintood.train.training.inference import Inferred, infer

log = logging.getLogger(__name__)

MAX_DEV_LOGITS = 5_000_000
"""With many classes, fewer dev clips are taken."""
ENOUGH_DEV_CLIPS = 20


def modality_sets(modalities: ModalitySet) -> list[ModalitySet]:
    """Every subset but the empty one, the largest first."""
    sizes = range(len(modalities), 0, -1)
    return [subset for size in sizes for subset in combinations(modalities, size)]


def fit_probes(
    dataset: Dataset, pooled: Callable[[str], np.ndarray], settings: Settings
) -> dict[str, Probe]:
    """For each feature that the settings ask for, that every class has, and that dev can weigh.

    `pooled` gives a feature of the clips in `dataset.fit_rows`.
    """
    targets, dev = dataset.targets[dataset.fit_rows], _dev_rows(dataset)
    probes = {}
    for name in sorted([*dataset.features("network"), *dataset.features("probe")]):
        present = dataset.data.steps(name) > 0
        in_every_class = len(set(targets[present[dataset.fit_rows]])) == len(dataset.labels)
        if getattr(settings, FEATURES[name].setting) and in_every_class and present[dev].sum() > 1:
            probes[name] = Probe.fit(pooled(name), targets)
    return probes


def score_probes(
    probes: Mapping[str, Probe], data: FeatureSet, rows: np.ndarray, modalities: ModalitySet
) -> dict[str, ProbeScores]:
    """The scores of the probes that read these `modalities`, in stacking's order."""
    names = [name for name in sorted(probes) if modality_of(name) in modalities]
    return {name: probes[name].score(data.pooled(name, rows)) for name in names}


def calibrate(
    networks: Sequence[Method], probes: Mapping[str, Probe], loader: BatchLoader, dataset: Dataset
) -> dict[ModalitySet, Calibration]:
    """Hide modalities from the train and dev clips, and calibrate on what is left of them."""
    settings, subsets = networks[0].settings, modality_sets(dataset.modalities)
    train, dev = dataset.fit_rows, _dev_rows(dataset)
    on_train, on_dev = (infer(networks, loader, rows, subsets) for rows in (train, dev))
    accuracy = (on_dev[0].logits.argmax(1) == dataset.targets[dev]).mean()
    log.info("With the weights that are kept: dev accuracy %.1f", 100 * accuracy)
    on_probes = score_probes(probes, dataset.data, dev, dataset.modalities)
    everything = Labelled(on_train[0].outputs, dataset.targets[train])

    def statistics_of(clips: Labelled) -> Statistics:
        options = _last_layer(networks), settings.unit_features, settings.shrinkage
        features, logits = clips.outputs
        return fit_statistics(TrainingClips(features, logits, clips.targets, *options))

    def labelled(inferred: Inferred, rows: np.ndarray, mask: np.ndarray) -> Labelled:
        return Labelled(inferred.outputs.take(mask), dataset.targets[rows[mask]])

    def has_every_class(rows: np.ndarray) -> bool:
        return len(np.unique(dataset.targets[rows])) == len(dataset.labels)

    common = None if settings.scores_by_case else statistics_of(everything)
    calibrations = {}
    for subset, train_outputs, dev_outputs in zip(subsets, on_train, on_dev, strict=True):
        present = presence(dataset.data, subset, settings)
        # Clips with all of the subset; if they are too few, those with any of it; or else all.
        chosen: Any = present.all(1)
        has_enough_dev = chosen[dev].sum() >= min(ENOUGH_DEV_CLIPS, len(dev))
        if not (has_enough_dev and has_every_class(train[chosen[train]])):
            chosen = present.any(1)
        train_mask, dev_mask = chosen[train], chosen[dev]
        if not dev_mask.any():
            dev_mask, dev_outputs = ~dev_mask, on_dev[0]
        seen = everything
        if has_every_class(train[train_mask]):
            seen = labelled(train_outputs, train, train_mask)
        held_out = labelled(dev_outputs, dev, dev_mask)
        scores = {n: on_probes[n].take(dev_mask) for n in on_probes if modality_of(n) in subset}
        statistics = common or statistics_of(seen)
        calibrations[subset] = Calibration.fit(statistics, seen, held_out, scores, settings.seed)
        if settings.threshold != "quantile":
            calibrations[subset].class_thresholds(settings)  # saved, since NSGA-II is slow
    return calibrations


def _dev_rows(dataset: Dataset) -> np.ndarray:
    rows = dataset.sample(dataset.dev, MAX_FIT_CLIPS)
    if len(rows) > (limit := MAX_DEV_LOGITS // len(dataset.labels)):
        return np.sort(np.random.default_rng(0).choice(rows, limit, replace=False))
    return rows


def _last_layer(networks: Sequence[Method]) -> LastLayer | None:
    """From the networks' joined features to their mean logits. None for cosine heads."""
    heads = [network.classifier for network in networks]
    if isinstance(heads[0], CosineHead):
        return None
    weight = torch.cat([head.weight for head in heads], 1) / len(heads)
    bias = torch.stack([head.get_parameter("bias") for head in heads]).mean(0)
    return LastLayer(weight.numpy(force=True), bias.numpy(force=True))
