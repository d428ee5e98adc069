"""A new feature is one entry and one encoder, as `docs/architecture.md` says."""

import json
import re
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
from click.testing import CliRunner
from synthetic import WORDS, clip

from mintood.extract import Options, extract, preview
from mintood.runtime import command
from mintood.runtime.errors import MintoodError
from mintood.store import Store
from mintood.store.cli import main as store_command
from mintood.store.erasure import collect_garbage
from mintood.store.features import FEATURES, Feature
from mintood.store.memory import InMemoryFeatures
from mintood.store.shards import Shards
from mintood.train import Predictor, train
from mintood.train.openset import scorers

PAGE = (Path(__file__).parents[1] / "docs/architecture.md").read_text()
QUICK = {"epochs": 4, "frame_width": 16, "precision": "fp32"}


def example(containing):
    blocks = re.findall("```python\n(.*?)```", PAGE, re.DOTALL)
    return next(block for block in blocks if containing in block)


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """Only the pitch tells the classes apart."""
    folder = tmp_path_factory.mktemp("tones")
    for n in range(16):
        path = clip(folder / f"{WORDS[n % 2]}/{n}.mp4", 0.5, 300 + 2000 * (n % 2) + n)
        path.with_suffix(".txt").write_text(f"{WORDS[4 + n // 2]} {WORDS[4 + n // 4]}")
    return folder


@pytest.fixture
def declare(monkeypatch):
    """Adds the page's entry and encoder, with changes to the entry."""

    def add(**changes):
        module = ModuleType("mintood.extract.encoders.spectrum")
        exec(example("class Spectrum"), vars(module))
        monkeypatch.setitem(sys.modules, module.__name__, module)
        entry = eval("{" + example('"spectrum": Feature') + "}", {"Feature": Feature})
        monkeypatch.setitem(FEATURES, "spectrum", Feature(**vars(entry["spectrum"]) | changes))
        monkeypatch.setattr(command, "start_job", lambda: None)

    return add


@pytest.mark.parametrize("role", ["probe", "network"])
def test_a_new_feature_is_extracted_stored_exported_and_trained_on(
    declare, role, clips, tiny, tmp_path
):
    declare(role=role)
    out, options = tmp_path / "out.h5", Options(**tiny)
    assert any(line.startswith("Spectrum: ") for line in preview(clips, out, options))
    extract(clips, out, options)
    collect_garbage(out, everything=True)
    low, high = (Store(out)[id].spectrum for id in ("red/0.mp4", "green/1.mp4"))
    assert (low.shape, low.argmax(), high.argmax()) == ((1, 32), 1, 9)

    def run(*arguments):
        return CliRunner().invoke(store_command, [*map(str, arguments)], catch_exceptions=False)

    assert "spectrum: 16 clips" in run("info", out).stdout
    assert json.loads(run("info", out, "--json").stdout)["features"]["spectrum"] == 16
    run("export", out, tmp_path / "a.npz")
    exported = np.load(tmp_path / "a.npz")
    assert exported["spectrum"][exported["id"] == "red/0.mp4"].tolist() == low.tolist()

    result = train(out, tmp_path / "model", **QUICK)
    assert result.metrics["blend"]["spectrum"] > 0.1
    predictor = Predictor.load(result.folder, precision="fp32")
    found = predictor.model.frozen.classifiers["spectrum"].score(exported["spectrum"])
    assert [predictor.labels[n] for n in found.logits.argmax(1)] == exported["label"].tolist()
    assert ("spectrum" in predictor.model.shape.widths) == (role == "network")
    stored = {each.id: each for each in predictor.predict(out)}
    for raw in predictor.predict(clips):
        assert raw.score == pytest.approx(stored[raw.id].score, abs=0.1)
        assert sum(raw.weights.values()) == pytest.approx(1)

    del FEATURES["spectrum"]
    with pytest.raises(MintoodError, match="no feature 'spectrum'"):
        Store(out)
    FEATURES["spectrum"] = None  # for monkeypatch to remove


def test_a_second_feature_of_frames_has_its_own_frame_rate(clips, tiny, tmp_path, monkeypatch):
    presets = {"best": {"model": tiny["video_model"], "fps": 10.0}}
    entry = vars(FEATURES["video"]) | {"role": "probe", "presets": presets, "flags": {}}
    monkeypatch.setitem(FEATURES, "motion", Feature(**entry))
    options = Options(**tiny, motion_model=tiny["video_model"])
    extract(clips / "red/0.mp4", tmp_path / "out.h5", options)
    (found,) = Store(tmp_path / "out.h5")
    assert [len(array) for array in (found.video, found.motion, found.audio)] == [2, 5, 6]


def test_an_encoder_that_gives_no_steps_stores_nothing(declare, clips, tiny, tmp_path, monkeypatch):
    declare()
    encoder = sys.modules["mintood.extract.encoders.spectrum"].Spectrum
    monkeypatch.setattr(encoder, "__call__", lambda _, pieces: lambda: np.ones((len(pieces), 3)))
    with pytest.raises(TypeError, match="Spectrum must give"):
        extract(clips / "red/0.mp4", tmp_path / "out.h5", Options(**tiny))
    assert not Shards(tmp_path / "out.h5").places("spectrum")


def test_a_scorer_that_is_not_finite_is_named(monkeypatch):
    monkeypatch.setitem(scorers.SCORERS, "odd", (lambda outputs: outputs.logits[:, 0], None))
    with pytest.raises(MintoodError, match="scorer odd"):
        scorers.score_outputs(scorers.Outputs(np.eye(2), np.full((2, 2), np.nan)), {}, ["odd"])


def test_training_needs_no_store(colours, tmp_path):
    data = InMemoryFeatures(colours.recipe, [*colours.index.records()], Shards(colours.path))
    stored, in_memory = (
        (train(each, tmp_path / name, **QUICK).folder / "predictions.csv").read_text()
        for name, each in (("stored", colours), ("in memory", data))
    )
    assert stored == in_memory


def test_a_new_scorer_is_fitted_saved_and_measured(colours, tmp_path):
    earlier = train(colours, tmp_path / "earlier", **QUICK).folder
    try:
        exec(example("@scorer"), dict(vars(scorers)))
        result = train(colours, tmp_path / "model", scorer="knn", **QUICK)
        assert result.metrics["test"]["auroc"] == result.metrics["scorers"]["knn"]["auroc"] > 80
        found = Predictor.load(result.folder, precision="fp32").predict(colours)
        assert all(-2 <= each.score <= 0 for each in found)
        assert Predictor.load(earlier).predict(colours)
        with pytest.raises(MintoodError, match="saved without what --scorer knn needs"):
            Predictor.load(earlier).predict(colours, scorer="knn")
    finally:
        del scorers.SCORERS["knn"]
