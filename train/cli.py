"""`mintood-train` and `mintood-predict`."""

from pathlib import Path
from typing import Any

import click

from mintood.runtime.command import Job
from mintood.runtime.errors import UsageError
from mintood.runtime.options import (
    assignments,
    comma_list,
    hardware_options,
    part_of,
    source_options,
    together,
)
from mintood.runtime.terminal import echo, echo_table

decision_options = together(
    click.option(
        "--scorer",
        metavar="NAME",
        help="blend, mahalanobis, cosine, energy, msp, maxlogit, residual or vim.",
    ),
    click.option(
        "--threshold", metavar="NAME", help="quantile, or for each class nt, nsga2, pareto or adb."
    ),
    click.option("--accept", type=float, metavar="SHARE", help="Of known clips; 0.95 by default."),
)


@click.command(cls=Job, no_args_is_help=True)
@click.argument("store", type=click.Path(path_type=Path))
@click.option("--out", type=click.Path(path_type=Path), help="By default runs/STORE-METHOD-DIGEST.")
@click.option(
    "--method",
    callback=comma_list,
    metavar="NAME[,NAME]",
    help="mintood (the default), mintood-t, mintood-r, text, mult, mag-bert, mmim, spectra, "
    "tcl-map, sdif, bilstm, or your own FILE.py.",
)
@click.option("--seed", callback=comma_list, metavar="N[,N]", help="0 by default.")
@click.option(
    "--preset",
    metavar="NAME",
    help="default, best, paper-mintrec, paper-meld, paper-iemocap, paper-thresholds or paper-adb.",
)
@click.option("--epochs", type=int, help="By default 4, and more for a small set.")
@click.option(
    "--set",
    "changes",
    multiple=True,
    callback=assignments,
    metavar="NAME=VALUE",
    help="Any setting.",
)
@click.option(
    "--config",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Settings and variants, in TOML.",
)
@click.option("--modalities", metavar="LIST", help="Use only these of text,video,audio.")
@click.option(
    "--ood-label", multiple=True, metavar="LABEL", help="Marks unknown clips: UNK by default."
)
@click.option(
    "--hold-out", multiple=True, metavar="LABEL[,LABEL]", help="Make these classes unknown."
)
@click.option(
    "--known-ratio",
    type=float,
    metavar="SHARE",
    help="Keep a share of the classes, drawn by the seed.",
)
@click.option("--group-by", metavar="COLUMN", help="Never part its groups when making splits.")
@click.option("--real-ood", metavar="STORE", help="The outliers that mintood-r trains against.")
@decision_options
@click.option(
    "--part", callback=part_of, metavar="I/N", help="Do part I (from 0) of a comparison's runs."
)
@click.option(
    "--text-model", metavar="MODEL", help="Where the store's text encoder is, if it has moved."
)
@hardware_options
@click.version_option(package_name="mintood")
def train_command(
    store: Path,
    out: Path | None,
    config: Path | None,
    changes: dict[str, str],
    part: tuple[int, int] | None,
    text_model: str | None,
    device: str,
    precision: str,
    **given: Any,
) -> None:
    """Train a model on STORE, test it, and write its folder.

    The same command resumes a run that was stopped. Several methods or seeds make a comparison.
    """
    from mintood.train import compare, train
    from mintood.train.comparison import read_config_file
    from mintood.train.display import show_comparison, show_result

    settings = read_config_file(config) if config else {}
    settings |= changes | {name: value for name, value in given.items() if value not in (None, ())}
    job: dict[str, Any] = {"device": device, "precision": precision, "text_model": text_model}
    if misplaced := settings.keys() & {*job, "store", "out", "part", "seeds"}:
        raise UsageError(f"{min(misplaced)} is not a setting. See --help for the option.")
    methods = _listed(settings.pop("method", "mintood"))
    seeds = [click.IntRange(0)(seed) for seed in _listed(settings.pop("seed", 0))]
    variants = settings.pop("variants", None)
    if variants and len(methods) > 1:
        raise UsageError(f"{config} names its own variants: give --method one name at most.")
    if variants or part or len(methods) * len(seeds) > 1:
        shared = settings | ({"method": methods[0]} if variants else {})
        show_comparison(
            compare(store, variants or methods, out, seeds=seeds, part=part, **job, **shared)
        )
    else:
        show_result(train(store, out, method=methods[0], seed=seeds[0], **job, **settings))


def _listed(value: Any) -> list[str]:
    items = value if isinstance(value, list | tuple) else str(value).split(",")
    return [str(item).strip() for item in items]


@click.command(cls=Job, no_args_is_help=True)
@click.argument("model", type=click.Path(path_type=Path))
@click.argument("source", metavar="[INPUT]", required=False, type=click.Path(path_type=Path))
@click.option("--text", help="One clip's transcript, or a sentence alone.")
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="By default, stdout.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["csv", "jsonl"]),
    help="csv, unless --out ends in .jsonl.",
)
@decision_options
@click.option(
    "--set",
    "settings",
    multiple=True,
    callback=assignments,
    metavar="NAME=VALUE",
    help="threshold_split, threshold_cap or ties.",
)
@click.option("--group-unknown", is_flag=True, help="Sort the rejected clips into likely intents.")
@source_options
@click.option(
    "--text-model", metavar="MODEL", help="Where the recipe's text model is, if it has moved."
)
@click.option("--video-model", metavar="MODEL", help="The same for video.")
@click.option("--audio-model", metavar="MODEL", help="The same for audio.")
@click.option("--sentence-model", metavar="MODEL", help="The same for the sentence encoder.")
@click.option("--method", metavar="FILE.py", help="The code of a method of your own.")
@hardware_options
@click.version_option(package_name="mintood")
def predict_command(
    model: Path,
    source: Path | None,
    out: Path | None,
    form: str | None,
    method: str | None,
    device: str,
    precision: str,
    **given: Any,
) -> None:
    """Name the intent of each clip in INPUT, or say "unknown".

    INPUT is a store, or anything that mintood-extract takes.
    """
    from mintood.runtime.files import real_path
    from mintood.runtime.outputs import check_output, write_output

    out = None if out == Path("-") else out
    if out and source and real_path(out) == real_path(source):
        raise UsageError(f"--out would overwrite the input, {source}. Choose another name.")
    if out:
        check_output(out, "predictions")
    from mintood.train import Predictor
    from mintood.train.decisions import tabulate
    from mintood.train.grouping import describe_groups

    moved = {name: given.pop(f"{name}_model") for name in ("text", "video", "audio", "sentence")}
    encoders = {name: place for name, place in moved.items() if place}
    predictor = Predictor.load(
        model, device=device, precision=precision, method=method, encoders=encoders
    )
    predictions = predictor.predict(
        source, **{name: value for name, value in given.items() if value is not None}
    )
    form = form or ("jsonl" if out and out.suffix == ".jsonl" else "csv")
    extras = ["start", "end", "transcript"] if given["segment"] not in (None, "never") else []
    extras += ["group", "typicality"] if given["group_unknown"] else []
    table = tabulate(predictions, predictor.model.offered, form, extras)
    if out:
        write_output(out, "predictions", table)
    else:
        echo_table(table)
    if given["group_unknown"]:
        echo("\n".join(describe_groups(predictions)), err=not out)
