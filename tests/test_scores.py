"""Scores and metrics against scikit-learn, pytorch-ood and sums done by hand."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytorch_ood import detector
from pytorch_ood.metrics import OODMetrics
from scipy.special import ndtr
from sklearn import metrics as sk
from sklearn.covariance import EmpiricalCovariance, LedoitWolf
from sklearn.preprocessing import normalize

from mintood.train.evaluation.metrics import (
    after_rejection,
    calibration_error,
    classification,
    detection,
)
from mintood.train.openset.gaussians import whiten
from mintood.train.openset.probes import Probe
from mintood.train.openset.scorers import (
    SCORERS,
    LastLayer,
    Outputs,
    TrainingClips,
    fit_statistics,
    score_outputs,
)
from mintood.train.openset.thresholds import quantile

RNG = np.random.default_rng(0)
TARGETS = np.repeat([0, 1, 2], [60, 30, 10])
TRAIN = RNG.normal(size=(3, 10))[TARGETS] * 2 + RNG.normal(size=(100, 10)) @ RNG.normal(
    size=(10, 10)
)
TEST = 3 * RNG.normal(size=(40, 10))
HEAD = LastLayer(RNG.normal(size=(3, 10)), RNG.normal(size=3))


def logits(features):
    return features @ HEAD.weight.T + HEAD.bias


def scored(train=TRAIN, test=TEST, head=HEAD, unit=False, shrinkage=0.0):
    statistics = fit_statistics(TrainingClips(train, logits(train), TARGETS, head, unit, shrinkage))
    return score_outputs(Outputs(test, logits(test)), statistics, SCORERS)


def tensor(array):
    return torch.tensor(array, dtype=torch.float32)


@pytest.mark.parametrize(("unit", "estimator"), [(False, EmpiricalCovariance), (True, LedoitWolf)])
def test_mahalanobis_is_scikit_learns(unit, estimator):
    train, test = (normalize(each) if unit else each for each in (TRAIN, TEST))
    means = np.array([train[number == TARGETS].mean(0) for number in range(3)])
    covariance = estimator(assume_centered=True).fit(train - means[TARGETS])
    expected = -np.min([covariance.mahalanobis(test - mean) for mean in means], 0)
    ours = scored(unit=unit, shrinkage=None if unit else 0.0)
    np.testing.assert_allclose(ours["mahalanobis"], expected, rtol=1e-8)


def test_a_probe_gives_mahalanobis_and_its_gain_over_one_gaussian_for_all_classes():
    train, targets = TRAIN[[*range(10), *range(60, 70), *range(90, 100)]], np.repeat([0, 1, 2], 10)
    train, test = normalize(train), normalize(TEST)
    scores = Probe(*whiten(train, targets, 0.0)).score(TEST)
    means = np.array([train[number == targets].mean(0) for number in range(3)])
    within = EmpiricalCovariance(assume_centered=True).fit(train - means[targets])
    expected = -np.array([within.mahalanobis(test - mean) for mean in means]).T
    overall = EmpiricalCovariance().fit(train).mahalanobis(test)[:, None]
    np.testing.assert_allclose(scores, [expected, expected + overall], rtol=1e-6)


def test_cosine_is_the_angle_under_the_covariance():
    means = np.array([TRAIN[number == TARGETS].mean(0) for number in range(3)])
    root = np.linalg.cholesky(EmpiricalCovariance().fit(TRAIN - means[TARGETS]).precision_)
    points, centres = ((each - means.mean(0)) @ root for each in (TEST, means))
    np.testing.assert_allclose(
        scored()["cosine"], sk.pairwise.cosine_similarity(points, centres).max(1)
    )


def test_calibration_error():
    right, confidences = np.array([1, 0, 1, 1], bool), np.array([0.9, 0.9, 0.5, 1])
    assert calibration_error(right, confidences) == pytest.approx(100 * (0.8 + 0.5 + 0) / 4)


def test_the_coverage_interval_is_what_many_dev_sets_give():
    thresholds = np.sort(np.random.default_rng(0).random((20_000, 59)), 1)[:, 2]
    interval = quantile.coverage_interval(59, 0.95, extrapolate=False)
    expected = 1 - thresholds.mean(), *np.quantile(1 - thresholds, [0.05, 0.95])
    assert interval[1:] == pytest.approx(100 * np.array(expected), abs=0.2)


def test_scores_are_pytorch_oods():
    """Its scores are higher for OOD. Its Mahalanobis is halved, over an undivided scatter."""
    ours = scored()
    for name, kind in {
        "energy": "EnergyBased",
        "msp": "MaxSoftmax",
        "maxlogit": "MaxLogit",
    }.items():
        theirs = getattr(detector, kind)(None).predict_logits(tensor(logits(TEST)))
        np.testing.assert_allclose(ours[name], -theirs, rtol=1e-5)
    vim = detector.ViM(None, 3, *map(tensor, HEAD)).fit_features(
        tensor(TRAIN), torch.tensor(TARGETS)
    )
    np.testing.assert_allclose(ours["vim"], -vim.predict_features(tensor(TEST)), atol=1e-3)
    residual = ((tensor(TEST) - vim.u) @ vim.principal_subspace).norm(dim=1)
    np.testing.assert_allclose(ours["residual"], -residual, rtol=1e-4)
    theirs = detector.Mahalanobis(None).fit_features(tensor(TRAIN), torch.tensor(TARGETS))
    np.testing.assert_allclose(
        ours["mahalanobis"], -2 * len(TRAIN) * theirs.predict_features(tensor(TEST)), rtol=1e-3
    )


def test_under_a_cosine_head_the_residual_is_of_unit_features():
    directions = np.linalg.svd(normalize(TRAIN))[2][3:]
    expected = np.linalg.norm(normalize(TEST) @ directions.T, axis=1)
    np.testing.assert_allclose(scored(head=None)["residual"], -expected)


@pytest.mark.parametrize("factor", [1e-6, 1e4])
@pytest.mark.parametrize("shrinkage", [0.0, None])
def test_scaling_the_features_leaves_mahalanobis_alone(factor, shrinkage):
    scaled = scored(TRAIN * factor, TEST * factor, shrinkage=shrinkage)
    np.testing.assert_allclose(scaled["mahalanobis"], scored(shrinkage=shrinkage)["mahalanobis"])


def test_one_clip_a_class_gives_plain_distances():
    statistics = fit_statistics(TrainingClips(np.eye(3, 5), np.eye(3), np.arange(3)))
    outputs = Outputs(np.array([[1.0, 0, 0, 0, 0], [0, 0, 0, 0, 2]]), np.eye(2, 3))
    found = score_outputs(outputs, statistics, SCORERS)
    assert found["mahalanobis"] == pytest.approx([0, -5])


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4)), min_size=1))
def test_classification_is_scikit_learns(pairs):
    truth, predicted = np.array(pairs).T
    expected = {"accuracy": sk.accuracy_score(truth, predicted)}
    for name in ("f1", "precision", "recall", "weighted_f1", "weighted_precision"):
        measure = getattr(sk, f"{name.removeprefix('weighted_')}_score")
        average = "weighted" if name.startswith("weighted") else "macro"
        expected[name] = measure(truth, predicted, average=average, zero_division=0)
    assert classification(truth, predicted) == pytest.approx(
        {name: 100 * value for name, value in expected.items()}
    )


@given(*[st.lists(st.integers(0, 12), min_size=1, max_size=45)] * 2)
def test_detection_with_ties_against_its_definition(inside, outside):
    inside, outside = np.array(inside), np.array(outside)
    known = np.arange(len(inside) + len(outside)) < len(inside)
    found = detection(known, np.concatenate([inside, outside]))
    rates = [((inside >= t).mean(), (outside >= t).mean()) for t in range(12, -1, -1)]
    rates = [(true, false) for true, false in rates if true >= 0.95]
    wins = (np.sign(inside[:, None] - outside).mean() + 1) / 2
    published = min(len(outside) * (1 - true) + len(inside) * false for true, false in rates)
    assert found["auroc"] == pytest.approx(100 * wins)
    assert found["fpr95"] == pytest.approx(100 * rates[0][1])
    assert found["der"] == pytest.approx(50 * (1 - rates[0][0] + rates[0][1]))
    assert found["der_published"] == pytest.approx(100 * published / len(known))


def test_detection_is_pytorch_oods():
    known = np.arange(300) < 200
    scores = np.random.default_rng(1).normal(size=300) + known
    ours, theirs = detection(known, scores), OODMetrics()
    theirs.update(tensor(-scores), torch.tensor(known).long() - 1)
    found = theirs.compute()
    for name, their_name in {
        "auroc": "AUROC",
        "aupr_in": "AUPR-IN",
        "aupr_out": "AUPR-OUT",
    }.items():
        assert ours[name] == pytest.approx(100 * found[their_name], abs=1e-3)


def test_after_rejection():
    found = after_rejection(np.array([0, 0, 1, 1, -1, -1]), np.array([0, -1, 1, 0, -1, -1]))
    assert found == pytest.approx(
        {
            "open_accuracy": 400 / 6,
            "open_f1": (50 + 200 / 3 + 80) / 3,
            "known_f1": (50 + 200 / 3) / 2,
            "unknown_f1": 80,
            "known_accepted": 75,
            "unknown_rejected": 100,
            "accepted_error": 100 / 3,
            "rejected": 50,
        }
    )


@pytest.mark.parametrize(
    ("clips", "accept", "rank"), [(99, 0.95, 5), (98, 0.95, 4), (19, 0.9, 2), (5, 0.95, 1)]
)
def test_the_threshold_has_the_finite_sample_correction(clips, accept, rank):
    dev = np.arange(1.0, clips + 1)
    assert quantile.threshold(dev, accept, extrapolate=False) == rank
    assert quantile.threshold(dev, 1.0, extrapolate=False) == -np.inf


@pytest.mark.parametrize("clips", [3, 8])
def test_too_few_dev_clips_still_give_the_share_that_was_asked_for(clips):
    draws = np.sort(np.random.default_rng(0).normal(size=(2000, clips)))

    def accepted(extrapolates):
        return ndtr([-quantile.threshold(dev, 0.95, extrapolates) for dev in draws]).mean()

    assert accepted(True) == pytest.approx(0.95, abs=0.01)
    assert accepted(False) == pytest.approx(clips / (clips + 1), abs=0.01)  # formats 1 and 2
