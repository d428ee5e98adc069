"""`mintood-train`, `mintood-predict` and `mintood-calibrate`."""

from pathlib import Path
from typing import Any

import click
from click import option

from mintood.runtime.command import Command
from mintood.runtime.errors import UsageError
from mintood.runtime.options import (
    PATH,
    assignment_option,
    existing,
    hardware_options,
    option_group,
    part_of,
    source_options,
)
from mintood.runtime.terminal import echo, echo_table
from mintood.store.features import FEATURES, feature_options

METHODS = "mintood-t, mintood-r, text, mult, mag-bert, mmim, spectra, tcl-map, sdif, bilstm"
SCORERS = "mahalanobis, cosine, energy, msp, maxlogit, residual or vim"
PRESETS = "default, quick, best, or paper- with mintrec, meld, iemocap, thresholds or adb"
THRESHOLDS = "quantile, cost, a number, or by class nt, nsga2, pareto or adb."

decision_options = option_group(
    option("--scorer", metavar="NAME", help=f"blend (the default), {SCORERS}."),
    option("--threshold", metavar="NAME|NUMBER", help=THRESHOLDS),
    option("--accept", type=float, metavar="SHARE", help="Known clips to accept; 0.95 by default."),
    option("--costs", metavar="wrong=5,rejected=1", help="What --threshold cost weighs."),
)
model_options = option_group(
    source_options,
    feature_options(all_flags=False),
    option("--method", metavar="FILE.py", help="The code of a method of your own."),
    hardware_options,
)
"""Those of a command that loads a model and gives it clips."""


@click.command(cls=Command, no_args_is_help=True)
@click.argument("store", type=PATH)
@option("--out", type=PATH, help="By default runs/STORE-METHOD-DIGEST.")
@option("--method", metavar="NAME[,NAME]", help=f"mintood (the default), {METHODS}, or FILE.py.")
@option("--seed", metavar="N[,N]", help="0 by default.")
@option("--preset", metavar="NAME", help=f"{PRESETS}.")
@option("--epochs", type=int, help="By default 4, and more for a small set.")
@assignment_option("--set", "changes", help="Any setting.")
@option("--config", type=existing(dir_okay=False), help="Settings and variants, in TOML.")
@option("--modalities", metavar="LIST", help="Use only these of text,video,audio.")
@option("--ood-label", multiple=True, metavar="LABEL", help="Marks unknown clips, as UNK does.")
@option("--hold-out", multiple=True, metavar="LABEL[,LABEL]", help="Make these classes unknown.")
@option("--known-ratio", type=float, metavar="SHARE", help="Keep this share of the classes.")
@option("--group-by", metavar="COLUMN", help="Keep each of its groups in one split.")
@option("--folds", type=int, metavar="K", help="Cross-validate, then fit on all clips.")
@option("--real-ood", metavar="STORE", help="The outliers that mintood-r trains against.")
@decision_options
@option("--part", callback=part_of, metavar="I/N", help="Do part I (from 0) of a comparison.")
@option("--text-model", metavar="MODEL", help="Where the store's text encoder is, if it has moved.")
@hardware_options
@click.version_option(package_name="mintood")
def train_command(store: Path, out: Path | None, config: Path | None, **given: Any) -> None:
    """Train a model on STORE, test it, and write its folder.

    The same command resumes a run that was stopped. Several methods or seeds make a comparison.
    """
    from mintood.train import compare, train
    from mintood.train.comparison import read_config_file
    from mintood.train.evaluation.console import show_comparison, show_result

    job = {name: given.pop(name) for name in ("device", "precision", "text_model")}
    part = given.pop("part")
    settings = (read_config_file(config) if config else {}) | given.pop("changes")
    settings |= {name: value for name, value in given.items() if value not in (None, ())}
    if misplaced := settings.keys() & {*job, "store", "out", "part", "seeds"}:
        raise UsageError(f"{min(misplaced)} is not a setting. See --help for the option.")
    methods = _listed(settings.pop("method", "mintood"))
    seeds = [click.IntRange(0)(seed) for seed in _listed(settings.pop("seed", 0))]
    variants = settings.pop("variants", None)
    if variants and len(methods) > 1:
        raise UsageError(f"{config} names its own variants: give --method one name at most.")
    if variants or part or len(methods) * len(seeds) > 1:
        shared = settings | ({"method": methods[0]} if variants else {})
        done = compare(store, variants or methods, out, seeds=seeds, part=part, **job, **shared)
        show_comparison(done.folder, done.rows, done.unfinished, done.notices, done.differences)
    else:
        result = train(store, out, method=methods[0], seed=seeds[0], **job, **settings)
        show_result(result.folder, result.metrics)


def _listed(value: Any) -> list[str]:
    items = value if isinstance(value, list | tuple) else str(value).split(",")
    return [str(item).strip() for item in items]


@click.command(cls=Command, no_args_is_help=True)
@click.argument("model", type=PATH)
@click.argument("source", metavar="[INPUT]", required=False, type=PATH)
@option("--text", help="One clip's transcript, or a sentence alone.")
@option("--out", type=click.Path(dir_okay=False, path_type=Path), help="By default, stdout.")
@option("--format", "form", type=click.Choice(["csv", "jsonl"]), help="csv, or --out's suffix.")
@decision_options
@assignment_option("--set", "settings", help="unknown_share, threshold_split or the like.")
@option("--group-unknown", is_flag=True, help="Sort the rejected clips into likely intents.")
@option("--top", type=int, metavar="K", help="Give the K best intents.")
@option("--explain", is_flag=True, help="Add the nearest training clips, and the score's parts.")
@option("--to-label", type=int, metavar="N", help="Only the N clips most worth labelling.")
@model_options
@click.version_option(package_name="mintood")
def predict_command(model: Path, source: Path | None, out: Path | None, **given: Any) -> None:
    """Name the intent of each clip in INPUT, or say "unknown".

    INPUT is a store, or anything that mintood-extract takes. An option that names an encoder says
    where the model's own has moved to.
    """
    from mintood.runtime.files import real_path
    from mintood.runtime.outputs import check_output, write_output

    out = None if out == Path("-") else out
    if out and source and real_path(out) == real_path(source):
        raise UsageError(f"--out would overwrite the input, {source}. Choose another name.")
    if out:
        check_output(out, "predictions")
    from mintood.train import Predictor
    from mintood.train.predictions import describe_groups, tabulate

    form = given.pop("form") or ("jsonl" if out and out.suffix == ".jsonl" else "csv")
    predictor = Predictor.load(model, **_take_loading_options(given))
    predictions = predictor.predict(source, **{k: v for k, v in given.items() if v is not None})
    extras = ["start", "end", "transcript"] if given["segment"] not in (None, "never") else []
    extras += ["group", "typicality"] if given["group_unknown"] else []
    if given["to_label"]:  # what it takes to extract them again
        needed = "file", "start", "end", "channel", "speaker"
        filled = [x for x in needed if any(getattr(p, x) is not None for p in predictions)]
        extras += ["transcript", *filled]
    table = tabulate(predictions, predictor.model.all_modalities, form, extras)
    if out:
        write_output(out, "predictions", table)
    else:
        echo_table(table)
    if given["group_unknown"]:
        echo("\n".join(describe_groups(predictions)), err=not out)


@click.command(cls=Command, no_args_is_help=True)
@click.argument("model", type=PATH)
@click.argument("labelled", type=PATH)
@option("--out", type=PATH, required=True, help="The folder for the copy.")
@decision_options
@assignment_option("--set", "settings", help="unknown_share, threshold_cap or the like.")
@model_options
@click.version_option(package_name="mintood")
def calibrate_command(model: Path, labelled: Path, out: Path, **given: Any) -> None:
    """Copy MODEL, with its thresholds and confidences set on LABELLED clips of live traffic.

    LABELLED is a store, or anything that mintood-extract takes. Nothing is retrained.
    """
    from mintood.train import calibrate
    from mintood.train.evaluation.console import show_calibration

    options = _take_loading_options(given) | {k: v for k, v in given.items() if v is not None}
    result = calibrate(model, labelled, out, **options)
    show_calibration(result.folder, result.metrics)


def _take_loading_options(given: dict[str, Any]) -> dict[str, Any]:
    """Remove those of `Predictor.load`, and return them."""
    moved = {name: given.pop(f"{name}_model", None) for name in FEATURES}
    encoders = {name: location for name, location in moved.items() if location}
    return {name: given.pop(name) for name in ("device", "precision", "method")} | {
        "encoders": encoders
    }
