"""Gathering what the pages show. Jinja escapes all of it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from sklearn.metrics import precision_recall_fscore_support

from mintood.runtime.files import write_atomically
from mintood.runtime.outputs import write_output
from mintood.runtime.terminal import printable
from mintood.train.copies import describe_copies
from mintood.train.decisions import Tested, mean_weights
from mintood.train.model import Model
from mintood.train.report import figures
from mintood.train.settings import Settings
from mintood.train.summary import PAPER_COLUMNS, Row, measured
from mintood.train.task import OOD, UNKNOWN
from mintood.train.thresholds.tally import GRID

MISTAKES_SHOWN = 10
MOST_FRONTS = 200
MOST_CLASSES_IN_THE_MATRIX = 80
FEWEST_CLIPS_TO_MAP = 5


def write_run_report(
    folder: Path,
    config: dict[str, Any],
    metrics: dict[str, Any],
    tested: Tested | None,
    model: Model,
) -> None:
    epochs, best = [each for each in metrics["epochs"] if not each["member"]], metrics["best_epoch"]

    def curve(name: str) -> list[float]:
        return [epoch[name] for epoch in epochs]

    plots = {
        "loss": figures.by_epoch({"training loss": curve("loss")}, "loss", best),
        "dev": figures.by_epoch(
            {"accuracy": curve("dev_accuracy"), "macro-F1": curve("dev_f1")}, "dev, %", best
        ),
    }
    page: dict[str, Any] = {"classes": [], "confusion": None, "mistakes": {}}
    if tested:
        labels = config["labels"]
        plots |= _test_plots(tested, labels, model.network.settings, metrics["thresholds"])
        page = {
            "classes": _by_class(tested, labels),
            "confusion": _confusion(tested, labels),
            "mistakes": _mistakes(tested),
        }
    page["fronts"] = _fronts(model)
    page["copies"] = describe_copies(metrics)
    html = _render("run", config=config, metrics=metrics, plots=plots, **page)
    write_atomically(folder / "report.html", html)


def write_comparison_report(
    folder: Path,
    store: str,
    rows: Sequence[Row],
    runs: Mapping[str, Mapping[str, Any]],
    unfinished: int,
    notices: Sequence[str],
) -> None:
    """`runs` has, for each variant, the test metrics of each of its subfolders."""
    columns = measured(PAPER_COLUMNS, rows)
    plots = {
        title: figures.ranking(
            list(runs),
            [[test[name] for test in each.values() if name in test] for each in runs.values()],
            title,
        )
        for name, title in (("accuracy", "accuracy, %"), ("auroc", "AUROC, %"))
        if name in columns
    }
    best = {
        name: (min if name in ("fpr95", "der") else max)(
            row.means[name] for row in rows if name in row.means
        )
        for name in columns
    }
    html = _render(
        "comparison",
        store=store,
        rows=rows,
        runs=runs,
        columns=columns,
        best=best,
        plots=plots,
        unfinished=unfinished,
        notices=notices,
    )
    write_output(folder / "report.html", "summaries", html)


def _render(template: str, **facts: Any) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return printable(environment.get_template(f"{template}.jinja").render(facts))


def _test_plots(
    tested: Tested, labels: Sequence[str], rule: Settings, rules: Mapping[str, Any]
) -> dict[str, str]:
    scorer = rule.scorer if rule.threshold == "quantile" else rule.threshold
    truth, verdicts = tested.truth, tested.verdicts
    known, scores, thresholds = truth != OOD, verdicts.score, np.unique(verdicts.thresholds)
    if len(thresholds) == 1:
        plots = {"scores": figures.distributions(scores, known, thresholds[0], f"{scorer} score")}
    else:
        title = f"{scorer} score minus the clip's own threshold"
        plots = {"scores": figures.distributions(scores - verdicts.thresholds, known, 0, title)}
    if known.any() and not known.all():
        scores = verdicts.ranking
        plots["roc"] = figures.roc(known, scores, verdicts.decisions != OOD)
        plots["precision"] = figures.precision_recall(known, scores)
    plots["coverage"] = figures.coverage(verdicts.ranking, verdicts.intents != truth, rules)
    if len(truth) >= FEWEST_CLIPS_TO_MAP:
        plots["map"] = figures.feature_map(tested.features, truth, labels)
    return plots


def _fronts(model: Model) -> list[dict[str, Any]]:
    """Each class's objectives over all thresholds, its front, and the threshold chosen on it."""
    calibration, rule = model.calibrations[model.modalities], model.network.settings
    names = dict.fromkeys(["nt", "pareto", *[rule.threshold] * (rule.threshold != "quantile")])
    fitted = {name: calibration.class_thresholds(replace(rule, threshold=name)) for name in names}
    chosen = fitted[rule.threshold if rule.threshold in ("nt", "nsga2") else "pareto"]
    evidence, fronts = calibration.evidence[rule.threshold_split], []
    for number, owner in enumerate(evidence.owners(len(model.labels))[:MOST_FRONTS]):
        tally = evidence.tally(owner)
        front = tally.front(rule.threshold_cap)
        lines = GRID[rule.threshold_cap >= GRID], front[:: len(front) // 40 + 1], chosen[[number]]
        curve, dots, (ring,) = (np.round(100 * tally.objectives(each), 1) for each in lines)
        fronts.append(
            {
                "name": model.labels[number],
                "shared": owner is None,
                "curve": dict.fromkeys(map(tuple, curve.tolist())),
                "dots": dots.tolist(),
                "ring": ring.tolist(),
                "thresholds": {name: each[number] for name, each in fitted.items()},
            }
        )
    return fronts


def _by_class(tested: Tested, labels: Sequence[str]) -> list[dict[str, Any]]:
    truth, verdicts = tested.truth, tested.verdicts
    known, accepted = truth != OOD, verdicts.decisions != OOD
    measures = {}
    if known.any():
        found = precision_recall_fscore_support(
            truth[known],
            verdicts.intents[known],
            labels=range(len(labels)),
            average=None,
            zero_division=0,
        )
        measures = dict(zip(("precision", "recall", "f1"), found[:3], strict=True))
    return [
        {
            "name": UNKNOWN if number == OOD else labels[number],
            "clips": int(rows.sum()),
            "accepted": accepted[rows].mean(),
            "measures": [] if number == OOD else [values[number] for values in measures.values()],
            "weights": mean_weights([*compress(tested.predictions, rows)]).values(),
        }
        for number in [*range(len(labels)), OOD]
        if (rows := truth == number).any()
    ]


def _confusion(tested: Tested, labels: Sequence[str]) -> dict[str, Any]:
    size = len(labels) + 1  # unknown is the last
    truth, decided = tested.truth % size, tested.verdicts.decisions % size
    errors = np.bincount(np.append(truth, decided)[np.tile(truth != decided, 2)], minlength=size)
    shown = np.sort(np.argsort(-errors, kind="stable")[:MOST_CLASSES_IN_THE_MATRIX])
    counts = [np.bincount(decided[truth == number], minlength=size) for number in shown]
    return {
        "names": [[*labels, UNKNOWN][at] for at in shown],
        "rows": [[(count, count / max(row.sum(), 1)) for count in row[shown]] for row in counts],
        "whole": len(shown) == size,
    }


def _mistakes(tested: Tested) -> dict[str, list[Any]]:
    wrong = [each for each in tested.predictions if each.decision != each.label]
    by_margin = sorted(wrong, key=lambda each: each.threshold - each.score)
    by_confidence = sorted(wrong, key=lambda each: -each.confidence)
    kinds = {
        "Wrong intent, most confident first": [
            each for each in by_confidence if UNKNOWN not in (each.label, each.decision)
        ],
        "Unknown clips accepted, most familiar first": [
            each for each in by_margin if each.label == UNKNOWN
        ],
        "Known clips rejected, least familiar first": [
            each for each in by_margin[::-1] if each.decision == UNKNOWN
        ],
    }
    return {title: found[:MISTAKES_SHOWN] for title, found in kinds.items() if found}
