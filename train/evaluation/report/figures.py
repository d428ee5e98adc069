"""The reports' plots, each as an SVG image in a data URL."""

import base64
import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.manifold import TSNE
from sklearn.metrics import precision_recall_curve, roc_curve
from sklearn.preprocessing import normalize

from mintood.runtime.terminal import printable
from mintood.train.openset.rule import OOD

KNOWN, UNKNOWN, INK = "#2563a8", "#d1611b", "#1d2733"
MAX_POINTS = 800
STYLE: Any = {
    "text.parse_math": False,  # a label's dollar signs are text
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "mintood",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa5b1",
    "legend.frameon": False,
}


def image(width: float, height: float) -> Callable[[Callable[..., None]], Callable[..., str]]:
    """Turns a function that draws on axes into one that returns an image of so many inches."""

    def decorate(draw: Callable[..., None]) -> Callable[..., str]:
        def render(*args: Any) -> str:
            with matplotlib.rc_context(STYLE), warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Glyph")  # the browser's fonts draw the text
                figure, svg = Figure((width, height), layout="constrained"), io.BytesIO()
                draw(figure.subplots(), *args)
                figure.savefig(svg, format="svg", metadata={"Date": None})
            return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()

        return render

    return decorate


@image(4.6, 2.7)
def by_epoch(axes: Axes, curves: Mapping[str, Sequence[float]], title: str, best: int) -> None:
    for (name, values), colour in zip(curves.items(), (KNOWN, "#7fb0de"), strict=False):
        axes.plot(range(1, len(values) + 1), values, ".-", color=colour, label=name)
    axes.axvline(best, color=INK, linestyle=":", label="best on dev")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel="epoch", ylabel=title)
    axes.legend()


@image(9.4, 2.6)
def learning_curve(axes: Axes, points: Sequence[Mapping[str, float]]) -> None:
    clips, accuracies = ([point[name] for point in points] for name in ("clips", "accuracy"))
    axes.semilogx(clips, accuracies, "o-", color=KNOWN)
    axes.set_xticks(clips, [f"{count:,}" for count in clips])
    axes.minorticks_off()
    centre = (max(accuracies) + min(accuracies)) / 2  # so that a flat curve looks flat
    axes.update_datalim([(clips[0], max(centre - 3, 0)), (clips[0], min(centre + 3, 100))])
    axes.autoscale_view()
    axes.set(xlabel="labelled clips", ylabel="held-out accuracy, %")


@image(9.4, 2.8)
def distributions(
    axes: Axes, margins: np.ndarray, known: np.ndarray, threshold: float, title: str
) -> None:
    low, high = np.percentile(margins, [0.5, 100])
    if np.isfinite(threshold):
        low, high = min(low, threshold), max(high, threshold)
        axes.axvline(threshold, color=INK, linestyle="--", label="threshold")
    edges = np.histogram_bin_edges([low, high], min(60, 10 + len(margins) // 8))
    for name, rows, colour in (("known", known, KNOWN), ("unknown", ~known, UNKNOWN)):
        if rows.any():
            counts = np.histogram(margins[rows].clip(low), edges)[0]
            axes.stairs(
                100 * counts / rows.sum(), edges, fill=True, color=colour, alpha=0.55, label=name
            )
    axes.set(xlabel=title, ylabel="% of clips")
    axes.legend()


@image(4.6, 3.4)
def roc(axes: Axes, known: np.ndarray, scores: np.ndarray, accepted: np.ndarray) -> None:
    false, true, _ = roc_curve(known, scores)
    axes.plot([0, 100], [0, 100], color="#c5ccd4", linestyle=":")
    axes.plot(100 * false, 100 * true, color=KNOWN)
    at = 100 * accepted[~known].mean(), 100 * accepted[known].mean()
    axes.plot(*at, "o", color=INK, label="at the threshold")
    axes.set(xlabel="unknown clips accepted, %", ylabel="known clips accepted, %")
    axes.legend(loc="lower right")


@image(4.6, 3.4)
def precision_recall(axes: Axes, known: np.ndarray, scores: np.ndarray) -> None:
    sides = ("finding known", known, scores, KNOWN), ("finding unknown", ~known, -scores, UNKNOWN)
    for name, positive, values, colour in sides:
        precision, recall, _ = precision_recall_curve(positive, values)
        axes.plot(100 * recall, 100 * precision, color=colour, label=name)
    axes.set(xlabel="recall, %", ylabel="precision, %", ylim=(0, 102))
    axes.legend(loc="lower left")


@image(9.4, 3.2)
def coverage(
    axes: Axes, scores: np.ndarray, wrong: np.ndarray, rules: Mapping[str, Mapping[str, float]]
) -> None:
    """The error among the accepted clips, as ever less familiar ones are let in."""
    counts = np.arange(1, len(scores) + 1)
    errors = np.cumsum(wrong[np.argsort(-scores, kind="stable")]) / counts
    axes.plot(100 * counts / len(scores), 100 * errors, color=KNOWN, label="the score in use")
    for (name, found), marker in zip(rules.items(), "os^DvPX", strict=False):
        at = 100 - found["rejected"], found.get("accepted_error", 0)
        axes.plot(*at, marker, color=UNKNOWN, fillstyle="none", markersize=8, label=name)
    axes.set(xlabel="clips accepted, %", ylabel="errors among them, %", xlim=(0, 101), ylim=0)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))


@image(9.4, 5.4)
def feature_map(axes: Axes, features: np.ndarray, truth: np.ndarray, labels: Sequence[str]) -> None:
    rows = np.random.default_rng(0).permutation(len(truth))[:MAX_POINTS]
    features, truth = normalize(features[rows]), truth[rows]
    # A random start: t-SNE's usual one divides by the features' spread, which may be zero.
    layout = TSNE(
        perplexity=min(30, (len(rows) - 1) / 3), max_iter=500, init="random", random_state=0
    )
    points = layout.fit_transform(features)
    if (truth == OOD).any():
        x, y = points[truth == OOD].T
        axes.scatter(x, y, s=14, marker="x", color="#7b8794", linewidths=0.7, label="unknown")
        axes.legend(loc="upper left")
    palette = matplotlib.colormaps["tab10" if len(labels) <= 10 else "tab20"]
    plate = {"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 1}
    style: Any = {"textcoords": "offset points", "ha": "center", "fontsize": 8, "bbox": plate}
    for number in np.unique(truth[truth != OOD]):
        members = points[truth == number]
        axes.scatter(
            members[:, 0], members[:, 1], s=16, color=palette(number % palette.N), linewidths=0
        )
        centre = members[np.linalg.norm(members - np.median(members, 0), axis=1).argmin()]
        axes.annotate(_short(labels[number]), centre, (0, 5), **style)
    axes.set_axis_off()


def ranking(names: Sequence[str], runs: Sequence[Sequence[float]], title: str) -> str:
    """A line for each variant: a dot for each run, and a bar at their mean."""

    @image(4.6, 0.7 + 0.26 * len(names))
    def draw(axes: Axes) -> None:
        for line, values in enumerate(runs):
            axes.plot(values, [line] * len(values), "o", color=KNOWN, alpha=0.5)
            if values:
                axes.plot(np.mean(values), line, "|", color=INK, markersize=12)
        axes.set_yticks(range(len(names)), [_short(name) for name in names])
        axes.set(xlabel=title, ylim=(len(names) - 0.5, -0.5))
        axes.grid(axis="y", color="#edf0f3")

    return draw()


def _short(text: str) -> str:
    """XML has no way to write control characters."""
    text = printable(text)
    return text if len(text) <= 28 else f"{text[:27]}…"
