"""What the benchmarks share: their inputs, made when first needed, and a stopwatch."""

import copy
import shutil
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import click
from inputs import make_clips, random_recipe, save_encoders

from mintood.extract import Encoders
from mintood.extract.sources.listing import list_source
from mintood.runtime.hardware import Hardware


class Figure(NamedTuple):
    """Both rates are clips a second."""

    work: str
    against: str
    baseline: float
    ours: float

    def __str__(self) -> str:
        rates = f"{self.baseline:>12,.3f}{self.ours:>12,.3f}"
        return f"{self.work:<26}{self.against:<34}{rates}{self.ours / self.baseline:>9.2f}x"


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The median."""
    return statistics.median(timeit.repeat(work, "gc.enable()", time.perf_counter, repeats, 1))


def command(name: str, *arguments: object) -> tuple[float, float]:
    """The seconds and peak megabytes of one `mintood-NAME`."""
    words = [Path(sys.executable).with_name(f"mintood-{name}"), *arguments]
    # A child's peak starts at its parent's size, so a small process stands between.
    between = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    started = time.perf_counter()
    done = subprocess.run([sys.executable, "-Sc", between, *map(str, words)], capture_output=True)
    if done.returncode:
        raise click.ClickException(done.stderr.decode())
    return time.perf_counter() - started, int(done.stdout) / 1024


@dataclass
class Bench:
    folder: Path
    source: Path | None
    """The user's clips. With none, they are generated."""
    device: str
    precision: str
    whisper: str

    @cached_property
    def hardware(self) -> Hardware:
        return Hardware.choose(self.device, self.precision)

    @cached_property
    def models(self) -> dict[str, str]:
        return save_encoders(self.folder)

    @cached_property
    def encoders(self) -> Encoders:
        """The default recipe's, with `--crop center`."""
        recipe = random_recipe(self.models, "default").changed("video", crop="center")
        return Encoders(recipe, self.device, self.precision)

    @cached_property
    def face_encoders(self) -> Encoders:
        encoders = copy.copy(self.encoders)
        encoders.use(encoders.recipe.changed("video", crop="face"))
        return encoders

    @cached_property
    def paper_encoders(self) -> Encoders:
        return Encoders(random_recipe(self.models, "paper"), self.device, self.precision)

    def clips(self, most: int) -> tuple[Path, list[Path]]:
        """A folder of so many clips with transcripts, and the clips."""
        folder = self.folder / f"clips{most}"
        if not folder.exists() and self.source:
            folder.mkdir()
            rows = [*{row.path: row for row in list_source(self.source).rows if row.path}.values()]
            for number, row in enumerate(rows[:most]):
                clip = folder / f"{number}{Path(str(row.path)).suffix}"
                shutil.copyfile(str(row.path), clip)
                clip.with_suffix(".txt").write_text(row.transcript or "w1")
        elif not folder.exists():
            make_clips(folder, most)
        return folder, sorted(path for path in folder.glob("[0-9]*") if path.suffix != ".txt")
