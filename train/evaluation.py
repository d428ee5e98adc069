"""Testing a trained model, and writing down how it did."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mintood.runtime.files import write_atomically
from mintood.runtime.spreadsheet import to_csv
from mintood.store.model_config import METRICS
from mintood.train.copies import find_copies
from mintood.train.decisions import Prediction, Tested, Verdicts, mean_weights, tabulate
from mintood.train.metrics import after_rejection, calibration_error, classification, detection
from mintood.train.model import Model
from mintood.train.report.pages import write_run_report
from mintood.train.task import OOD, Task, presence

QUICK_RULES: dict[str, dict[str, Any]] = {
    "quantile": {"threshold": "quantile"},
    "nt": {"threshold": "nt", "ties": "smallest"},
    "nt-largest": {"threshold": "nt", "ties": "largest"},
    "pareto": {"threshold": "pareto"},
    "adb": {"threshold": "adb"},
}
"""Every run is tested under these. NSGA-II takes seconds, and is left to the runs that use it."""


def evaluate(
    model: Model, task: Task, history: list[dict[str, Any]], config: dict[str, Any], folder: Path
) -> dict[str, Any]:
    """Write `splits.csv`, `predictions.csv`, the report and `metrics.json`; return the last."""
    settings, ids = model.network.settings, task.store.column("id")
    splits = {"train": task.train, "dev": task.dev, "test": task.test}
    rows = [(ids[row], name) for name, rows in splits.items() for row in rows]
    write_atomically(folder / "splits.csv", to_csv(["id", "split"], rows))

    truth = task.targets[task.test]
    present = presence(task.store, model.modalities, settings)[task.test]
    metrics: dict[str, Any] = {"test": {}, "scorers": {}, "thresholds": {}, "weights": {}}
    predictions: list[Prediction] = []
    tested, right = None, np.zeros(0, bool)
    if len(truth):
        rules = dict(QUICK_RULES)
        if settings.threshold == "nsga2":
            rules["nsga2"] = {}
        tested, decisions = _test(model, task, rules)
        model.warn_if_dev_is_small(present, settings)
        predictions, right = tested.predictions, tested.verdicts.intents == truth
        metrics |= _measure(truth, tested.verdicts)
        metrics["thresholds"] = {name: after_rejection(truth, decisions[name]) for name in rules}
        metrics["weights"] = mean_weights(predictions)
    calibration = model.calibrations[model.modalities]
    readable = present.any(1)
    if settings.threshold == "quantile":
        metrics["promise"] = calibration.promise(settings.accept)._asdict()
    metrics |= {
        "blend": dict(
            zip(["network", *sorted(model.probes)], calibration.blend.shares.tolist(), strict=True)
        ),
        "clips": {name: len(rows) for name, rows in splits.items()}
        | {"test_ood": int((truth == OOD).sum()), "test_unreadable": int((~readable).sum())},
        "best_epoch": max(
            each["epoch"] for each in history if each["improved"] and not each["member"]
        ),
        "copies": find_copies(task, right),
        "epochs": history,
        "run": config["run"],
        "hardware": str(model.hardware),
    }
    write_atomically(folder / "predictions.csv", tabulate(predictions, model.offered))
    write_run_report(folder, config, metrics, tested, model)
    write_atomically(folder / METRICS, json.dumps(metrics, indent=2))
    return metrics


def _test(
    model: Model, task: Task, rules: dict[str, dict[str, Any]]
) -> tuple[Tested, dict[str, np.ndarray]]:
    """The test under the run's own rule, and the decisions under each of `rules`."""
    settings = model.network.settings
    features, verdicts, predictions = [], [], []
    decisions: dict[str, list[np.ndarray]] = {name: [] for name in rules}
    for rows, examined in model.examine(task.store, task.test):
        features.append(examined.outputs.features)
        verdicts.append(model.judge(examined, settings))
        predictions += model.predictions(task.store, rows, examined.outputs, verdicts[-1])
        for name, changes in rules.items():
            decisions[name].append(model.judge(examined, replace(settings, **changes)).decisions)
    truth = task.targets[task.test]
    tested = Tested(truth, np.concatenate(features), Verdicts.join(verdicts), predictions)
    return tested, {name: np.concatenate(each) for name, each in decisions.items()}


def _measure(truth: np.ndarray, verdicts: Verdicts) -> dict[str, Any]:
    known, test, scorers = truth != OOD, {}, {}
    if known.any():
        test = classification(truth[known], verdicts.intents[known])
        test["ece"] = calibration_error(
            (truth == verdicts.intents)[known], verdicts.confidences[known]
        )
    if known.any() and not known.all():
        scorers = {name: detection(known, scores) for name, scores in verdicts.scores.items()}
        test |= detection(known, verdicts.ranking)
    return {"test": test | after_rejection(truth, verdicts.decisions), "scorers": scorers}
