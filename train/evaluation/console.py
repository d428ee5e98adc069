"""The short tables that `mintood-train` ends with."""

from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table

from mintood.runtime.terminal import printable
from mintood.train.evaluation.advice import describe_speakers
from mintood.train.evaluation.copies import describe_copies
from mintood.train.evaluation.differences import Difference, describe_differences
from mintood.train.evaluation.intervals import describe_interval
from mintood.train.evaluation.promise import describe_promise
from mintood.train.evaluation.summaries import VariantSummary, measured

SHOWN = {
    "accuracy": "Accuracy on known clips",
    "f1": "Macro-F1 on known clips",
    "auroc": "AUROC, known against unknown",
    "fpr95": "FPR95 (lower is better)",
    "known_accepted": "Known clips accepted",
    "unknown_rejected": "Unknown clips rejected",
    "open_accuracy": "Accuracy after rejection",
    "open_f1": "Macro-F1 after rejection",
}
COMPARED = {"accuracy": "Accuracy", "f1": "Macro-F1", "auroc": "AUROC", "fpr95": "FPR95"}
COMPARED |= {"open_f1": "Open F1", "unknown_f1": "Unknown F1"}


def show_result(folder: Path, metrics: dict[str, Any]) -> None:
    console = _console()
    test, clips = metrics["test"], metrics["clips"]
    kind = f"{metrics['folds']} folds" if metrics.get("folds") else "Test"
    title = f"{kind}: {clips['test']:,} clips, {clips['test_ood']:,} of them unknown"
    table = Table(title, box=None, pad_edge=False)
    table.add_column("%", justify="right")
    table.add_column("95% interval")
    for metric, title in SHOWN.items():
        if metric in test:
            table.add_row(title, f"{test[metric]:.1f}", describe_interval(metrics, metric))
    if len(metrics["weights"]) > 1:
        for modality, weight in metrics["weights"].items():
            table.add_row(f"Weight of {modality}", f"{100 * weight:.1f}")
    console.print(table if test else "There are too few clips to set any aside for a test.")
    if test and not clips["test_ood"]:
        console.print("No test clip is unknown, so rejection is unmeasured: try --hold-out LABEL.")
    if count := clips.get("test_unreadable"):
        console.print(f"{count:,} test clips have nothing that the model reads, and are unknown.")
    for line in (
        *describe_speakers(metrics),
        *describe_copies(metrics),
        *describe_promise(metrics),
    ):
        console.print(printable(line))
    if listed := metrics.get("review", {}).get("listed"):
        likely = metrics["review"]["likely_wrong"]
        console.print(
            f"review.csv lists {listed:,} doubtful labels, of which {likely:,} look wrong."
        )
    console.print(printable(f"Model: {folder}"))


def show_calibration(folder: Path, metrics: dict[str, Any]) -> None:
    console = _console()
    title = "On {known:,} known and {unknown:,} unknown clips".format_map(metrics["clips"])
    table = Table(title, box=None, pad_edge=False)
    for title in ("Before", "After"):
        table.add_column(title, justify="right")
    for metric, title in (SHOWN | {"ece": "Gap between confidence and accuracy"}).items():
        if metric in metrics["after"]:
            table.add_row(title, *(f"{metrics[when][metric]:.1f}" for when in ("before", "after")))
    console.print(table)
    for line in (*describe_promise(metrics), f"Model: {folder}"):
        console.print(printable(line))


def show_comparison(
    folder: Path,
    rows: list[VariantSummary],
    unfinished: int,
    notices: list[str],
    differences: list[Difference],
) -> None:
    console = _console()
    metrics = measured(COMPARED, rows)
    table = Table("Method", box=None, pad_edge=False)
    for title in ("Runs", *metrics.values()):
        table.add_column(title, justify="right")
    for row in rows:
        table.add_row(printable(row.name), str(len(row.tests)), *map(row.cell, metrics))
    console.print(table)
    for line in (*describe_differences(differences), *notices):
        console.print(printable(line))
    if unfinished:
        console.print(f"{unfinished} runs are left to the other parts.")
    console.print(printable(f"Summary: {folder / 'summary.csv'}"))


def _console() -> Console:
    return Console(markup=False, emoji=False, highlight=False, soft_wrap=True, width=120)
