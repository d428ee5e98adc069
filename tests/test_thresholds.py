"""The per-class rules against their definitions, and against one another."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mintood.train.openset.thresholds.nsga2 import search
from mintood.train.openset.thresholds.objectives import ClassOutcomes, normal_threshold, pareto
from mintood.train.openset.thresholds.per_class import Outcomes
from mintood.train.settings import Settings

PROBABILITIES = st.lists(st.integers(1, 20).map(lambda number: number / 20), max_size=8).map(sorted)
CLASSES = st.tuples(PROBABILITIES, PROBABILITIES, PROBABILITIES).map(
    lambda each: ClassOutcomes(*map(np.array, each))
)


def objectives(own, threshold):
    right, wrong = (sum(each > threshold) for each in (own.true_positives, own.false_positives))
    return right and right / (
        len(own.true_positives) + len(own.false_negatives)
    ), right and right / (right + wrong)


def outcomes(classes, clips, seed=0):
    """A classifier that is right four times in five, and surer when it is."""
    rng = np.random.default_rng(seed)
    truth = np.arange(clips) % classes
    right = rng.random(clips) < 0.8
    predicted = np.where(right, truth, (truth + rng.integers(1, classes, clips)) % classes)
    return Outcomes(truth, predicted, rng.beta(np.where(right, 5, 2), 2), rng.gamma(9, 0.2, clips))


@given(CLASSES)
def test_the_exact_front_is_what_trying_every_threshold_finds(own):
    tops = {objectives(own, each): each for each in np.arange(10, 91) / 100}
    unbeaten = sorted(
        top
        for pair, top in tops.items()
        if not any(other != pair and min(np.subtract(other, pair)) >= 0 for other in tops)
    )
    front = own.front(0.9)
    assert [objectives(own, each) for each in front] == [objectives(own, t) for t in unbeaten]
    assert front == pytest.approx(unbeaten, abs=0.0101)
    assert all(front >= unbeaten)


@given(CLASSES)
def test_normal_thresholding_is_the_papers(own):
    merits = {
        each / 100: (sum(own.true_positives > each / 100), -sum(own.false_negatives > each / 100))
        for each in range(10, 100)
    }
    best = [threshold for threshold in merits if merits[threshold] == max(merits.values())]
    assert (normal_threshold(own, largest=False), normal_threshold(own, largest=True)) == (
        best[0],
        best[-1],
    )


@pytest.mark.parametrize("number", range(8))
def test_nsga2_finds_the_exact_fronts_answer(number):
    own = outcomes(8, 400).of_class(number)
    exact, found = pareto(own, 0.9), search(own, 0.9, np.random.default_rng(number))
    assert len(own.front(0.9)) > 1
    assert objectives(own, found) == objectives(own, exact)
    assert exact - 0.02 < found <= exact


def test_on_a_perfect_fit_pareto_is_nt_with_the_largest_tie():
    own = ClassOutcomes(np.array([0.834, 0.95, 0.99]), np.array([]), np.array([]))
    assert (normal_threshold(own, largest=False), normal_threshold(own, largest=True)) == (
        0.1,
        0.83,
    )
    assert pareto(own, 0.9) == pytest.approx(0.834)


def test_adbs_radii_are_where_its_descent_ends():
    seen = outcomes(3, 303)
    raw, distances = torch.randn(3, generator=torch.manual_seed(0)), torch.tensor(seen.distance)
    optimiser = torch.optim.Adam([raw.requires_grad_()], 0.05)
    for step in range(600):
        optimiser.param_groups[0]["lr"] = 0.05 if step < 400 else 0.002
        optimiser.zero_grad()
        radii = torch.nn.functional.softplus(raw)
        (distances - radii[seen.truth]).abs().mean().backward()
        optimiser.step()
    ours = seen.thresholds(3, Settings(threshold="adb"))
    assert -ours == pytest.approx(radii.detach().numpy(), abs=0.01)


@pytest.mark.parametrize("rule", ["nt", "pareto", "adb"])
def test_a_small_class_takes_the_threshold_for_all(rule):
    seen = outcomes(2, 200)
    seen = replace(seen, truth=np.where(np.arange(200) < 4, 2, seen.truth))
    together = {
        "nt": normal_threshold(seen.of_class(None), largest=False),
        "pareto": pareto(seen.of_class(None), 0.9),
        "adb": -np.median(seen.distance),
    }
    assert seen.fitted_on(3) == [0, 1, None]
    assert len(seen.of_class(None).true_positives) == (seen.truth == seen.predicted).sum()
    assert seen.thresholds(3, Settings(threshold=rule))[2] == together[rule]
