"""A GPU against the CPU, on random weights and generated clips. Nothing is downloaded."""

import numpy as np
import pytest
import torch
from synthetic import clip, cosine

from mintood.extract import Options, extract
from mintood.runtime.hardware import Hardware
from mintood.store import Store
from mintood.train import Predictor, train
from mintood.train.methods import METHODS
from mintood.train.training.checkpoint import Checkpoint
from mintood.train.training.inference import loader_for

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
QUICK = {"epochs": 20, "rate": 1e-3, "head_rate": 3e-3, "device": "cuda"}


@pytest.mark.parametrize("precision", ["fp32", "auto", "fp16"])
def test_features_agree(tiny, tmp_path, precision):
    for number in range(6):
        path = clip(tmp_path / f"clips/{number}.mp4", 0.5 + number / 3, 300 + 100 * number)
        path.with_suffix(".txt").write_text("go red " * (number + 1))
    choices = {"cpu": "fp32", "cuda": precision}
    for device in choices:
        options = Options(**tiny | {"device": device, "precision": choices[device]})
        extract(tmp_path / "clips", tmp_path / f"{device}.h5", options)
    for ours, theirs in zip(*(Store(tmp_path / f"{each}.h5") for each in choices), strict=True):
        for modality in ("text", "video", "audio"):
            assert cosine(getattr(ours, modality), getattr(theirs, modality)) > 0.999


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
    torch.cuda.set_sync_debug_mode("error")
    try:
        with hardware.autocast():
            loss = network.loss(loader.read(np.arange(32)))
        loss.backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()
