"""A comparison's means and deviations, as CSV, Markdown and LaTeX."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, stdev

from mintood.runtime.spreadsheet import to_csv

PAPER_COLUMNS = {
    "accuracy": "ACC",
    "weighted_f1": "WF1",
    "weighted_precision": "WP",
    "f1": "F1",
    "precision": "P",
    "recall": "R",
    "fpr95": "FPR95",
    "der": "DER",
    "aupr_in": "AUPR-In",
    "aupr_out": "AUPR-Out",
    "auroc": "AUROC",
}
_MARKDOWN = r"[\\`*_\[\]<>|$&~!]"
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
_LATEX |= {sign: f"\\{sign}" for sign in "&%$#_{}"}


@dataclass(frozen=True)
class VariantSummary:
    name: str
    tests: Mapping[str, Mapping[str, float]]
    """Each run's test metrics, by its subfolder."""

    def values(self, metric: str) -> list[float]:
        return [test[metric] for test in self.tests.values() if metric in test]

    @cached_property
    def means(self) -> dict[str, float]:
        return {metric: fmean(self.values(metric)) for metric in next(iter(self.tests.values()))}

    @cached_property
    def deviations(self) -> dict[str, float]:
        """Sample standard deviations. One run has none."""
        return {m: stdev(self.values(m)) for m in self.means if len(self.values(m)) > 1}

    def cell(self, metric: str, plus_minus: str = "±") -> str:
        if metric not in self.means:
            return ""
        spread = f" {plus_minus} {self.deviations[metric]:.2f}" if metric in self.deviations else ""
        return f"{self.means[metric]:.2f}{spread}"


def measured(titles: Mapping[str, str], rows: Sequence[VariantSummary]) -> dict[str, str]:
    """The metrics that some row has, with their titles."""
    return {name: title for name, title in titles.items() if any(name in row.means for row in rows)}


def summary_files(rows: Sequence[VariantSummary]) -> dict[str, str]:
    """The content of each, by its name."""
    metrics = list(dict.fromkeys(metric for row in rows for metric in row.means))
    header = ["name", "runs", *(f"{m}_{kind}" for m in metrics for kind in ("mean", "std"))]
    figures = [[of.get(m) for m in metrics for of in (r.means, r.deviations)] for r in rows]
    cells = [[row.name, len(row.tests), *own] for row, own in zip(rows, figures, strict=True)]

    head, *body = _table(rows, lambda text: re.sub(_MARKDOWN, r"\\\g<0>", text), "±")
    markdown = [head, ["---", *["---:"] * (len(head) - 1)], *body]
    head, *body = _table(rows, lambda text: text.translate(str.maketrans(_LATEX)), r"$\pm$")
    latex = [f"\\begin{{tabular}}{{l{'r' * (len(head) - 1)}}}", r"\hline"]
    latex += [" & ".join(head) + r" \\ \hline", *(" & ".join(line) + r" \\" for line in body)]
    return {
        "summary.csv": to_csv(header, cells),
        "summary.md": "".join(f"| {' | '.join(line)} |\n" for line in markdown),
        "summary.tex": "\n".join([*latex, r"\hline", "\\end{tabular}\n"]),
    }


def _table(
    rows: Sequence[VariantSummary], escape: Callable[[str], str], plus_minus: str
) -> list[list[str]]:
    metrics = measured(PAPER_COLUMNS, rows)
    table = [["Method", "Runs", *metrics.values()]]
    for row in rows:
        cells = [row.cell(metric, plus_minus) for metric in metrics]
        table.append([escape(" ".join(row.name.split())), str(len(row.tests)), *cells])
    return table
