"""Every metric, in percent. Detection treats known clips as the positives."""

import numpy as np
from sklearn import metrics as sk

from mintood.train.openset.rule import OOD


def classification(truth: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """On known clips, with no rejection."""
    precision, recall, f1, support = sk.precision_recall_fscore_support(
        truth, predicted, zero_division=0
    )
    return _percent(
        accuracy=(truth == predicted).mean(),
        f1=f1.mean(),
        precision=precision.mean(),
        recall=recall.mean(),
        weighted_f1=np.average(f1, weights=support),
        weighted_precision=np.average(precision, weights=support),
    )


def detection(known: np.ndarray, scores: np.ndarray) -> dict[str, float]:
    """How well `scores` tell the clips where `known` is true from the others."""
    false, true, _ = sk.roc_curve(known, scores, drop_intermediate=False)
    enough = np.flatnonzero(true >= 0.95)
    # The published DER weighs each kind of error by the other kind's share of the test set.
    swapped = (1 - known.mean()) * (1 - true) + known.mean() * false
    return _percent(
        auroc=sk.auc(false, true),
        fpr95=false[enough[0]],
        der=(1 - true[enough[0]] + false[enough[0]]) / 2,
        der_published=swapped[enough].min(),
        aupr_in=_area_under_precision(known, scores),
        aupr_out=_area_under_precision(~known, -scores),
    )


def after_rejection(truth: np.ndarray, decided: np.ndarray) -> dict[str, float]:
    """On all test clips, with "unknown" as one more class."""
    classes, known = np.unique(truth), truth != OOD
    f1 = sk.f1_score(truth, decided, labels=classes, average=None, zero_division=0)
    metrics = {"open_accuracy": (truth == decided).mean(), "open_f1": f1.mean()}
    if known.any():
        metrics["known_f1"] = f1[classes != OOD].mean()
        metrics["known_accepted"] = (decided[known] != OOD).mean()
    if not known.all():
        metrics |= {"unknown_f1": f1[0], "unknown_rejected": (decided[~known] == OOD).mean()}
    if (accepted := decided != OOD).any():
        metrics["accepted_error"] = (truth != decided)[accepted].mean()
    return _percent(**metrics, rejected=(decided == OOD).mean())


def calibration_error(right: np.ndarray, confidences: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, over 15 bins of equal width."""
    bins = (confidences * 15).astype(int).clip(max=14)
    return 100 * float(abs(np.bincount(bins, confidences - right)).sum() / len(right))


def _area_under_precision(positive: np.ndarray, scores: np.ndarray) -> float:
    precision, recall, _ = sk.precision_recall_curve(positive, scores)
    return sk.auc(recall, precision)


def _percent(**shares: float) -> dict[str, float]:
    return {name: 100 * float(share) for name, share in shares.items()}
