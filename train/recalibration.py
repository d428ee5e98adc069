"""`mintood-calibrate`: a copy of a model, with thresholds and confidences set on live clips."""

import hashlib
import json
import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from mintood.runtime.errors import MintoodError, UsageError, format_list
from mintood.runtime.files import lock_folder, real_path
from mintood.runtime.labels import normalize_label
from mintood.store.feature_set import FeatureSet
from mintood.store.model_config import require_config
from mintood.train.evaluation.metrics import calibration_error
from mintood.train.method import ModalitySet
from mintood.train.model import Model
from mintood.train.model_folder import ModelFolder, make_config, trained_ids
from mintood.train.openset.decisions import Scored, decide
from mintood.train.openset.live import recalibrated
from mintood.train.openset.rule import OOD, UNKNOWN
from mintood.train.predictor import Predictor
from mintood.train.run import Result

log = logging.getLogger(__name__)

MIN_KNOWN = 10
MAX_CLIPS, MAX_LOGITS = 20_000, 5_000_000
"""More would change little."""

Labelled = tuple[Scored, np.ndarray]
"""Clips with one set of modalities, and their classes."""


def calibrate(
    model: str | PathLike[str],
    labelled: FeatureSet | str | PathLike[str],
    out: str | PathLike[str],
    *,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    precision: str = "auto",
    method: str | None = None,
    encoders: Mapping[str, str] | None = None,
    **options: Any,
) -> Result:
    """Write a copy of the folder `model` to `out`. Nothing is retrained, and no intent changes.

    `labelled` is a store or any source. Its clips of no known intent count as unknown. `accept`,
    `scorer`, `threshold`, `costs` and `settings` give the copy another `DecisionRule`. The other
    keywords are those of `Predictor.load` and `Predictor.predict`.
    """
    source, path = Path(model), Path(out)
    if real_path(path).is_relative_to(real_path(source)):
        raise UsageError(f"--out must lie outside {source}, which is left as it is.")
    loading: Any = {"device": device, "precision": precision, "method": method}
    predictor, config = Predictor.load(source, encoders=encoders, **loading), require_config(source)
    named = {name: options.pop(name, None) for name in ("accept", "scorer", "threshold", "costs")}
    old, rule = predictor.model, predictor.rule(settings, **named)
    rule = replace(rule, threshold_split="dev") if rule.is_by_class else rule

    is_own = isinstance(labelled, str | PathLike) and Path(labelled).name == config.get("store")
    learnt = trained_ids(source) if is_own else set()
    if old.frozen and old.frozen.examples and len(old.frozen.examples.clips) >= len(learnt):
        learnt = set()  # it knows them all by their content, which is surer than by their names
    clips = _score(predictor, predictor.feature_sets(labelled, **options), learnt)
    enough = {x: own for x, own in clips.items() if (own[1] != OOD).sum() >= MIN_KNOWN}
    if not enough:
        known = max(((truth != OOD).sum() for _, truth in clips.values()), default=0)
        raise MintoodError(
            f"{getattr(labelled, 'name', labelled)} has {known} clips that are new to the model "
            f"and labelled with one of its intents ({format_list(old.shape.labels)}). At least "
            f"{MIN_KNOWN} are needed, and 100 are better."
        )
    if others := ["+".join(subset) for subset in old.calibrations if subset not in enough]:
        log.info(
            "Clips with just %s keep their thresholds: too few of these are so.",
            " or ".join(others),
        )
    fitted = {subset: recalibrated(*own, rule.seed) for subset, own in enough.items()}
    new = replace(old, settings=rule, calibrations={**old.calibrations, **fitted})

    metrics = _compare(old, new, enough)
    facts = [config.get("run"), config["files"], asdict(rule), metrics]
    metrics["run"] = hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:32]
    folder = ModelFolder(path, metrics["run"])
    folder.check_is_ours()
    with lock_folder(path):
        folder.check_is_ours()
        folder.back_up_edited_files()
        origin = {
            "run": metrics["run"],
            "calibrated_from": config.get("run"),
            "store": config.get("store"),
        }
        folder.begin(config := make_config(config["method"], rule, new.shape, new.recipe) | origin)
        folder.save_model(new)
        folder.finish(config, metrics)
    return Result(path, metrics)


def _score(
    predictor: Predictor, sets: Iterable[FeatureSet], learnt: set[str]
) -> dict[ModalitySet, Labelled]:
    """The labelled clips that are new to the model. `learnt` are ids that are not."""
    model, copies, strange = predictor.model, 0, set()
    numbers = {label: number for number, label in enumerate(model.shape.labels)}
    expected = {*map(normalize_label, ("UNK", UNKNOWN, *model.settings.ood_label))}
    subsets = {id(calibration): subset for subset, calibration in model.calibrations.items()}
    parts: dict[ModalitySet, list[Labelled]] = defaultdict(list)
    room = min(MAX_CLIPS, MAX_LOGITS // len(numbers))
    for data in sets:
        labels, ids = data.column("label"), data.column("id")
        rows = predictor.predictable_rows(data, model.settings)
        rows = rows[np.array([bool(labels[row]) for row in rows.tolist()], bool)]
        is_old = model.has_learnt(data, rows) | np.array([ids[row] in learnt for row in rows], bool)
        rows, copies = rows[~is_old], copies + int(is_old.sum())
        rows = np.sort(np.random.default_rng(0).permutation(rows)[:room])
        room -= len(rows)
        for chunk in model.forward(data, rows):
            given = [labels[row] for row in chunk.rows.tolist()]
            truth = np.array([numbers.get(model.taught_as(label), OOD) for label in given])
            strange |= {x for x, n in zip(given, truth, strict=True) if n == OOD}
            for group in (group for group in chunk.groups if not group.is_empty):
                parts[subsets[id(group.calibration)]].append((group, truth[group.rows]))
        if not room:
            break
    if copies:
        log.info(
            "Left out %s clips that the model has learnt, or whose words it has.", f"{copies:,}"
        )
    if strange := {label for label in strange if normalize_label(label) not in expected}:
        log.warning(
            "These labels are none of its intents, and count as unknown: %s.",
            format_list(sorted(strange)),
        )
    return {subset: _joined(own) for subset, own in parts.items()}


def _joined(parts: Sequence[Labelled]) -> Labelled:
    groups, truths = zip(*parts, strict=True)
    return Scored.joined(groups), np.concatenate(truths)


def _compare(old: Model, new: Model, clips: Mapping[ModalitySet, Labelled]) -> dict[str, Any]:
    """Both models' figures on these clips, and the new one's promise."""
    truth = np.concatenate([own for _, own in clips.values()])
    known = truth != OOD
    metrics: dict[str, Any] = {"clips": {"known": int(known.sum()), "unknown": int((~known).sum())}}
    for name, model in ("before", old), ("after", new):
        groups = [group.under(model.calibrations[subset]) for subset, (group, _) in clips.items()]
        parts = [decide([group], model.settings) for group in groups]
        intents, confidences, scores, thresholds = map(np.concatenate, zip(*parts, strict=True))
        is_right, is_accepted = (intents == truth)[known], scores >= thresholds
        shares = {"accuracy": is_right.mean(), "known_accepted": is_accepted[known].mean()}
        shares |= {} if known.all() else {"unknown_rejected": 1 - is_accepted[~known].mean()}
        metrics[name] = {key: 100 * float(share) for key, share in shares.items()}
        metrics[name]["ece"] = calibration_error(is_right, confidences[known])
    if new.settings.threshold == "quantile":
        commonest = max(clips, key=lambda subset: len(clips[subset][1]))
        metrics["promise"] = new.calibrations[commonest].coverage(new.settings)._asdict()
    return metrics
