"""After a first model: doubtful labels, explanations, picks, calibration and costs."""

from pathlib import Path

import numpy as np
import pytest
from synthetic import blob_clips, clip, command, rows_of, table, vector_set

from mintood.extract import Options, extract
from mintood.extract.sources.listing import list_source
from mintood.runtime.errors import MintoodError, UsageError
from mintood.runtime.files import file_digest
from mintood.store import Store
from mintood.train import Predictor, calibrate, train
from mintood.train.evaluation.advice import advise, gain_from_doubling
from mintood.train.openset.thresholds.cost import CostClips, Costs
from mintood.train.predictions import tabulate


def quick(clips, folder, **settings):
    return train(vector_set(clips), folder, preset="quick", **settings)


def live(sizes, seed, **options):
    return [
        x | {"id": f"live{seed}-{n}"} for n, x in enumerate(blob_clips(sizes, seed=seed, **options))
    ]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return quick(blob_clips([40] * 6, noise=1.5), tmp_path_factory.mktemp("improving") / "m").folder


def test_wrong_labels_come_first_and_test_rows_are_only_judged(tmp_path):
    clips = [
        x | {"split": "test" if n % 5 == 0 else "train"}
        for n, x in enumerate(blob_clips([30] * 4, unknown=10))
    ]
    clean = quick(clips, tmp_path / "clean")
    assert clean.metrics["review"]["listed"] == 0
    clips[0]["label"] = "c2"
    in_test = quick(clips, tmp_path / "in-test")
    weights = [
        Predictor.load(x.folder).model.frozen.classifiers["text"].coefficients
        for x in (clean, in_test)
    ]
    np.testing.assert_array_equal(*weights)

    clips[31]["label"], clips[60]["label"] = "c3", "UNK"
    clips[91]["transcript"], clips[92]["transcript"] = "=Same words", "=same words!"
    clips.append(clips[91] | {"label": "c0"})
    rows = rows_of((quick(clips, tmp_path / "m").folder / "review.csv").read_text())
    assert [*rows[0]] == ["id", "label", "suggested", "reason", "transcript"]
    found = [(row["id"], row["label"], row["suggested"]) for row in rows]
    assert set(found[:3]) == {
        ("clip0", "c2", "c0"),
        ("clip31", "c3", "c1"),
        ("clip130", "c0", "c3"),
    }
    assert found[-2:] == [("clip91", "c3", "c3"), ("clip92", "c3", "c3")]
    assert (rows[-2]["reason"], rows[-2]["transcript"]) == (
        "a copy of clip130, which is labelled c0",
        "'=Same words",
    )


def test_an_unknown_that_is_typical_of_a_class_is_doubted(tmp_path):
    clips = blob_clips([30] * 3, unknown=10)
    clips.append(
        {"label": "UNK", "text": np.mean([x["text"] for x in clips[:30]], 0), "transcript": "a"}
    )
    rows = rows_of((quick(clips, tmp_path / "m").folder / "review.csv").read_text())
    assert [(row["id"], row["suggested"]) for row in rows] == [("clip100", "c0")]


def test_overlaps_are_named_and_advised_on(tmp_path):
    clips = blob_clips([80, 40, 40])
    clips[:40] = [x | {"label": "twin"} for x in clips[:40]]
    metrics = quick(clips, tmp_path / "m").metrics
    assert [pair["labels"] for pair in metrics["overlaps"]] == [["c0", "twin"]]
    assert "Merge c0 and twin, or add examples that tell them apart." in advise(metrics).steps


@pytest.mark.parametrize(("noise", "helps"), [(0.5, False), (6, True)])
def test_whether_more_labels_would_help(tmp_path, noise, helps):
    metrics = quick(blob_clips([40] * 8, noise=noise, width=128), tmp_path / "m", folds=2).metrics
    assert [point["clips"] for point in metrics["learning_curve"]] == [40, 80, 160, 320]
    assert (gain_from_doubling(metrics) > 1) == helps
    assert any("--to-label" in step for step in advise(metrics).steps) == helps


def test_runners_up(model):
    predictor, data = Predictor.load(model), vector_set(live([5] * 6, 1, noise=4))
    predictions = predictor.predict(data, top=9)
    for p in predictions:
        intents, confidences = zip((p.intent, p.confidence), *p.runners_up, strict=True)
        assert sorted(intents) == [*predictor.labels]
        assert confidences == tuple(sorted(confidences, reverse=True))
        assert sum(confidences) == pytest.approx(1)
    header = tabulate(predictor.predict(data, top=2), ["text"]).splitlines()[0]
    assert header.endswith("decision,weight_text,transcript,intent_2,confidence_2")
    with pytest.raises(UsageError, match="--top must be"):
        predictor.predict(data, top=0)


def test_an_explanation_points_to_the_nearest_clip_and_to_the_odd_modality(tmp_path):
    """The sound tells the classes apart, and the words do not."""
    rng = np.random.default_rng(0)
    clips = [
        x
        | {
            "audio": x["text"] + rng.normal(size=(3, 16)),
            "text": rng.normal(size=16),
            "split": "train",
        }
        for x in blob_clips([30] * 3)
    ]
    clips[-1]["split"] = "test"
    predictor = Predictor.load(quick(clips, tmp_path / "m").folder)
    odd = clips[7] | {"audio": (clips[7]["audio"] + clips[37]["audio"]) / 2}
    usual, strange, mute = predictor.predict(
        vector_set([clips[7], odd, {"text": odd["text"]}]), explain=True
    )
    assert (usual.nearest[0].id, usual.nearest[0].label) == ("clip7", "c0")
    assert [x.similarity for x in usual.nearest] == sorted(
        (x.similarity for x in usual.nearest), reverse=True
    )
    assert strange.score_parts["audio"] < usual.score_parts["audio"] - 1
    assert mute.score_parts["audio"] == 0
    for p in usual, strange, mute:
        assert sum(p.score_parts.values()) == pytest.approx(p.score)


def test_the_nearest_clip_is_found_where_some_lack_a_modality(tmp_path):
    rng = np.random.default_rng(0)
    clips = [x | {"split": "train"} for x in blob_clips([30] * 3)]
    for number, each in enumerate(clips):
        if number % 4:
            each["audio"] = each["text"] + rng.normal(size=(3, 16))
    clips[-1]["split"] = "test"
    predictor = Predictor.load(quick(clips, tmp_path / "m").folder)
    found = predictor.predict(vector_set([clips[n] for n in (37, 40, 70)]), explain=True)
    assert [each.nearest[0].id for each in found] == ["clip37", "clip40", "clip70"]
    assert [each.nearest[0].similarity for each in found] == pytest.approx([1] * 3, abs=0.01)


def test_picks_are_doubtful_varied_and_new(model):
    clips = live([60] * 6, 1, noise=1.7)
    truth = {x["id"]: x.pop("label") for x in clips}
    between = {"text": (clips[0]["text"] + clips[60]["text"]) / 2, "transcript": "twice"}
    clips += [between | {"id": f"copy{n}"} for n in range(30)]
    predictor = Predictor.load(model)
    picks, pool = (predictor.predict(vector_set(clips), to_label=count) for count in (30, None))
    errors = [
        np.mean([p.decision != truth[p.id] for p in own if p.id in truth]) for own in (picks, pool)
    ]
    assert errors[0] > 2 * errors[1] > 0
    assert len({p.transcript for p in picks}) == 30
    assert len({p.intent for p in picks}) == 6
    assert sum(p.decision == "unknown" for p in picks) >= 6
    assert {p.label for p in picks} == {None}
    tested = {row["id"] for row in rows_of((model / "predictions.csv").read_text())}
    assert {
        p.id for p in predictor.predict(vector_set(blob_clips([40] * 6, noise=1.5)), to_label=999)
    } == tested


def test_picks_are_filled_in_and_extracted_again(tmp_path, tiny):
    sentences = [
        f"{colour} {x} {y}"
        for colour in ("red", "blue")
        for x in ("go", "stop")
        for y in ("a", "the", "now")
    ]
    table(tmp_path / "first.csv", [{"text": x, "label": x.split()[0]} for x in sentences])
    clip(tmp_path / "pool/call.wav", 3, video=None)
    pool = [
        {"file": "call.wav", "start": n, "end": n + 1, "text": x, "Actor": "Bo"}
        for n, x in enumerate(("=green one", "two", "white"))
    ]
    table(tmp_path / "pool/t.csv", pool)
    store = tmp_path / "a.h5"
    extract(tmp_path / "first.csv", store, Options(**tiny))
    train(store, tmp_path / "m", preset="quick")
    extract(tmp_path / "pool", store)

    rows = rows_of(command("predict", "m", "a.h5", "--to-label=3", cwd=tmp_path).stdout)
    picks = table(
        tmp_path / "picks.csv", [{k: v for k, v in row.items() if k != "label"} for row in rows]
    )
    assert {row.label for row in list_source(picks).rows} == {None}
    for label in ("green", "white"):
        table(picks, [row | {"label": label} for row in rows])
        for source in picks, tmp_path / "pool":
            extract(source, store)
        found = [
            (x.start, x.transcript, x.label, x.columns["speaker"])
            for x in Store(store)
            if x.file and x.label
        ]
        assert sorted(found) == [(n, x["text"], label, "Bo") for n, x in enumerate(pool)]
    assert not {x.file for x in Predictor.load(tmp_path / "m").predict(store, to_label=3)} - {None}


def accepted(folder, clips, **rule):
    return np.mean(
        [p.decision != "unknown" for p in Predictor.load(folder).predict(vector_set(clips), **rule)]
    )


def test_calibration_keeps_the_promise_on_live_traffic(model, tmp_path):
    before = {path.name: file_digest(path) for path in model.iterdir()}
    later = live([150] * 6, 2, noise=4)
    result = calibrate(model, vector_set(live([40] * 6, 1, noise=4, unknown=20)), tmp_path / "m")
    assert accepted(model, later) < 0.7 < 0.91 < accepted(result.folder, later) < 0.98
    assert 0.75 < accepted(result.folder, later, accept=0.8) < 0.86
    old, new = (Predictor.load(x).predict(vector_set(later)) for x in (model, result.folder))
    assert [(p.intent, p.score) for p in old] == [(p.intent, p.score) for p in new]
    gaps = [abs(np.mean([p.confidence - (p.intent == p.label) for p in own])) for own in (old, new)]
    assert gaps[1] < 0.05 < gaps[0]
    assert result.metrics["clips"] == {"known": 240, "unknown": 20}
    assert {path.name: file_digest(path) for path in model.iterdir()} == before


@pytest.mark.parametrize("threshold", ["quantile", "nt", "cost"])
def test_a_model_with_a_network_is_calibrated_and_explained(colours, tmp_path, threshold):
    old = train(colours, tmp_path / "old", epochs=3, threshold=threshold).folder
    data = Store(colours.path)
    new = calibrate(old, data, tmp_path / "new")
    before, after = (Predictor.load(x).predict(data, explain=True) for x in (old, new.folder))
    assert [(p.intent, p.nearest) for p in before] == [(p.intent, p.nearest) for p in after]
    assert [p.confidence for p in before] != [p.confidence for p in after]


@pytest.mark.parametrize("version", ["1", "2"])
def test_a_released_model_is_calibrated(tmp_path, version):
    released = Path(__file__).parent / "released" / version
    data = Store(released / "store.h5")
    new = calibrate(released / "model", data, tmp_path / "m", accept=0.5)
    before, after = (Predictor.load(x).predict(data) for x in (released / "model", new.folder))
    assert [p.intent for p in before] == [p.intent for p in after]
    assert 40 < new.metrics["after"]["known_accepted"] < 60


def test_calibration_refuses_what_would_mislead_or_overwrite(model, tmp_path):
    good = vector_set(live([9] * 6, 1))
    learnt = {
        row["id"] for row in rows_of((model / "splits.csv").read_text()) if row["split"] != "test"
    }
    old = [
        x | {"id": f"clip{n}"}
        for n, x in enumerate(blob_clips([40] * 6, noise=1.5))
        if f"clip{n}" in learnt
    ]
    for clips in old, live([1] * 6, 1), [x | {"label": None} for x in live([9] * 6, 1)]:
        with pytest.raises(MintoodError, match="new to the model.*At least 10"):
            calibrate(model, vector_set(clips), tmp_path / "m")
    assert not (tmp_path / "m").exists()
    with pytest.raises(UsageError, match="outside"):
        calibrate(model, good, model)
    table(tmp_path / "mine/a.csv", [{"a": 1}])
    with pytest.raises(MintoodError, match="holds other files"):
        calibrate(model, good, tmp_path / "mine")
    assert calibrate(model, good, tmp_path / "m") == calibrate(model, good, tmp_path / "m")


def test_the_cheapest_threshold_is_found():
    rng = np.random.default_rng(0)
    clips = CostClips(rng.normal(2, 1, 90), rng.normal(0, 1, 30), rng.random(90) < 0.9, 0.25)

    def cost(threshold):
        known = np.where(clips.known < threshold, 1, 5 * ~clips.is_right)
        return known.sum() + 5 * (clips.unknown >= threshold).sum()

    assert cost(clips.threshold(Costs(5, 1), None)) == min(map(cost, np.linspace(-5, 7, 5000)))
    assert clips.threshold(Costs(0, 1), 0) < clips.known.min()
    assert clips.threshold(Costs(1, 0), None) > clips.unknown.max()


@pytest.mark.parametrize("unknown", [0, 40])
def test_costs_move_the_threshold_with_or_without_labelled_unknowns(tmp_path, unknown):
    result = quick(
        blob_clips([40] * 6, noise=2.5, unknown=unknown), tmp_path / "m", costs={"wrong": 5}
    )
    predictor, data = (
        Predictor.load(result.folder),
        vector_set(live([50] * 6, 1, noise=2.5, unknown=75)),
    )

    def cost(**rule):
        found = predictor.predict(data, **rule)
        return sum(
            p.label != "unknown" if p.decision == "unknown" else 5 * (p.decision != p.label)
            for p in found
        )

    assert cost() < 0.85 * min(cost(threshold=-99), cost(threshold=99))
    thresholds = [
        predictor.predict(data, costs=f"wrong={x},rejected=1")[0].threshold for x in (0.2, 5, 50)
    ]
    assert thresholds == sorted(set(thresholds))
    assert predictor.predict(data, threshold="-1.5")[0].threshold == -1.5
    assert "promise" not in result.metrics


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"costs": "wrong=-1"}, "costs cannot be"),
        ({"costs": "right=1"}, "costs cannot be"),
        ({"threshold": "nan"}, "give a number, or quantile"),
        ({"threshold": "cost", "scorer": "energy"}, "needs unknown clips in train or dev"),
    ],
)
def test_bad_costs_and_thresholds(tmp_path, settings, message):
    with pytest.raises(UsageError, match=message):
        train(vector_set(blob_clips([10, 10])), tmp_path / "m", **settings)
