"""Fitting scores on train and thresholds on dev, for each set of modalities a clip may have."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import torch
from scipy.special import softmax

from mintood.runtime.hardware import Hardware
from mintood.train.batches import Reader
from mintood.train.blend import Blend
from mintood.train.calibration import Calibration
from mintood.train.gaussians import class_means
from mintood.train.inference import Case, Outputs, infer
from mintood.train.method import Method
from mintood.train.networks.heads import CosineHead
from mintood.train.probes import Opinions, Probe, consult, fit_probes, heard
from mintood.train.scores import LastLayer, Scores
from mintood.train.settings import Settings
from mintood.train.task import Task, presence
from mintood.train.thresholds import Evidence

MOST_CLIPS = 20_000
"""About as many clips are fitted on, at most. More would cost memory and change little."""
MOST_DEV_LOGITS = 5_000_000
"""With many classes, fewer dev clips are taken."""
ENOUGH_DEV_CLIPS = 20
ADB_DROPOUT = 0.1

Labelled = tuple[Outputs, np.ndarray]


def all_cases(modalities: Case) -> list[Case]:
    return [
        case for size in range(len(modalities), 0, -1) for case in combinations(modalities, size)
    ]


def calibrate(
    networks: Sequence[Method], reader: Reader, task: Task, hardware: Hardware
) -> tuple[dict[Case, Calibration], dict[str, Probe]]:
    """Hide modalities from the train and dev clips, and calibrate on what is left of them.

    Also returns the probes.
    """
    cases, settings = all_cases(task.modalities), networks[0].settings
    train, dev = task.sample(task.train, MOST_CLIPS), task.sample(task.dev, MOST_CLIPS)
    if len(dev) > (most := MOST_DEV_LOGITS // len(task.labels)):
        dev = np.sort(np.random.default_rng(0).choice(dev, most, replace=False))
    on_train, on_dev = (infer(networks, reader, rows, hardware, cases) for rows in (train, dev))
    kinds = [*task.modalities] * settings.probes + ["sentence"] * settings.sentence
    # A probe is weighed and scaled on dev.
    kinds = [kind for kind in kinds if np.count_nonzero(task.store.steps(kind)[dev]) > 1]
    probes = fit_probes(task.store, kinds, train, task.targets)
    opinions = consult(probes, task.store, dev)

    def fitted(seen: Outputs, targets: np.ndarray) -> Scores:
        unit, shrinkage = settings.unit_features, settings.shrinkage
        last_layer = _last_layer(networks)
        return Scores.fit(seen.features, seen.logits, targets, last_layer, unit, shrinkage)

    shared = None if settings.scores_by_case else fitted(on_train[0], task.targets[train])
    calibrations: dict[Case, Calibration] = {}
    for at, case in enumerate(cases):
        counts = [presence(task.store, case, settings)[rows].sum(1) for rows in (train, dev)]
        fit, check = (count == len(case) for count in counts)
        covers = len(np.unique(task.targets[train[fit]])) == len(task.labels)
        if not covers or check.sum() < min(ENOUGH_DEV_CLIPS, len(dev)):
            fit, check = (count > 0 for count in counts)  # clips with part of the case stand in
        # Failing those, all clips do, as they are.
        if len(np.unique(task.targets[train[fit]])) < len(task.labels):
            seen = on_train[0], task.targets[train]
        else:
            seen = on_train[at].take(fit), task.targets[train[fit]]
        check, source = (check, at) if check.any() else (~check, 0)
        unseen = on_dev[source].take(check), task.targets[dev[check]]
        calibrations[case] = _calibration(
            shared or fitted(*seen), seen, unseen, heard(opinions, case, check), settings
        )
    return calibrations, probes


def _calibration(
    scores: Scores, seen: Labelled, unseen: Labelled, opinions: Opinions, settings: Settings
) -> Calibration:
    (features, logits, _), targets = unseen
    centres, rng = class_means(seen[0].features, seen[1]), np.random.default_rng(settings.seed)
    evidence = {"train": _evidence(*seen, centres, rng), "dev": _evidence(*unseen, centres, rng)}
    blend = Blend.fit(logits, opinions, targets)
    calibration = Calibration(scores, blend, {}, centres, evidence, extrapolates=True)
    found = calibration.scored(features, logits, opinions)
    for name, values in found.items():
        calibration.dev[name] = np.sort(values[~np.isnan(values)])
    calibration.dev["blend"] = np.sort(calibration.blended(found, list(opinions)))
    if settings.threshold != "quantile":
        calibration.class_thresholds(settings)
    return calibration


def _evidence(
    outputs: Outputs, targets: np.ndarray, centres: np.ndarray, rng: np.random.Generator
) -> Evidence:
    # ADB's authors leave dropout on, which widens the radii enough to let new clips in.
    kept = rng.random(outputs.features.shape, np.float32) >= ADB_DROPOUT
    offsets = outputs.features * kept / np.float32(1 - ADB_DROPOUT)
    offsets -= centres.astype(np.float32)[targets]
    chunks = np.array_split(outputs.logits, outputs.logits.size // MOST_DEV_LOGITS + 1)
    chances = np.concatenate([softmax(chunk.astype(float), 1).max(1) for chunk in chunks])
    return Evidence(targets, outputs.logits.argmax(1), chances, np.linalg.norm(offsets, axis=1))


def _last_layer(networks: Sequence[Method]) -> LastLayer | None:
    """From the networks' joined features to their mean logits. None for cosine heads."""
    heads = [network.classifier for network in networks]
    if isinstance(heads[0], CosineHead):
        return None
    weight = torch.cat([head.weight for head in heads], 1) / len(heads)
    bias = torch.stack([head.get_parameter("bias") for head in heads]).mean(0)
    return LastLayer(weight.numpy(force=True), bias.numpy(force=True))
