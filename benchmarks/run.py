"""Extraction and training beside their plain baselines, in one run. Start-up is not timed."""

import tempfile
import time
from pathlib import Path

import click
import plain
from inputs import make_clips, make_store, random_recipe

from mintood.extract import Encoders, Options, extract
from mintood.extract.sources import list_source
from mintood.runtime.command import Job, hardware_options
from mintood.train import train


@click.command(cls=Job)
@click.argument("source", required=False, type=click.Path(exists=True, path_type=Path))
@hardware_options
def main(source: Path | None, device: str, precision: str) -> None:
    """Time mintood on the clips in SOURCE, or on generated ones."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        encoders = Encoders(random_recipe(folder), device, precision)
        hardware, options = encoders.hardware, Options(preset=encoders.recipe)
        if source is None:
            make_clips(source := folder / "clips", 1024 if hardware.is_gpu else 24)
        clips = [Path(row.path) for row in list_source(source).rows if row.path]
        click.echo(f"{hardware}: clips a second, plain and ours")

        baseline = plain.extraction(clips[: 64 if hardware.is_gpu else 6], hardware.device)
        extract(clips[0], folder / "warm.h5", Options(preset=encoders.recipe, text="w1"), encoders)
        started = time.perf_counter()
        count = extract(source, folder / "out.h5", options, encoders).clips
        show("Extraction", baseline, count / (time.perf_counter() - started))

        baseline = plain.training(hardware.device)
        make_store(folder / "train.h5", encoders, 8192 if hardware.is_gpu else 512)
        result = train(
            folder / "train.h5", folder / "model", epochs=2, device=device, precision=precision
        )
        last = result.metrics["epochs"][-1]
        show("Training", baseline, last["clips"] / last["seconds"])


def show(work: str, baseline: float, ours: float) -> None:
    click.echo(f"{work:<12}{baseline:>10.3f}{ours:>10.2f}{ours / baseline:>8.1f}x")


if __name__ == "__main__":
    main()
