"""Run by `test_clusters.py` in a process of its own, where the pretend GPU replaces the kernels."""

import fake_cuda  # isort: skip (before anything else touches torch)

import json
import sys
from pathlib import Path
from threading import Semaphore
from unittest.mock import patch

import numpy as np
import torch
from synthetic import clip, colour_clips, cosine, feature_store

from mintood.extract import Options, extract
from mintood.extract.pipeline.media_pass import MediaPass
from mintood.store import Store
from mintood.train import Predictor, train
from mintood.train.evaluation import evaluate
from mintood.train.methods import METHODS
from mintood.train.training import loop
from mintood.train.training.checkpoint import Checkpoint

folder, tiny = Path(sys.argv[1]), json.loads(sys.argv[2])
evaluate.run_report = lambda *_: ""  # no torch in it


def extraction():
    for n in range(8):
        path = clip(folder / f"clips/{'ab'[n % 2]}/{n}.mp4", 0.3 + n / 9, 300 + 100 * n)
        path.with_suffix(".txt").write_text("go red " * (n + 1))
    for device, precision in (("cpu", "fp32"), ("auto", "auto")):
        options = Options(**tiny | {"device": device, "precision": precision})
        extract(folder / "clips", folder / f"{device}.h5", options)
    assert fake_cuda.launches["convolution"]
    for ours, theirs in zip(Store(folder / "cpu.h5"), Store(folder / "auto.h5"), strict=True):
        for modality in ("text", "video", "audio"):
            assert cosine(getattr(ours, modality), getattr(theirs, modality)) > 0.999
    train(folder / "auto.h5", folder / "raw", epochs=1)
    assert len(Predictor.load(folder / "raw").predict(folder / "clips/a")) == 4


def decoding_goes_on_while_the_device_is_busy():
    decode, batch, finished, busy = MediaPass._decode, MediaPass._batch, Semaphore(0), [True]

    def counted(*arguments):
        yield from decode(*arguments)
        finished.release()

    def held_up(*arguments):
        if busy and busy.pop():
            assert all(finished.acquire(timeout=60) for _ in range(8))
        batch(*arguments)

    two_cores = patch("joblib.cpu_count", lambda: 2)  # whose queue on a CPU holds 8 chunks
    with two_cores, patch.multiple(MediaPass, _decode=counted, _batch=held_up):
        assert extract(folder / "clips", folder / "busy.h5", Options(**tiny)).clips == 8


def transcription():
    source = Path(__file__).parents[1] / "examples/clips/001.mp4"
    options = {"transcribe": "openai/whisper-tiny", "modalities": ["text"]}
    extract(
        source, folder / "words.h5", Options(**tiny | options, sentence_model=tiny["text_model"])
    )
    (heard,) = Store(folder / "words.h5")
    assert len(heard.transcript.split()) > 1
    assert heard.sentence is not None


def every_method(store):
    other = [each | {"id": f"other{n}"} for n, each in enumerate(colour_clips((2, 0, 0), 4, 1))]
    outliers = feature_store(folder / "other.h5", other, tiny["text_model"])
    for method in METHODS:
        result = train(store, folder / method, method=method, epochs=1, real_ood=outliers.path)
        assert result.metrics["hardware"] == "Pretend GPU in bf16"
        here, there = (
            Predictor.load(result.folder, device=device, precision="fp32").predict(store)
            for device in ("cpu", "cuda")
        )
        scores = ([each.score for each in found] for found in (here, there))
        np.testing.assert_allclose(*scores, atol=0.1, rtol=0.02, err_msg=method)


def resuming_in_fp16(store):
    descend, scales = loop._optimiser_step, []

    def watched(state, loss):
        scales.append(state.scaler.get_scale())
        if len(scales) == 3:
            raise KeyboardInterrupt
        descend(state, loss)
        state.scaler.update(1024.0)  # as after six overflows

    loop._optimiser_step, Checkpoint.is_overdue = watched, True
    settings = {"epochs": 1, "batch_size": 4, "precision": "fp16"}
    try:
        train(store, folder / "fp16", **settings)
    except KeyboardInterrupt:
        train(store, folder / "fp16", **settings)
    assert scales[:4] == [65536, 1024, 1024, 1024]


colours = feature_store(folder / "colours.h5", colour_clips((6, 4, 2), 2), tiny["text_model"])
extraction()
decoding_goes_on_while_the_device_is_busy()
transcription()
every_method(colours)
resuming_in_fp16(colours)
try:
    torch.ones(2, device="cuda") + torch.ones(2)
except RuntimeError as error:
    print(error)
