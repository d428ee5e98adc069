"""One clip through a loaded `Predictor`, and through the command from a cold start."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from threading import Event

from extraction import networks_alone
from inputs import make_store
from measure import Bench, Figure, command, seconds

from mintood.extract import Options
from mintood.extract.media.decode import DecodeRequest, decode, divide_cores
from mintood.train import Predictor, train


def decoding_seconds(clip: Path, bench: Bench) -> float:
    frames, threads = bench.encoders["video"].frame_format, divide_cores(1)[1]
    request = DecodeRequest(str(clip), frame_format=frames, sound=True, threads=threads)
    return seconds(lambda: [*decode(request, Options(), Event())], repeats=9)


def figures(bench: Bench) -> Iterator[Figure]:
    make_store(path := bench.folder / "few.h5", bench.encoders, 40)
    model = bench.folder / "few.model"
    train(path, model, epochs=1, device=bench.device, precision=bench.precision)
    (clip,) = bench.clips(1)[1]
    predictor = Predictor.load(model, device=bench.device, precision=bench.precision)
    ours = 1 / seconds(lambda: predictor.predict(clip, text="w1 " * 9), repeats=9)
    alone = decoding_seconds(clip, bench) + 1 / networks_alone([clip], bench.encoders, repeats=9)
    yield Figure("One clip, loaded", "its decoding and encoders alone", 1 / alone, ours)

    hardware = f"--device={bench.device}", f"--precision={bench.precision}"
    runs = (
        partial(subprocess.check_call, [sys.executable, "-c", "import torch, transformers, timm"]),
        partial(command, "predict", model, clip, "--text=w1", *hardware),
    )
    baseline, ours = (1 / seconds(run, repeats=3) for run in runs)
    yield Figure("One clip, cold", "importing the libraries", baseline, ours)
