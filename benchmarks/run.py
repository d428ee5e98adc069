"""Each kind of work beside a baseline that is measured in the same run."""

import logging
import tempfile
from pathlib import Path

import click
import extraction
import joblib
import prediction
import training
import transcription
from measure import Bench

from mintood.runtime.command import Command
from mintood.runtime.options import hardware_options

PARTS = {
    "extraction": extraction.figures,
    "decoding": extraction.idle_figures,
    "swin": extraction.swin_figures,
    "lengths": extraction.length_figures,
    "paper-extraction": extraction.paper_figures,
    "transcription": transcription.figures,
    "training": training.figures,
    "batches": training.batch_figures,
    "prediction": prediction.figures,
}


@click.command(cls=Command)
@click.argument("source", required=False, type=click.Path(exists=True, path_type=Path))
@click.option("--only", multiple=True, type=click.Choice(list(PARTS)), help="By default, all.")
@click.option(
    "--whisper", default="openai/whisper-base", metavar="MODEL", help="To transcribe with."
)
@hardware_options
def main(
    source: Path | None, only: tuple[str, ...], whisper: str, device: str, precision: str
) -> None:
    """Time mintood on the videos with sound in SOURCE, or on generated ones of 3 s in 720p.

    The encoders have the default sizes and random weights, so only Whisper is downloaded.
    """
    logging.getLogger("mintood").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), source, device, precision, whisper)
        click.echo(f"{bench.hardware}, {joblib.cpu_count()} cores. Rates are clips a second.")
        click.echo(f"{'Work':<26}{'Against':<34}{'Baseline':>12}{'Ours':>12}{'Ratio':>10}")
        for name in only or PARTS:
            for figure in PARTS[name](bench):
                click.echo(figure)


if __name__ == "__main__":
    main()
