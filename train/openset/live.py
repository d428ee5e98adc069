"""Setting a calibration's thresholds and confidences anew, on labelled clips of live traffic."""

from dataclasses import replace

import numpy as np

from mintood.train.openset.calibration import Calibration
from mintood.train.openset.decisions import Scored
from mintood.train.openset.rule import OOD
from mintood.train.openset.stacking import fit_weights
from mintood.train.openset.thresholds.cost import CostClips
from mintood.train.openset.thresholds.per_class import Outcomes

PRIOR_CLIPS = 5
"""How firmly the confidences are drawn to what they were."""


def recalibrated(clips: Scored, truth: np.ndarray, seed: int) -> Calibration:
    """The calibration that scored `clips`, for clips like them. No score or intent changes."""
    old, known = clips.calibration, truth != OOD
    logs = np.log(clips.probabilities[known].clip(1e-30))
    (sharpness,), _ = fit_weights([logs], truth[known], np.ones(1), lambda x: PRIOR_CLIPS * (x - 1))
    is_right = clips.probabilities[known].argmax(1) == truth[known]
    costs = {}
    for name, scores in clips.scores.items():
        if not known.all():
            costs[name] = CostClips(scores[known], scores[~known], is_right, 1 - known.mean())
        elif name in old.cost_clips:  # the unknown clips of training still serve
            costs[name] = replace(old.cost_clips[name], known=scores[known], is_right=is_right)
    outcomes = dict(old.outcomes)
    if old.class_means is not None:
        rng = np.random.default_rng(seed)
        outcomes["dev"] = Outcomes.of(clips.outputs.take(known), truth[known], old.class_means, rng)
    return replace(
        old,
        live_scores={name: np.sort(scores[known]) for name, scores in clips.scores.items()},
        sharpness=old.sharpness * float(sharpness),
        cost_clips=costs,
        outcomes=outcomes,
        extrapolates=True,
        cached_thresholds={},
    )
