"""Cross-validation, intervals, and whether a comparison's differences are more than noise."""

from collections import Counter

import numpy as np
import pytest
from synthetic import blob_clips, colour_clips, feature_store, rows_of, vector_set

from mintood.runtime.errors import MintoodError, UsageError
from mintood.runtime.signals import Stopped
from mintood.train import Predictor, Settings, compare, run, train
from mintood.train.data.dataset import Dataset
from mintood.train.evaluation import evaluate, intervals
from mintood.train.evaluation import results as tested
from mintood.train.evaluation.differences import describe_differences, find_differences
from mintood.train.evaluation.intervals import describe_interval
from mintood.train.openset.decisions import Decisions
from mintood.train.openset.rule import OOD


def table(result, name):
    return rows_of((result.folder / name).read_text())


def test_every_clip_is_tested_once_whatever_its_split(tmp_path):
    clips = [*blob_clips([20, 20, 20, 1], unknown=10), {"text": np.ones(16)}]
    clips = [clip | {"split": ("train", "test")[n % 2]} for n, clip in enumerate(clips)]
    result = train(vector_set(clips), tmp_path / "m", preset="quick", folds=4, hold_out="c2")
    rows = table(result, "predictions.csv")
    assert [row["id"] for row in rows] == [f"clip{n}" for n in range(71)]
    assert Counter(row["label"] for row in rows) == {"c0": 20, "c1": 20, "c3": 1, "unknown": 30}
    assert rows[60]["intent"] != "c3"  # its fold had no other to learn from
    assert result.metrics["test"]["accuracy"] == pytest.approx(100 * 40 / 41)
    sizes = result.metrics["clips"]
    assert (sizes["train"] + sizes["dev"], sizes["train_ood"] + sizes["dev_ood"]) == (41, 10)
    assert sorted(Counter(row["fold"] for row in table(result, "splits.csv")).values()) == [
        17,
        18,
        18,
        18,
    ]
    assert Predictor.load(result.folder).labels == ("c0", "c1", "c3")


def test_what_a_speaker_gives_away_does_not_count(tmp_path):
    """Each speaker has one label and a voice of their own, which says nothing of the label."""
    rng = np.random.default_rng(0)
    clips = [
        {
            "label": f"c{n % 2}",
            "text": voice + 0.1 * rng.normal(size=64),
            "columns": {"room": str(n)},
        }
        for n, voice in enumerate(rng.normal(size=(24, 64)))
        for _ in range(6)
    ]
    plain, grouped = (
        train(vector_set(clips), tmp_path / str(by), preset="quick", folds=4, group_by=by).metrics
        for by in (None, "room")
    )
    assert plain["test"]["accuracy"] == 100
    assert grouped["test"]["accuracy"] < 75
    assert (plain["support"]["groups"], grouped["support"]["groups"]) == (144, 24)
    with pytest.raises(MintoodError, match="24 separate groups in room.*30 folds"):
        train(vector_set(clips), tmp_path / "m", preset="quick", folds=30, group_by="room")
    with pytest.raises(UsageError, match="folds is a number from 2"):
        train(vector_set(clips), tmp_path / "m", preset="quick", folds=1)


@pytest.mark.parametrize("shared", [0, 1, 6])
def test_no_fold_learns_its_tests_sentences(shared):
    """Ten speakers say six things each, of which so many are the same for all."""
    clips = [
        {"label": f"c{n % 2}", "text": np.ones(4), "columns": {"speaker": f"s{who}"}}
        | {"transcript": f"line {n} of {'all' if n < shared else who}"}
        for who in range(10)
        for n in range(6)
    ]
    settings = Settings(folds=3)
    whole = Dataset.of(vector_set(clips), settings)
    folds = [whole.of_fold(number, settings) for number in range(3)]
    assert sorted(np.concatenate([fold.test for fold in folds])) == [*range(60)]
    for fold in folds:
        learnt = np.append(fold.train, fold.dev)
        assert not fold.copies(fold.test, learnt).any()
        assert bool(set(fold.test // 6) & set(learnt // 6)) == (shared == 6)


def test_folds_resume_and_work_with_a_network(tmp_path, monkeypatch):
    store = feature_store(tmp_path / "a.h5", colour_clips((8, 2, 2), unknown=4))
    options = {"folds": 2, "epochs": 2, "frame_width": 8, "probes": False, "learn_unknown": False}
    whole, fits, fit = train(store, tmp_path / "whole", **options), [], run.fit

    def stopping(*arguments):
        fits.append(arguments[3].name)
        if len(fits) == 2:
            raise Stopped
        return fit(*arguments)

    monkeypatch.setattr(run, "fit", stopping)
    with pytest.raises(Stopped):
        train(store, tmp_path / "m", **options)
    resumed = train(store, tmp_path / "m", **options)
    assert [name.split("-")[0] for name in fits] == [
        "fold1",
        "fold2",
        "fold2",
        "checkpoint.safetensors",
    ]
    assert table(resumed, "predictions.csv") == table(whole, "predictions.csv")
    assert len(table(whole, "predictions.csv")) == 40
    assert not [*resumed.folder.glob("fold*")]


def results_of(truth, intents, scores):
    decisions = Decisions(intents, np.ones(len(truth)), scores, np.zeros(len(truth)))
    flags = np.zeros(len(truth), bool)
    rows = np.arange(len(truth))
    return tested.TestResults(
        rows, truth, decisions, intents, scores, {"blend": scores}, {}, flags, ~flags, scores
    )


def test_a_draw_has_the_figures_of_its_clips():
    rng = np.random.default_rng(0)
    truth, intents = rng.integers(OOD, 4, 200), rng.integers(0, 5, 200)
    scores, groups = (rng.normal(size=200) + (truth != OOD)).round(1), np.arange(200) // 4
    times = rng.integers(0, 3, 50)
    found = intervals.weighted_figures(results_of(truth, intents, scores), scores, groups)(
        times[None]
    )
    drawn = np.repeat(np.arange(200), times[groups])
    expected = evaluate._measure(
        results_of(truth[drawn], intents[drawn], scores[drawn]), Settings()
    )
    assert len(found) == 8
    assert {x: found[x][0] for x in found} == pytest.approx({x: expected["test"][x] for x in found})


def uncertainty(right, groups, monkeypatch):
    monkeypatch.setattr(intervals, "test_groups", lambda *_: groups)
    truth = np.arange(len(right)) % 2
    results = results_of(truth, np.where(right, truth, 1 - truth), np.ones(len(truth)))
    return {"test": {"accuracy": 100 * right.mean()}} | intervals.uncertainty(
        None, results, Settings()
    )


def test_intervals_cover_the_truth_when_speakers_differ(monkeypatch):
    monkeypatch.setattr(intervals, "MAX_DRAWS", 300)
    rng, speakers, covered = np.random.default_rng(0), np.arange(320) // 40, []
    for _ in range(100):
        right = rng.random(320) < rng.uniform(0.45, 0.95, 8)[speakers]
        found = (
            uncertainty(right, x, monkeypatch)["intervals"] for x in (speakers, np.arange(320))
        )
        covered.append([x["accuracy"][0] < 70 < x["accuracy"][1] for x in found])
    by_speaker, by_clip = np.mean(covered, 0)
    assert by_speaker >= 0.9 > 0.75 > by_clip


def test_a_handful_of_right_answers_is_no_certainty(monkeypatch):
    metrics = uncertainty(np.ones(6, bool), np.arange(6), monkeypatch)
    assert describe_interval(metrics, "accuracy") == "61.0 to 100.0, from only 6 clips"
    assert metrics["intervals"]["f1"][0] < 70


@pytest.mark.parametrize(
    ("worse", "is_real"), [([3], False), ([20], True), ([20, 21, 19], True), ([0, 50, 10], False)]
)
def test_a_difference_is_set_against_the_clips_and_the_seeds(monkeypatch, worse, is_real):
    """The rival gets so many more of the same 400 clips wrong, with each seed."""
    variants = {
        name: {
            n: uncertainty(np.arange(400) >= 100 + x, np.arange(400), monkeypatch)
            for n, x in enumerate(more)
        }
        for name, more in (("rival", worse), ("ours", [0] * len(worse)))
    }
    (found,) = find_differences(variants)
    assert (found.best, found.is_real) == ("ours", is_real)
    assert found.lead == pytest.approx(np.mean(worse) / 4)
    assert ("more than noise" in describe_differences([found])[0]) == is_real


def test_a_comparison_by_folds(tmp_path):
    rng = np.random.default_rng(0)
    clips = [x | {"audio": rng.normal(size=(3, 8))} for x in blob_clips([20, 20, 20])]
    variants = {name: {"modalities": name} for name in ("audio", "text")}
    done = compare(vector_set(clips), variants, tmp_path / "c", preset="quick", folds=3)
    first, *_ = rows_of((done.folder / "differences.csv").read_text())
    assert (first["best"], first["other"], first["more_than_noise"]) == ("text", "audio", "true")
    assert "text leads audio by" in (done.folder / "report.html").read_text()
