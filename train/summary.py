"""A comparison's means and deviations, as CSV, Markdown and LaTeX."""

import re
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mintood.runtime.outputs import write_output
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
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
_LATEX |= {sign: f"\\{sign}" for sign in "&%$#_{}"}


@dataclass(frozen=True)
class Row:
    name: str
    runs: int
    means: dict[str, float]
    deviations: dict[str, float]
    """Sample standard deviations. One run has none."""

    def cell(self, metric: str, plus_minus: str = "±") -> str:
        if metric not in self.means:
            return ""
        spread = f" {plus_minus} {self.deviations[metric]:.2f}" if metric in self.deviations else ""
        return f"{self.means[metric]:.2f}{spread}"


def summarise(name: str, tests: Sequence[dict[str, float]]) -> Row:
    values = {metric: [test[metric] for test in tests if metric in test] for metric in tests[0]}
    means = {metric: statistics.fmean(each) for metric, each in values.items()}
    deviations = {
        metric: statistics.stdev(each) for metric, each in values.items() if len(each) > 1
    }
    return Row(name, len(tests), means, deviations)


def measured(titles: Mapping[str, str], rows: Sequence[Row]) -> dict[str, str]:
    """Those of the metrics that some row has, with their titles."""
    return {name: title for name, title in titles.items() if any(name in row.means for row in rows)}


def write_summary(rows: Sequence[Row], folder: Path) -> None:
    metrics = list(dict.fromkeys(metric for row in rows for metric in row.means))
    header = [
        "name",
        "runs",
        *(f"{metric}_{kind}" for metric in metrics for kind in ("mean", "std")),
    ]
    cells = (
        [
            row.name,
            row.runs,
            *(each.get(metric) for metric in metrics for each in (row.means, row.deviations)),
        ]
        for row in rows
    )
    write_output(folder / "summary.csv", "summaries", to_csv(header, cells))

    head, *body = _table(rows, _markdown, "±")
    lines = [head, ["---", *["---:"] * (len(head) - 1)], *body]
    write_output(
        folder / "summary.md", "summaries", "".join(f"| {' | '.join(line)} |\n" for line in lines)
    )

    head, *body = _table(rows, _latex, r"$\pm$")
    lines_of_latex = [
        f"\\begin{{tabular}}{{l{'r' * (len(head) - 1)}}}",
        r"\hline",
        " & ".join(head) + r" \\ \hline",
        *(" & ".join(line) + r" \\" for line in body),
        r"\hline",
        "\\end{tabular}\n",
    ]
    write_output(folder / "summary.tex", "summaries", "\n".join(lines_of_latex))


def _table(rows: Sequence[Row], escape: Callable[[str], str], plus_minus: str) -> list[list[str]]:
    metrics = measured(PAPER_COLUMNS, rows)
    body = [
        [
            escape(" ".join(row.name.split())),
            str(row.runs),
            *(row.cell(metric, plus_minus) for metric in metrics),
        ]
        for row in rows
    ]
    return [["Method", "Runs", *metrics.values()], *body]


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|$&~!]", r"\\\g<0>", text)


def _latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in text)
