"""How extraction grows with the number of clips. Tiny encoders leave only our own overhead."""

import csv
import tempfile
import time
from pathlib import Path

import click
import numpy as np
from inputs import WORDS, make_clips, save_encoders
from measure import command

from mintood.store import Store


def make_source(folder: Path, count: int, template: bytes | None) -> None:
    folder.mkdir()
    sentences = np.random.default_rng(0).choice(WORDS, (count, 9))
    with (folder / "metadata.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["file" if template else "id", "text", "label"])
        for number, words in enumerate(sentences):
            name = f"{number}.mp4" if template else number
            writer.writerow([name, " ".join(words), number % 20])
            if template:  # an MP4 box that decoders skip makes each copy a different file
                (folder / f"{name}").write_bytes(template + b"\0\0\0\x0cfree" + number.to_bytes(4))


@click.command()
def main() -> None:
    """Extract 1,000 and 10,000 half-second clips, and 20,000 and 200,000 rows of text."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        models = [
            f"--{name}-model={path}" for name, path in save_encoders(folder, tiny=True).items()
        ]
        (clip,) = make_clips(folder / "template", 1, size="64x48", seconds=0.5)
        click.echo("source    clips  ms a clip  peak MB  open s  rerun s")
        for kind, template, counts in (
            ("media", clip.read_bytes(), (1, 1_000, 10_000)),
            ("text", None, (1, 20_000, 200_000)),
        ):
            for count in counts:
                source, out = folder / f"{kind}{count}", folder / f"{kind}{count}.h5"
                make_source(source, count, template)
                seconds, megabytes = command("extract", source, out, *models)
                if count == 1:
                    start_up = seconds
                    continue
                started = time.perf_counter()
                Store(out)
                opening, rerun = time.perf_counter() - started, command("extract", source, out)[0]
                each = 1000 * (seconds - start_up) / count
                click.echo(
                    f"{kind:<6}{count:>9,}{each:>11.3f}{megabytes:>9.0f}{opening:>8.2f}{rerun:>9.1f}"
                )


if __name__ == "__main__":
    main()
