"""What the report of a run shows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from sklearn.metrics import precision_recall_fscore_support

from mintood.train.evaluation.advice import WORTH_DOUBLING, advise, gain_from_doubling
from mintood.train.evaluation.copies import describe_copies
from mintood.train.evaluation.intervals import describe_interval
from mintood.train.evaluation.promise import describe_promise
from mintood.train.evaluation.report import figures, render
from mintood.train.evaluation.report.players import Players
from mintood.train.evaluation.results import TestResults
from mintood.train.evaluation.review import Review
from mintood.train.model import Model
from mintood.train.openset.rule import OOD, UNKNOWN
from mintood.train.openset.thresholds.objectives import GRID
from mintood.train.predictions import Prediction, mean_weights
from mintood.train.settings import Settings

MISTAKES_SHOWN = 10
MAX_FRONTS = 200
MAX_CLASSES_IN_THE_MATRIX = 80
MIN_CLIPS_TO_MAP = 5


class Page(NamedTuple):
    model: Model
    config: dict[str, Any]
    metrics: dict[str, Any]
    results: TestResults | None
    predictions: list[Prediction]
    """One for each of the results' rows."""
    review: Review | None
    players: Players


def run_report(given: Page) -> str:
    model, config, metrics, results, predictions, review, players = given
    epochs = [epoch for epoch in metrics["epochs"] if not epoch["member"]]
    best = metrics["best_epoch"]

    def curve(name: str) -> list[float]:
        return [epoch[name] for epoch in epochs]

    dev = {"accuracy": curve("dev_accuracy"), "macro-F1": curve("dev_f1")}
    plots = {}
    if epochs:
        plots["loss"] = figures.by_epoch({"training loss": curve("loss")}, "loss", best)
        plots["dev"] = figures.by_epoch(dev, "dev, %", best)
    page: dict[str, Any] = {"classes": [], "confusion": None, "mistakes": {}}
    if results:
        labels = config["labels"]
        plots |= _test_plots(results, labels, model.settings, metrics["thresholds"])
        page = {
            "classes": _by_class(results, predictions, labels),
            "confusion": _confusion(results, labels),
            "mistakes": _mistakes(results, predictions, players),
        }
    if len(points := metrics.get("learning_curve", [])) > 1:
        plots["curve"] = figures.learning_curve(points)
    doubts = zip(review.doubts[:MISTAKES_SHOWN], review.rows, strict=False) if review else ()
    page["doubts"] = [(doubt, players.of(row)) for doubt, row in doubts]
    page["advice"], page["gain"] = advise(metrics), gain_from_doubling(metrics)
    page["worth_doubling"] = WORTH_DOUBLING
    page["intervals"] = {name: describe_interval(metrics, name) for name in metrics["intervals"]}
    page["by_class"] = model.settings.is_by_class
    page["fronts"] = _fronts(model) if model.networks else []
    page["promise"] = describe_promise(metrics)
    page["copies"] = describe_copies(metrics)
    return render("run", config=config, metrics=metrics, plots=plots, **page)


def _test_plots(
    results: TestResults, labels: Sequence[str], rule: Settings, rules: Mapping[str, Any]
) -> dict[str, str]:
    scorer = rule.threshold if rule.is_by_class else rule.scorer
    truth, decisions = results.truth, results.decisions
    known, scores, thresholds = truth != OOD, decisions.scores, np.unique(decisions.thresholds)
    if len(thresholds) == 1:
        plots = {"scores": figures.distributions(scores, known, thresholds[0], f"{scorer} score")}
    else:
        title = f"{scorer} score minus the clip's own threshold"
        plots = {"scores": figures.distributions(scores - decisions.thresholds, known, 0, title)}
    if known.any() and not known.all():
        scores = results.ranking(rule)
        plots["roc"] = figures.roc(known, scores, decisions.classes != OOD)
        plots["precision"] = figures.precision_recall(known, scores)
    plots["coverage"] = figures.coverage(results.ranking(rule), decisions.intents != truth, rules)
    if len(truth) >= MIN_CLIPS_TO_MAP and results.features.size:
        plots["map"] = figures.feature_map(results.features, truth, labels)
    return plots


def _fronts(model: Model) -> list[dict[str, Any]]:
    """Each class's objectives over all thresholds, its front, and the threshold chosen on it."""
    calibration, rule = model.calibrations[model.shape.modalities], model.settings
    names = dict.fromkeys(["nt", "pareto", *[rule.threshold] * rule.is_by_class])
    fitted = {name: calibration.class_thresholds(replace(rule, threshold=name)) for name in names}
    chosen = fitted[rule.threshold if rule.threshold in ("nt", "nsga2") else "pareto"]
    outcomes, fronts = calibration.outcomes[rule.threshold_split], []
    for number, fitted_on in enumerate(outcomes.fitted_on(len(model.shape.labels))[:MAX_FRONTS]):
        own = outcomes.of_class(fitted_on)
        front = own.front(rule.threshold_cap)
        lines = GRID[rule.threshold_cap >= GRID], front[:: len(front) // 40 + 1], chosen[[number]]
        curve, dots, (ring,) = (np.round(100 * own.objectives(line), 1) for line in lines)
        fronts.append(
            {
                "name": model.shape.labels[number],
                "shared": fitted_on is None,
                "curve": dict.fromkeys(map(tuple, curve.tolist())),
                "dots": dots.tolist(),
                "ring": ring.tolist(),
                "thresholds": {name: values[number] for name, values in fitted.items()},
            }
        )
    return fronts


def _by_class(
    results: TestResults, predictions: Sequence[Prediction], labels: Sequence[str]
) -> list[dict[str, Any]]:
    truth, decisions = results.truth, results.decisions
    known, accepted = truth != OOD, decisions.classes != OOD
    measures = {}
    if known.any():
        pairs = truth[known], decisions.intents[known]
        found = precision_recall_fscore_support(*pairs, labels=range(len(labels)), zero_division=0)
        measures = dict(zip(("precision", "recall", "f1"), found[:3], strict=True))
    return [
        {
            "name": UNKNOWN if number == OOD else labels[number],
            "clips": int(rows.sum()),
            "accepted": accepted[rows].mean(),
            "measures": [] if number == OOD else [values[number] for values in measures.values()],
            "weights": mean_weights([*compress(predictions, rows)]).values(),
        }
        for number in [*range(len(labels)), OOD]
        if (rows := truth == number).any()
    ]


def _confusion(results: TestResults, labels: Sequence[str]) -> dict[str, Any]:
    size = len(labels) + 1  # unknown is the last
    truth, decided = results.truth % size, results.decisions.classes % size
    errors = np.bincount(np.append(truth, decided)[np.tile(truth != decided, 2)], minlength=size)
    shown = np.sort(np.argsort(-errors, kind="stable")[:MAX_CLASSES_IN_THE_MATRIX])
    counts = [np.bincount(decided[truth == number], minlength=size) for number in shown]
    return {
        "names": [[*labels, UNKNOWN][i] for i in shown],
        "rows": [[*zip(row[shown], row[shown] / max(row.sum(), 1), strict=True)] for row in counts],
        "whole": len(shown) == size,
    }


def _mistakes(
    results: TestResults, predictions: Sequence[Prediction], players: Players
) -> dict[str, list[Any]]:
    """By kind, the worst predictions, each beside its player."""
    rows = {p.id: row for p, row in zip(predictions, results.rows.tolist(), strict=True)}
    wrong = [p for p in predictions if p.decision != p.label]
    by_margin = sorted(wrong, key=lambda p: p.threshold - p.score)
    by_confidence = sorted(wrong, key=lambda p: -p.confidence)
    confused = [p for p in by_confidence if UNKNOWN not in (p.label, p.decision)]
    rejected = [p for p in by_margin[::-1] if p.decision == UNKNOWN]
    kinds = {
        "Wrong intent, most confident first": confused,
        "Unknown clips accepted, most familiar first": [p for p in by_margin if p.label == UNKNOWN],
        "Known clips rejected, least familiar first": rejected,
    }
    return {
        title: [(p, players.of(rows[p.id])) for p in found[:MISTAKES_SHOWN]]
        for title, found in kinds.items()
        if found
    }
