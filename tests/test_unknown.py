"""Deciding on "unknown" through the commands: rules, probes, the `best` preset and groups."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from synthetic import WORDS, colour_clips, command, feature_store, rows_of, save_text_model, table

from mintood.extract import Options, extract
from mintood.extract.recipes import choose_recipe
from mintood.runtime.errors import MintoodError, UsageError
from mintood.store import Recipe, Store
from mintood.train import Prediction, Predictor, train
from mintood.train.data.screening import uninformative_modalities
from mintood.train.openset.clustering import find_groups
from mintood.train.predictions import describe_groups
from mintood.train.run import Run
from mintood.train.training.checkpoint import Checkpoint

QUICK = {"epochs": 8, "frame_width": 16, "rate": 1e-3, "head_rate": 3e-3, "precision": "fp32"}


@pytest.fixture(scope="module")
def trained(colours, tmp_path_factory):
    return train(colours, tmp_path_factory.mktemp("model"), **QUICK)


@pytest.mark.parametrize("rule", ["nt", "nsga2", "pareto", "adb"])
def test_a_rule_refitted_on_a_saved_model_is_the_rule_trained_with(colours, tmp_path, rule):
    settings = QUICK | {"modalities": "audio", "threshold_split": "dev"}
    plain = train(colours, tmp_path / "plain", **settings)
    ruled = train(colours, tmp_path / "ruled", threshold=rule, **settings)
    predictor = Predictor.load(plain.folder, precision="fp32")
    refitted = {each.id: each for each in predictor.predict(colours, threshold=rule)}
    for row in rows_of((ruled.folder / "predictions.csv").read_text()):
        again = refitted[row["id"]]
        assert again.decision == row["decision"]
        assert again.decision == (again.intent if again.score >= again.threshold else "unknown")
        assert again.threshold == pytest.approx(float(row["threshold"]), rel=1e-4)
    assert ruled.metrics["thresholds"][rule].items() <= ruled.metrics["test"].items()
    assert ruled.metrics["thresholds"]["adb"] == plain.metrics["thresholds"]["adb"]


def test_the_most_probable_class_that_passes_is_chosen(trained, colours):
    predictor = Predictor.load(trained.folder, precision="fp32")
    predictor.predict(colours, threshold="nt")
    (thresholds,) = predictor.model.calibrations[predictor.modalities].cached_thresholds.values()
    thresholds[:] = 2, 0, 2
    found = predictor.predict(colours, threshold="nt")
    assert {each.decision for each in found} == {predictor.labels[1]}


def test_what_a_prediction_may_change(trained, colours, caplog):
    predictor = Predictor.load(trained.folder, precision="fp32")
    low, high = (
        predictor.predict(colours, threshold="nt", settings={"ties": ties})[0].threshold
        for ties in ("smallest", "largest")
    )
    assert low == 0.1 < 0.5 < high
    with pytest.raises(UsageError, match="fixed in training"):
        predictor.predict(colours, settings={"shrinkage": 0.5})
    predictor.predict(colours, threshold="adb", accept=0.5)
    assert "--accept has no effect" in caplog.text


def test_a_model_of_format_1_says_what_it_lacks():
    released = Path(__file__).parent / "released/1"
    for change in ({"threshold": "pareto"}, {"scorer": "blend"}):
        with pytest.raises(MintoodError, match="saved without.*Train it again"):
            Predictor.load(released / "model").predict(released / "store.h5", **change)


def test_five_clips_a_class_train_and_the_threshold_is_doubted(tmp_path, text_model):
    clips = [each | {"split": None} for each in colour_clips((5, 0, 0), unknown=0)]
    store = feature_store(tmp_path / "a.h5", clips, text_model)
    done = command("train", store.path, "--out", tmp_path / "model", "--epochs=5")
    # The least of twelve uniform draws has the distribution function 1 - (1 - x) ** 12.
    assert "rests on 12 held-out clips" in done.stdout
    assert "expect it to accept between 78% and 100%" in done.stdout
    assert json.loads((tmp_path / "model/metrics.json").read_text())["test"]["accuracy"] == 100


@pytest.fixture(scope="module")
def sentences(tmp_path_factory, text_model):
    """A store of text alone, without and with a sentence encoder."""
    folder = tmp_path_factory.mktemp("sentences")
    clips = colour_clips()
    rows = [
        {"id": number, "text": each["transcript"], "label": each["label"], "split": each["split"]}
        for number, each in enumerate(clips)
    ]
    encoder = save_text_model(folder / "encoder", seed=1)
    options = {"text_model": text_model, "text_layer": 1, "precision": "fp32"}
    options["sentence_model"] = "never"
    for name in ("plain", "best"):
        extract(table(folder / "rows.csv", rows), folder / f"{name}.h5", Options(**options))
    extract(folder / "rows.csv", folder / "best.h5", Options(sentence_model=encoder))
    extract(folder / "rows.csv", folder / "best.h5", Options(large_sentence_model=text_model))
    return folder


def test_a_sentence_encoder_is_added_to_a_store_and_stays(sentences):
    extract(sentences / "rows.csv", sentences / "best.h5")
    plain, best = (Store(sentences / f"{name}.h5") for name in ("plain", "best"))
    assert len(best.index.shards) == len(plain.index.shards) + 6
    assert plain["0"].sentence is None
    whole = transformers.AutoModel.from_pretrained(sentences / "encoder")
    for clip in best:
        layers = whole(torch.tensor(clip.tokens)[None], output_hidden_states=True).hidden_states
        expected = torch.cat(layers[1:]).mean((0, 1)).detach()
        np.testing.assert_allclose(clip.sentence, expected[None], atol=0.03)
        np.testing.assert_allclose(clip.sentence_last, layers[-1].mean(1).detach(), atol=0.03)
    red = whole(torch.tensor([[2, 5, 3]])).last_hidden_state.mean(1).detach()
    np.testing.assert_allclose(best["0"].sentence_label[1:], red, atol=0.03)


def test_another_sources_last_layers_are_never_lost_unsaid(tmp_path, text_model):
    out = tmp_path / "out.h5"
    extract(table(tmp_path / "a.csv", [{"text": "red"}]), out, Options(text_model=text_model))
    (shard,) = Store(out).shard_paths(["sentence_last"])
    extract(table(tmp_path / "b.csv", [{"text": "blue"}]), out)
    shard.unlink()
    with pytest.raises(MintoodError, match="would lack their sentence"):
        extract(tmp_path / "b.csv", out)
    extract(tmp_path / "a.csv", out)
    assert Store(out).steps("sentence_last").all()


def test_a_labels_name_is_an_example(tmp_path, text_model):
    rows = [
        {"text": f"{words} {other}", "label": label, "split": "train"}
        for label, words in (("RED_GREEN", "go"), ("blueWhite", "stop"))
        for other in WORDS[4:8]
    ]
    extract(table(tmp_path / "a.csv", rows), tmp_path / "a.h5", Options(text_model=text_model))
    model = Predictor.load(train(tmp_path / "a.h5", tmp_path / "model", preset="quick").folder)
    found = model.predict(text=["red green", "blue white"])
    assert [each.decision for each in found] == ["RED_GREEN", "blueWhite"]
    sizes = {len(each.is_known) for each in model.model.frozen.classifiers.values()}
    assert sizes == {6 + 2}  # two rows were drawn for the test


@pytest.mark.parametrize(
    ("given", "existing", "expected"),
    [
        ({}, None, "all-mpnet-base-v2"),
        ({"preset": "small"}, None, "all-MiniLM-L6-v2"),
        ({"preset": "paper"}, None, None),
        ({"text_model": "my/own"}, None, "own"),
        ({"text_model": "my/own", "sentence_model": "never"}, None, None),
        ({"text_model": "my/own", "preset": "best"}, None, "own"),
        ({"text_model": "my/moved"}, "small", "moved"),
        ({"text_model": "my/moved"}, "default", "all-mpnet-base-v2"),
        ({"preset": "default"}, "small", "all-mpnet-base-v2"),
        ({"preset": "default"}, "paper", None),
    ],
)
def test_which_sentence_encoder(given, existing, expected):
    recipe = choose_recipe(Options(**given), existing and Recipe.preset(existing))
    found = recipe.model("sentence").name.split("/")[1] if "sentence" in recipe.features else None
    assert found == expected


def test_best_is_an_ensemble_that_reads_the_sentence_encoder(sentences, tmp_path, monkeypatch):
    settings = {"preset": "best", "epochs": 2, "rate": 1e-3, "precision": "fp32"}
    result = train(sentences / "best.h5", tmp_path / "best", **settings)
    assert [each["member"] for each in result.metrics["epochs"]] == [0, 0, 1, 1, 2, 2]
    views = "sentence_last large_sentence_last large_sentence sentence ngrams"
    assert list(result.metrics["blend"]) == ["network", *views.split()]
    predictor = Predictor.load(result.folder, precision="fp32")
    first, second, _ = (each.classifier.weight for each in predictor.model.networks)
    assert not first.allclose(second, atol=0.01)
    row = rows_of((result.folder / "predictions.csv").read_text())[0]
    (raw,) = predictor.predict(text=Store(sentences / "best.h5")[row["id"]].transcript)
    assert (raw.decision, raw.score) == (
        row["decision"],
        pytest.approx(float(row["score"]), abs=0.2),
    )
    with pytest.raises(MintoodError, match="its sentence is never"):
        predictor.predict(sentences / "plain.h5")

    save, saves = Checkpoint.save_if_due, iter(range(100))

    def stop_in_the_second_member(checkpoint):
        save(checkpoint)
        if next(saves) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(Checkpoint, "save_if_due", stop_in_the_second_member)
    with pytest.raises(KeyboardInterrupt):
        train(sentences / "best.h5", tmp_path / "stopped", **settings)
    resumed = train(sentences / "best.h5", tmp_path / "stopped", **settings)
    assert resumed.metrics["scorers"] == result.metrics["scorers"]
    assert not any(resumed.folder.glob("checkpoint*"))


def test_a_store_with_no_sentence_encoder_still_trains(sentences, tmp_path, caplog):
    result = train(sentences / "plain.h5", tmp_path / "default", epochs=1)
    assert list(result.metrics["blend"]) == ["network", "text", "ngrams"]
    assert "mintood-extract --sentence-model sentence-transformers/all-mpnet" in caplog.text
    assert Predictor.load(result.folder).predict(sentences / "best.h5")


@pytest.mark.parametrize("sizes", [(9, 6), (1500, 700, 300, 40)])
def test_groups_are_found_and_numbered_by_size(sizes):
    rng, truth = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    groups, typicality = find_groups([8 * np.eye(16)[truth] + rng.normal(size=(len(truth), 16))])
    assert (groups == truth + 1).mean() > 0.97
    assert 0 < np.median(typicality) <= 1


@pytest.mark.parametrize("features", [np.ones((1, 4)), np.ones((20, 4)), np.eye(4)])
def test_too_little_to_tell_apart_is_one_group(features):
    assert set(find_groups([features])[0]) == {1}


def test_a_group_is_shown_by_its_typical_words():
    members = [
        Prediction("a.mp4", None, "x", 1, 0, 1, "unknown", {}, words, group=1, typicality=cosine)
        for words, cosine in (("far", 0.1), ("near\n by", 0.9), (None, 0.5), ("off", 0))
    ]
    lines = ["Group 1: 4 clips", "    near by", "    a.mp4", "    far"]
    assert list(describe_groups(members)) == lines


def test_the_command_groups_two_unknown_intents(tmp_path, text_model):
    clips = colour_clips((24, 20, 20), unknown=20)
    store = feature_store(tmp_path / "a.h5", clips, text_model)
    model = train(store, tmp_path / "model", hold_out="blue", **QUICK).folder
    done = command("predict", model, store.path, "--group-unknown", "--out", tmp_path / "a.csv")
    rows = rows_of((tmp_path / "a.csv").read_text())
    assert all((row["decision"] == "unknown") == bool(row["group"]) for row in rows)
    first, second = (
        [store[row["id"]].label for row in rows if row["group"] == group] for group in "12"
    )
    assert first.count("blue") > 0.9 * len(first)
    assert second.count("UNK") > 0.7 * len(second)
    assert done.stdout.splitlines()[1].split()[0] == WORDS[2]


def screened(run):
    return uninformative_modalities(run.dataset, run.settings, ())


def with_noise(each, seed=0):
    rng = np.random.default_rng(seed)
    return [clip | {"video": rng.normal(size=(3, 12))} for clip in colour_clips(each)]


def test_a_modality_of_noise_changes_nothing(tmp_path, text_model, caplog):
    store = feature_store(tmp_path / "a.h5", with_noise((70, 8, 8)), text_model)
    quiet, noisy = (
        train(store, tmp_path / name, modalities=name, **QUICK | {"epochs": 1})
        for name in ("text,audio", "text,video,audio")
    )
    assert "Leaving out video" in caplog.text
    assert noisy.metrics["scorers"] == quiet.metrics["scorers"]
    assert noisy.metrics["weights"] == quiet.metrics["weights"] | {"video": 0}
    assert Predictor.load(noisy.folder).predict(store)[0].weights["video"] == 0
    assert (
        train(store, noisy.folder, modalities="text,video,audio", **QUICK | {"epochs": 1}) == noisy
    )


@pytest.mark.parametrize(
    ("each", "change", "uninformative"),
    [
        ((70, 8, 8), lambda n, clip: clip, ("video",)),
        ((70, 8, 8), lambda n, clip: clip | {"label": "rare"} if n == 0 else clip, ("video",)),
        ((20, 8, 8), lambda n, clip: clip, ()),  # too few clips to tell
        ((70, 8, 8), lambda n, clip: clip | {"audio": None} if n == 0 else clip, ()),  # all it has
        ((70, 8, 8), lambda n, clip: clip | {"audio": clip["video"]}, ()),  # nothing else is sure
        ((70, 8, 8), lambda n, clip: clip | {"video": clip["video"] + clip["audio"][0] / 9}, ()),
    ],
)
def test_when_a_modality_is_found_uninformative(tmp_path, each, change, uninformative):
    clips = [change(n, clip) for n, clip in enumerate(with_noise(each))]
    run = Run.plan(feature_store(tmp_path / "a.h5", clips), "mintood", {})
    assert screened(run) == uninformative


def test_many_tiny_classes_do_not_hide_what_a_modality_tells(tmp_path):
    rng = np.random.default_rng(0)
    video, audio = rng.normal(size=(2, 20, 256))
    audio[1] = audio[0]
    clips = [
        {"label": str(number), "split": "dev" if at == 0 else "train"}
        | {"video": 0.3 * video[number] * (number < 2) + rng.normal(size=(1, 256))}
        | {"audio": audio[number] + rng.normal(size=(1, 256))}
        for number, size in enumerate([200] * 2 + [6] * 18)
        for at in range(size)
    ]
    run = Run.plan(feature_store(tmp_path / "a.h5", clips), "mintood", {})
    assert screened(run) == ()


def test_a_modality_that_dev_lacks_is_no_reason_to_reject(tmp_path, text_model):
    clips = [each | {"video": None} if each["split"] == "dev" else each for each in colour_clips()]
    result = train(feature_store(tmp_path / "a.h5", clips, text_model), tmp_path / "m", **QUICK)
    assert result.metrics["test"]["known_accepted"] > 80


def test_best_adds_to_a_stores_recipe_and_changes_nothing_in_it():
    best, small, large = Recipe.preset("best"), Recipe.preset("small"), "large_sentence"
    assert choose_recipe(Options(preset="best"), None) == best
    assert choose_recipe(Options(preset="best"), small) == small.changed(large, **best[large])
    assert (
        choose_recipe(Options(preset="best"), Recipe.preset("default").without("sentence")) == best
    )
    assert choose_recipe(Options(preset="default"), best) == best
    assert large not in choose_recipe(Options(preset="best", sentence_model="own"), None).features
    has_it_first = small.changed("sentence", model=best.model(large))
    assert choose_recipe(Options(preset="best"), has_it_first) == has_it_first


def test_the_model_is_the_mean_of_the_later_epochs(colours, tmp_path, monkeypatch):
    weights = []
    monkeypatch.setattr(
        Checkpoint,
        "save_if_due",
        lambda self: weights.append(self.network.classifier.weight.clone()),
    )
    model = Predictor.load(train(colours, tmp_path, **QUICK).folder).model
    torch.testing.assert_close(
        model.networks[0].classifier.weight, torch.stack(weights[2:]).mean(0)
    )
