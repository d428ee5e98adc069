"""What the report of a comparison shows."""

from collections.abc import Sequence
from typing import Any

from mintood.train.evaluation.differences import Difference, describe_differences
from mintood.train.evaluation.report import figures, render
from mintood.train.evaluation.summaries import PAPER_COLUMNS, VariantSummary, measured


def comparison_report(
    rows: Sequence[VariantSummary], differences: Sequence[Difference], **facts: Any
) -> str:
    """`facts` are the name of the `store`, the number of `unfinished` runs, and `notices`."""
    columns = measured(PAPER_COLUMNS, rows)
    names = [row.name for row in rows]
    plots = {
        title: figures.ranking(names, [row.values(name) for row in rows], title)
        for name, title in (("accuracy", "accuracy, %"), ("auroc", "AUROC, %"))
        if name in columns
    }
    means = {name: [row.means[name] for row in rows if name in row.means] for name in columns}
    best = {name: (min if name in ("fpr95", "der") else max)(means[name]) for name in columns}
    facts["differences"] = describe_differences(differences)
    return render("comparison", rows=rows, columns=columns, best=best, plots=plots, **facts)
