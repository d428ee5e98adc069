"""The frozen classifiers and their stacking, on arrays."""

import numpy as np
import pytest
from scipy.special import softmax

from mintood.train.openset.ridge import (
    WORDS_KERNEL,
    Kernel,
    KernelRidge,
    Trials,
    ViewScores,
    size_effect,
)
from mintood.train.openset.rule import OOD
from mintood.train.openset.stacking import Stack
from mintood.train.openset.views import NGrams, Vectors


def fit(view, targets, *arguments, trials=None):
    none = np.zeros(len(targets), bool)
    return KernelRidge.fit(view, targets, *arguments, trials or Trials(none[None][:0], none, none))


def test_trials_are_fits_on_fewer_clips_and_without_a_class():
    rng, targets = np.random.default_rng(0), np.arange(60) % 3
    view = Vectors.fit((np.eye(8)[targets] + rng.normal(size=(60, 8))).astype(np.float32))
    first = np.arange(60) < 30
    trials = Trials(first[None], np.isin(np.arange(60), [4, 50]), targets == 2)
    found = fit(view, targets, np.arange(60), 3, Kernel(1, (0.1,)), trials=trials)
    kernel = np.exp(view.training.astype(float) @ view.training.T - 1)

    def outputs(rows, rest):
        ridged = kernel[rest][:, rest] + 0.1 * np.eye(rest.sum())
        return kernel[rows][..., rest] @ np.linalg.solve(ridged, np.eye(3)[targets[rest]])

    expected = [outputs(4, first & (np.arange(60) != 4)), outputs(50, first)]
    np.testing.assert_allclose(found.by_subset[0], expected, atol=1e-4)
    np.testing.assert_allclose(
        found.stand_ins.logits, outputs(targets == 2, targets != 2), atol=1e-4
    )


def test_held_out_scores_are_those_of_a_fit_without_the_group():
    rng = np.random.default_rng(0)
    targets, groups = np.tile([0, 1, OOD], 20), np.append(np.arange(45) // 9, 5 + np.arange(15))
    view = Vectors.fit((np.eye(8)[targets] + rng.normal(size=(60, 8))).astype(np.float32))
    found = fit(view, targets, groups, 2, Kernel(1.5, (0.1,))).held_out
    cosines = view.training.astype(float) @ view.training.T
    kernel, wanted = np.exp(1.5 * (cosines - 1)), np.eye(3)[targets]
    for group in set(groups):
        out, rest = groups == group, groups != group
        solved = np.linalg.solve(kernel[rest][:, rest] + 0.1 * np.eye(rest.sum()), wanted[rest])
        expected = kernel[out][:, rest] @ solved
        np.testing.assert_allclose(found.logits[out], expected[:, :2], atol=1e-4)
        np.testing.assert_allclose(found.unknown[out], expected[:, 2], atol=1e-4)
        np.testing.assert_allclose(found.density[out], expected.sum(1), atol=1e-4)
        nearest = cosines[out][:, rest & (targets != OOD)].max(1)
        np.testing.assert_allclose(found.nearest[out], nearest, atol=1e-5)


@pytest.mark.parametrize(("wrong", "least", "most"), [(0, 0.9, 1), (0.5, 0, 0.6)])
def test_noisy_labels_are_fitted_less_closely(wrong, least, most):
    rng = np.random.default_rng(0)
    truth = np.arange(300) % 3
    points = (np.eye(40)[truth] * 8 + rng.normal(size=(300, 40))).astype(np.float32)
    targets = np.where(rng.random(300) < wrong, rng.integers(3, size=300), truth)
    kind = Kernel(1, (0.01, 3))
    classifier = fit(Vectors.fit(points), targets, np.arange(300), 3, kind).classifier
    assert least < classifier.score(points).logits[np.arange(300), targets].mean() <= most + 1e-3


def test_ngrams_survive_typing_errors():
    texts = ["cancel my order", "cancel it", "where is my parcel", "parcel is late"]
    targets = np.array([0, 0, 1, 1])
    classifier = fit(NGrams.fit(texts), targets, np.arange(4), 2, WORDS_KERNEL).classifier
    found = classifier.score(["CANCLE", "my parcle", "xyzzy", "cancel it"])
    assert found.logits[:2].argmax(1).tolist() == [0, 1]
    assert found.nearest[2:] == pytest.approx([0, 1], abs=0.05)


def test_only_a_small_size_lowers_a_class():
    sizes = np.array([4, 4, 60, 900])
    targets = np.repeat(np.arange(4), sizes)
    effect = size_effect(np.array([0.0, 0, 1, 1])[targets], targets, sizes, -3)
    assert effect == pytest.approx([-1, -1, 0, 0], abs=0.03)
    assert not size_effect(np.array([1.0, 1, 0, 0])[targets], targets, sizes, -3).any()
    assert size_effect(np.ones(9), np.ones(9, int), np.array([1, 100]), -3)[0] < -2


def test_stacking_silences_noise_and_is_calibrated():
    rng = np.random.default_rng(0)
    targets = rng.integers(4, size=8000)
    # For these the true posterior is softmax(2 * first + second + network).
    first, second, noise, network = (
        signal * np.eye(4)[targets] + rng.normal(size=(8000, 4)) for signal in (2, 1, 0, 1)
    )
    views = [ViewScores(0.2 * np.sinh(x), *[None] * 4) for x in (3 * first, second, noise)]
    stack = Stack.fit(views, 0, targets, np.arange(8000) < 6000, network)
    assert stack.weights * [3, 1, 1, 1] == pytest.approx([2, 1, 0, 1], abs=0.15)
    found = softmax(stack.logits(views, network), 1)
    assert found.max(1).mean() == pytest.approx((found.argmax(1) == targets).mean(), abs=0.01)
