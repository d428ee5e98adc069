"""Fitting a calibration for each set of modalities that a clip may have."""

import logging
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import torch

from mintood.train.data.batches import BatchLoader
from mintood.train.data.dataset import MAX_FIT_CLIPS, Dataset, presence
from mintood.train.method import Method, ModalitySet
from mintood.train.networks.heads import CosineHead
from mintood.train.openset.blend import Blend, HeldOut
from mintood.train.openset.calibration import Calibration, Labelled, Unknown
from mintood.train.openset.rule import OOD
from mintood.train.openset.scorers import (
    LastLayer,
    Outputs,
    Statistics,
    TrainingClips,
    fit_statistics,
)
from mintood.train.openset.stacking import NetworkScores
from mintood.train.settings import Settings
from mintood.train.training.fit_frozen import FittedFrozen
from mintood.train.training.inference import Inferred, infer

log = logging.getLogger(__name__)

MAX_DEV_LOGITS = 5_000_000
"""With many classes, fewer dev clips are taken."""
ENOUGH_DEV_CLIPS = 20
MAX_UNKNOWN_CLIPS = 1000
WORDS = ("text",)


def modality_sets(modalities: ModalitySet) -> list[ModalitySet]:
    """Every subset but the empty one, the largest first."""
    sizes = range(len(modalities), 0, -1)
    return [subset for size in sizes for subset in combinations(modalities, size)]


class OnDev(NamedTuple):
    """The networks' outputs for some dev clips and labelled unknowns, by set of modalities."""

    rows: np.ndarray
    outputs: dict[ModalitySet, Outputs]


def calibrate_networks(
    networks: Sequence[Method], loader: BatchLoader, dataset: Dataset
) -> tuple[dict[ModalitySet, Calibration], OnDev]:
    """Hide modalities from the train and dev clips, and calibrate on what is left of them."""
    settings, subsets = networks[0].settings, modality_sets(dataset.modalities)
    train, dev = dataset.fit_rows, _dev_rows(dataset, settings)
    unknown = np.concatenate([*dataset.unknown.values()])
    share = len(unknown) / (len(unknown) + len(dataset.train) + len(dataset.dev))
    dev = np.union1d(dev, unknown[:: len(unknown) // MAX_UNKNOWN_CLIPS + 1])
    is_known = dataset.targets[dev] != OOD
    on_train, on_dev = (infer(networks, loader, rows, subsets) for rows in (train, dev))
    accuracy = (on_dev[0].logits.argmax(1) == dataset.targets[dev])[is_known].mean()
    log.info("With the weights that are kept: dev accuracy %.1f", 100 * accuracy)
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
        has_enough_dev = chosen[dev[is_known]].sum() >= min(ENOUGH_DEV_CLIPS, is_known.sum())
        if not (has_enough_dev and has_every_class(train[chosen[train]])):
            chosen = present.any(1)
        train_mask, dev_mask = chosen[train], chosen[dev] & is_known
        others = dev_outputs.outputs.take(present[dev].any(1) & ~is_known)
        if not dev_mask.any():
            dev_mask, dev_outputs = is_known, on_dev[0]
        seen = everything
        if has_every_class(train[train_mask]):
            seen = labelled(train_outputs, train, train_mask)
        held_out = labelled(dev_outputs, dev, dev_mask)
        statistics = common or statistics_of(seen)
        calibrations[subset] = Calibration.fit(
            statistics,
            seen,
            held_out,
            Unknown(others, share) if len(others.logits) else None,
            settings.seed,
        )
        if settings.is_by_class:
            calibrations[subset].class_thresholds(settings)  # saved, since NSGA-II is slow
    return calibrations, OnDev(dev, {s: o.outputs for s, o in zip(subsets, on_dev, strict=True)})


def calibrate_blends(
    fitted: FittedFrozen,
    dataset: Dataset,
    of_networks: Mapping[ModalitySet, Calibration],
    on_dev: OnDev | None,
) -> dict[ModalitySet, Calibration]:
    """The networks' calibrations, if there are any, with the frozen classifiers blended in."""
    rows, given = fitted.rows, dataset.data.column("split")
    dev_is_given = not dataset.folds and any(given[row] == "dev" for row in dataset.dev.tolist())
    is_scored = not on_dev or np.isin(rows, on_dev.rows)
    is_dev = np.isin(rows, dataset.new_dev) & is_scored
    is_costed = (dataset.targets[rows] == OOD) & is_scored
    whole = dataset.keys.sentences_to_keep_whole
    has_twin = np.array([bool(dataset.sentences[row]) and not whole[row] for row in rows.tolist()])
    calibrations = dict(of_networks)
    for subset in modality_sets(dataset.modalities):
        views = fitted.frozen.select(fitted.scores, subset)
        if not views.own:
            continue
        network = None
        if on_dev:
            # The nearest row stands in for a clip that is not on dev, and is never read.
            at = np.searchsorted(on_dev.rows, rows).clip(max=len(on_dev.rows) - 1)
            familiarity = None
            if views.words:
                familiarity = word_familiarity(of_networks, on_dev.outputs[WORDS])[at]
            network = NetworkScores(on_dev.outputs[subset].logits[at], familiarity)
        clips = HeldOut(views, dataset.targets[rows], is_dev, has_twin, is_costed, network)
        stand_ins = fitted.frozen.select(fitted.stand_ins, subset)
        stand_ins = stand_ins.take(
            np.any([np.isfinite(x.density) for x in stand_ins.own.values()], 0)
        )
        blend, scores = Blend.fit(clips, stand_ins, fitted.sizes, dev_is_given)
        calibrations[subset] = of_networks.get(subset, Calibration({}, blend)).with_blend(
            blend, scores
        )
    return calibrations


def word_familiarity(
    calibrations: Mapping[ModalitySet, Calibration], outputs: Outputs
) -> np.ndarray:
    """The network's part in `blend`, given its `outputs` for the words alone."""
    return calibrations[WORDS].score(outputs, {}, "vim")["vim"]


def _dev_rows(dataset: Dataset, settings: Settings) -> np.ndarray:
    """Without copies of training clips, unless there is little else."""
    rows = dataset.dev if settings.is_published or len(dataset.new_dev) < 2 else dataset.new_dev
    rows = dataset.sample(rows, MAX_FIT_CLIPS)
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
