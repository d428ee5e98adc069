"""Every command, method, score and rule on small and large inputs. Look for what stands out.

The encoders are tiny, so what is timed is everything but their arithmetic.
"""

import logging
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
import numpy as np
from inputs import make_clips, make_store, random_recipe, save_encoders
from measure import command, seconds

from mintood.extract import Encoders, Options, extract
from mintood.runtime.command import Command
from mintood.store import Store
from mintood.train import Predictor, train
from mintood.train.methods import METHODS
from mintood.train.openset.decisions import decide


def show(work: str, taken: float, megabytes: float | None = None, note: str = "") -> None:
    click.echo(
        f"{work:<44}{taken:>9.2f} s{f'{megabytes:>7,.0f} MB' if megabytes else '':<12}{note}"
    )


def time_media(folder: Path, encoders: Encoders) -> None:
    options = Options(preset=encoders.recipe)
    for size, length, count in (("640x360", 1, 100), ("640x360", 300, 1), ("3840x2160", 1, 4)):
        make_clips(source := folder / f"{size}-{length}", count, size, length)
        work = partial(extract, source, source.with_suffix(".h5"), options, encoders)
        show(f"extract(), {count} of {length} s in {size}", seconds(work))


def time_commands(store: Path, clips: int) -> None:
    model = store.with_suffix(".model")
    for arguments in (
        ("store", "info", store),
        ("store", "verify", store),
        ("store", "export", store, store.with_suffix(".npz")),
        ("store", "gc", store),
        ("train", store, "--epochs=1", "--out", model),
        ("predict", model, store, "--group-unknown"),
    ):
        name = " ".join(word for word in arguments[:2] if isinstance(word, str))
        show(f"mintood-{name}, {clips:,} clips", *command(*arguments))
    # The run is finished, so this only fetches its record.
    show(
        f"its epoch, {clips:,} clips", train(store, model, epochs=1).metrics["epochs"][0]["seconds"]
    )


def time_improving(store: Path, pool: Path, clips: int) -> None:
    """The work after a first model. `pool` is a store of as many other clips."""
    model = store.with_suffix(".quick")
    quick = "train", store, "--preset=quick", "--out"
    for name, arguments in {
        "--preset quick": (*quick, model),
        "--preset quick --folds 3": (*quick, store.with_suffix(".folds"), "--folds=3"),
        "predicting": ("predict", model, pool),
        "--top 3 --explain": ("predict", model, pool, "--top=3", "--explain"),
        "--threshold cost": ("predict", model, pool, "--threshold=cost"),
        "--to-label 100": ("predict", model, pool, "--to-label=100"),
        "mintood-calibrate": ("calibrate", model, pool, "--out", store.with_suffix(".live")),
    }.items():
        show(f"{name}, {clips:,} clips", *command(*arguments))


def time_decisions(store: Store) -> None:
    model = Predictor.load(store.path.with_suffix(".model")).model
    chunk = next(model.forward(store, np.arange(len(store))))
    for rule in ("quantile", "nt", "pareto", "adb", "nsga2"):
        work = partial(decide, chunk.groups, replace(model.settings, threshold=rule))
        show(f"deciding by {rule}, {len(chunk.rows):,} clips", seconds(work))


def time_methods(store: Path) -> None:
    for method in (name for name in METHODS if name != "mintood-r"):
        work = partial(train, store, store.with_name(f"{method}.model"), method=method, epochs=1)
        taken = seconds(work)
        show(
            f"train(), {method}",
            taken,
            note=f"epoch {work().metrics['epochs'][0]['seconds']:.2f} s",
        )


@click.command(cls=Command)
@click.option("--most", default=100_000, help="The clips in the largest store.")
def main(most: int) -> None:
    logging.getLogger("mintood").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        encoders = Encoders(random_recipe(save_encoders(folder, tiny=True), "default"))
        for clips in (300, most):
            held_out = max(clips // 10, 20)
            make_store(store := folder / f"{clips}.h5", encoders, clips, held_out)
            make_store(pool := folder / f"{clips}-pool.h5", encoders, clips, held_out, seed=1)
            time_commands(store, clips)
            time_improving(store, pool, clips)
        time_decisions(Store(store))
        time_methods(folder / "300.h5")
        time_media(folder, encoders)


if __name__ == "__main__":
    main()
