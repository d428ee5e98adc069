"""A GPU against the CPU, on random weights and generated clips. Nothing is downloaded."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
from synthetic import clip, cosine, save_transcriber

from mintood.extract import Encoders, Options, extract
from mintood.extract.recipes import choose_recipe, pin_models
from mintood.runtime.hardware import Hardware
from mintood.store import Store
from mintood.train import Predictor, train
from mintood.train.methods import METHODS
from mintood.train.training.checkpoint import Checkpoint
from mintood.train.training.inference import loader_for

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
QUICK = {"epochs": 20, "rate": 1e-3, "head_rate": 3e-3, "device": "cuda"}


@contextmanager
def waits_are_errors():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.fixture(scope="module")
def models(tiny, tmp_path_factory):
    whisper = save_transcriber(tmp_path_factory.mktemp("whisper"), tiny["text_model"])
    return tiny | {"voice_model": whisper, "transcribe": whisper}


def syllables(count):
    """Sounds of many lengths that rise and fall as speech does."""
    times = [np.arange(8000 + 3000 * number) / 16000 for number in range(count)]
    return [(np.sin(900 * (1 + t[-1]) * t) * np.sin(9 * t) / 2).astype("f4") for t in times]


@pytest.mark.parametrize("precision", ["fp32", "auto", "fp16"])
def test_features_agree(models, tmp_path, precision):
    for number in range(6):
        path = clip(tmp_path / f"clips/{number}.mp4", 0.5 + number / 3, 300 + 100 * number)
        path.with_suffix(".txt").write_text("go red " * (number + 1))
    choices = {"cpu": "fp32", "cuda": precision}
    for device in choices:
        options = Options(**models | {"device": device, "precision": choices[device]})
        extract(tmp_path / "clips", tmp_path / f"{device}.h5", options)
    for ours, theirs in zip(*(Store(tmp_path / f"{each}.h5") for each in choices), strict=True):
        for name in ("text", "sentence", "video", "face_halves", "audio", "voice"):
            assert cosine(getattr(ours, name), getattr(theirs, name)) > 0.999


def loaded(models, device):
    recipe = choose_recipe(options := Options(**models), None)
    return Encoders(pin_models(recipe, recipe.features, options), device, "fp32")


def test_transcripts_agree(models):
    here, there = (
        [words.tobytes() for words in loaded(models, device)["speech"](syllables(20))()]
        for device in ("cpu", "cuda")
    )
    assert len(set(here)) > 10
    assert here == there


@pytest.mark.parametrize("name", ["text", "sentence", "video", "audio", "voice"])
def test_an_encoder_never_waits_for_the_device(models, name):
    encoder = loaded(models, "cuda")[name]
    if name == "video":
        pieces = [np.zeros((*[encoder.frame_format.size] * 2, 3), np.uint8)] * 6
    elif name in ("audio", "voice"):
        pieces = syllables(6)
    else:
        pieces = encoder.tokenize(["go red " * count for count in range(10, 16)])
    encoder(pieces)()
    with waits_are_errors():
        pending = encoder(pieces)
    assert len(pending()) == 6


@pytest.mark.parametrize("method", [name for name in METHODS if name != "mintood-r"])
def test_a_model_trained_there_predicts_alike_on_both(colours, tmp_path, method):
    result = train(colours, tmp_path, method=method, **QUICK)
    assert result.metrics["test"]["accuracy"] > 90
    here, there = (
        Predictor.load(tmp_path, device=device, precision="fp32").predict(colours)
        for device in ("cpu", "cuda")
    )
    assert [each.intent for each in here] == [each.intent for each in there]
    scores = ([each.score for each in found] for found in (here, there))
    np.testing.assert_allclose(*scores, atol=0.1, rtol=0.02)


def test_a_stopped_run_resumes_there(colours, tmp_path, monkeypatch):
    save = Checkpoint.save_if_due

    def stop_late(checkpoint):
        if len(checkpoint.history) == 10:
            save(checkpoint)
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "save_if_due", stop_late)
    with pytest.raises(KeyboardInterrupt):
        train(colours, tmp_path, **QUICK)
    assert train(colours, tmp_path, **QUICK).metrics["test"]["accuracy"] > 90


def test_a_training_step_never_waits_for_the_device(colours, tmp_path):
    network = Predictor.load(train(colours, tmp_path, **QUICK).folder).model.networks[0].train()
    hardware = Hardware.choose("cuda")
    loader = loader_for(network, colours, hardware, np.arange(len(colours)) % 3)
    with waits_are_errors():
        with hardware.autocast():
            loss = network.loss(loader.read(np.arange(32)))
        loss.backward()
    assert loss.isfinite()
