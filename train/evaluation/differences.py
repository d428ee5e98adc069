"""Whether a comparison's differences are more than the noise of test clips and of seeds."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from mintood.runtime.spreadsheet import to_csv
from mintood.train.evaluation.intervals import COMPARED, LEVEL

Runs = Mapping[int, dict[str, Any]]
"""One variant's metrics, by seed."""
_SPOKEN_OF = {"accuracy": "accuracy", "auroc": "AUROC"}


class Difference(NamedTuple):
    """How far the best variant is ahead of another, in points, with a 95% interval."""

    metric: str
    best: str
    other: str
    lead: float
    low: float
    high: float
    seeds: int

    @property
    def is_real(self) -> bool:
        return self.low > 0


def find_differences(variants: Mapping[str, Runs]) -> list[Difference]:
    """Only runs that have one seed and the same test clips are set against each other."""
    found = []
    for metric in COMPARED:
        means = {
            name: fmean(values)
            for name, runs in variants.items()
            if (values := [x["test"][metric] for x in runs.values() if metric in x["test"]])
        }
        best, *others = sorted(means, key=means.__getitem__, reverse=True) or [""]
        for other in others:
            pairs = [
                (run, rival)
                for seed, run in variants[best].items()
                if (rival := variants[other].get(seed)) and metric in run["test"]
                if run["jackknife"]["clips"] == rival.get("jackknife", {}).get("clips")
            ]
            if pairs and min(len(run["jackknife"][metric]) for run, _ in pairs) > 1:
                found.append(Difference(metric, best, other, *_paired(pairs, metric), len(pairs)))
    return found


def _paired(pairs: Sequence[tuple[Any, Any]], metric: str) -> tuple[float, float, float]:
    """The jackknife's variance of the lead, plus the seeds', with Satterthwaite's degrees."""
    leads = np.array([a["test"][metric] - b["test"][metric] for a, b in pairs])
    without = [np.subtract(a["jackknife"][metric], b["jackknife"][metric]) for a, b in pairs]
    if len({a["jackknife"]["clips"] for a, _ in pairs}) == 1:
        without = [np.mean(without, 0)]
    parts = [(fmean((len(x) - 1) * x.var() for x in without), len(without[0]) - 1)]
    if len(leads) > 1:
        parts.append((leads.var(ddof=1) / len(leads), len(leads) - 1))
    variance, lead = sum(part for part, _ in parts), float(leads.mean())
    degrees = variance**2 / sum(part**2 / n for part, n in parts) if variance > 1e-12 else 1
    margin = float(stdtrit(degrees, (1 + LEVEL) / 2) * math.sqrt(variance))
    return lead, lead - margin, lead + margin


def describe_differences(differences: Sequence[Difference]) -> list[str]:
    lines = [
        f"{x.best} leads {x.other} by {x.lead:.1f} in {_SPOKEN_OF[x.metric]} (95% interval "
        f"{x.low:.1f} to {x.high:.1f}): {'more than noise' if x.is_real else 'within the noise'}."
        for x in differences
        if x.metric in _SPOKEN_OF
    ]
    if any(x.seeds == 1 for x in differences):
        lines.append(
            "With one seed, that is the test clips' noise alone. --seed 0,1,2 adds training's."
        )
    return lines


def differences_table(differences: Sequence[Difference]) -> str:
    rows = ([*x, str(x.is_real).lower()] for x in differences)
    return to_csv([*Difference._fields, "more_than_noise"], rows)
