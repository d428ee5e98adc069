"""The threshold accepts the share of known clips that it promises, and learns from unknowns."""

import numpy as np
import pytest
from synthetic import rows_of, vector_set

from mintood.runtime.errors import UsageError
from mintood.train import Predictor, train
from mintood.train.data.dataset import Dataset
from mintood.train.evaluation.promise import describe_promise
from mintood.train.settings import Settings
from mintood.train.training import fit_frozen

WIDTH = 64
NAMES = [f"intent {letter}" for letter in "abcdefgh"] + ["UNK", "other kind"]
CENTRES = dict(zip(NAMES, np.random.default_rng(0).normal(size=(10, WIDTH)), strict=True))


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.fixture
def said(rng):
    """`count` sentences of each label."""

    def clips(labels, count, split=None, noise=1.0):
        return [
            {"label": label, "split": split, "text": CENTRES[label] + rng.normal(0, noise, WIDTH)}
            for label in labels
            for _ in range(count)
        ]

    return clips


@pytest.fixture
def quick(tmp_path):
    folders = (tmp_path / str(number) for number in range(10))
    return lambda clips, **given: train(vector_set(clips), next(folders), preset="quick", **given)


def accepted(result, clips):
    found = Predictor.load(result.folder).predict(vector_set(clips))
    return np.mean([each.decision != "unknown" for each in found])


def test_a_small_set_gives_up_no_rows(said, quick):
    result = quick(said(NAMES[:8], 12, "train") + said(NAMES[:8], 100, "test"))
    assert result.metrics["promise"]["dev_clips"] == 96
    assert 90 < result.metrics["test"]["known_accepted"] < 99.5
    assert not result.metrics["promise"]["broken"]
    assert (result.metrics["epochs"], list(result.metrics["scorers"])) == ([], [])
    with pytest.raises(UsageError, match="needs a network"):
        Predictor.load(result.folder).predict(vector_set(said(NAMES[:1], 1)), threshold="adb")


def test_small_classes_are_accepted_as_large_ones_are(said, quick):
    large, small = NAMES[:4], NAMES[4:8]
    result = quick(said(large, 50, "train") + said(small, 4, "train") + said(large, 1, "test"))
    assert accepted(result, said(small, 100)) > 0.85
    assert accepted(result, said(large, 100)) > 0.9
    assert accepted(result, said(["UNK"], 100)) < 0.1


@pytest.mark.parametrize("copies", ["dev", "train"])
def test_copies_do_not_set_the_threshold(said, quick, copies):
    clips = said(NAMES[:8], 30, "train")
    words = vector_set(clips).column("transcript")
    clips = [clip | {"transcript": text} for clip, text in zip(clips, words, strict=True)]
    again = [x | {"split": copies, "transcript": x["transcript"].upper()} for x in clips]
    result = quick(clips + again + said(NAMES[:8], 40, "test"))
    assert result.metrics["test"]["known_accepted"] > 88


def test_a_networks_own_scores_do_not_rest_on_copies(rng, tmp_path):
    def heard(count, split):
        return [
            {"label": label, "split": split, "audio": CENTRES[label] + rng.normal(size=(2, WIDTH))}
            for label in NAMES[:2]
            for _ in range(count)
        ]

    data = vector_set(heard(20, "train") + heard(15, "dev") + heard(2, "test"))
    contents = data.column("content")
    contents[40:50] = contents[:10]
    result = train(data, tmp_path, epochs=1, scorer="mahalanobis")
    assert result.metrics["promise"]["dev_clips"] == 20


@pytest.mark.parametrize("labelled", [4, 15])
def test_live_traffic_breaks_the_promise_until_it_is_dev(said, quick, labelled):
    known = NAMES[:8]
    clips = said(known, 30, "train", noise=0.6) + said(known, 50, "test", noise=1.2)
    written = quick(clips)
    promise, remedy = describe_promise(written.metrics)
    assert written.metrics["test"]["known_accepted"] < 60
    assert "like those" in promise
    assert "run mintood-calibrate on those" in remedy
    assert remedy in (written.folder / "report.html").read_text()

    live = quick(clips + said(known, labelled, "dev", noise=1.2))
    assert live.metrics["promise"]["dev_clips"] == 8 * labelled
    assert live.metrics["test"]["known_accepted"] > 88
    assert len(describe_promise(live.metrics)) == 1


def sound(rng, label, room=0.0, loudness=1.0):
    """A second and a half of speech, in a room that shifts every step."""
    offset = np.random.default_rng(7).normal(0, room, WIDTH)
    return CENTRES[label] * 0.5 + offset + rng.normal(0, loudness, (18, WIDTH))


def test_another_room_is_not_another_intent_and_no_speech_is(said, quick, rng):
    def heard(count, split=None, **conditions):
        clips = said(NAMES[:4], count, split, noise=0.7)
        return [clip | {"audio": sound(rng, clip["label"], **conditions)} for clip in clips]

    result = quick(heard(40, "train") + heard(1, "test"))
    assert accepted(result, heard(50, room=3)) > 0.9
    steady = [{"audio": clip["audio"]} for clip in heard(10, loudness=0.3)]
    assert accepted(result, steady) == 0
    assert accepted(result, [{"audio": clip["audio"]} for clip in heard(25)]) > 0.85


def test_words_invented_for_noise_are_not_believed(said, quick, rng):
    clips = [x | {"audio": sound(rng, x["label"])} for x in said(NAMES[:4], 30)]
    result = quick(clips)
    silent = [x | {"audio": sound(rng, x["label"], loudness=0.1)} for x in said(NAMES[:4], 20)]
    assert accepted(result, [clip | {"transcribed": True} for clip in silent]) == 0
    assert accepted(result, silent) > 0.85


def test_a_voice_counts_where_it_tells_what_the_words_do_not(said, quick, rng):
    def heard(label, count, split):
        clips = said(NAMES[:1], count, split)
        return [clip | {"label": label, "audio": sound(rng, label)} for clip in clips]

    clips = [x for label in NAMES[:4] for x in heard(label, 30, "train") + heard(label, 20, "test")]
    result = quick(clips + heard("UNK", 40, "test"))
    assert result.metrics["test"]["auroc"] > 90
    assert result.metrics["weights"]["audio"] > 0.8


def test_labelled_unknowns_teach_and_do_not_blind(said, quick, rng):
    def chatter(count, split):
        """Close to a known intent."""
        near = said(NAMES[:1], count, split)
        return [x | {"label": "UNK", "text": x["text"] + 0.5 * CENTRES["UNK"]} for x in near]

    clips = said(NAMES[:8], 30, "train") + said(NAMES[:8], 20, "test")
    clips += chatter(40, "train") + chatter(40, "test")
    taught, untaught = quick(clips), quick(clips, learn_unknown=False)
    assert (taught.metrics["clips"]["test_ood"], untaught.metrics["clips"]["test_ood"]) == (40, 80)
    assert taught.metrics["test"]["auroc"] > max(untaught.metrics["test"]["auroc"] + 5, 95)
    assert accepted(taught, said(["other kind"], 100)) < 0.1
    assert len(rows_of((taught.folder / "splits.csv").read_text())) == len(clips)


def test_hidden_classes_never_teach(said, quick):
    clips = said(NAMES[:4], 20, "train") + said(NAMES[:4], 5, "test")
    changed = [x | {"text": -x["text"]} if x["label"] == NAMES[3] else x for x in clips]
    first, second = (quick(each, hold_out=NAMES[3]) for each in (clips, changed))
    probe = vector_set(said(NAMES, 2))
    assert Predictor.load(first.folder).predict(probe) == Predictor.load(second.folder).predict(
        probe
    )


@pytest.mark.parametrize("given", [None, "train"])
def test_unknowns_are_split_as_a_class_is_and_move_no_other(said, given):
    data = vector_set(said([*NAMES[:2], "UNK"], 100, given))
    taught, untaught = (Dataset.of(data, Settings(learn_unknown=x)) for x in (True, False))
    assert np.array_equal(taught.train, untaught.train)
    assert 8 < (taught.test >= 200).sum() < 22
    assert 8 < len(taught.unknown["dev"]) < 22
    assert len(taught.unknown["train"]) + len(taught.unknown["dev"]) + len(taught.test) == len(
        untaught.test
    )


@pytest.mark.parametrize("label", ["oos", "Other", "None_of_these"])
def test_a_label_that_sounds_unknown_draws_a_hint(said, caplog, label):
    data = vector_set(said(NAMES[:2], 9) + [x | {"label": label} for x in said(["UNK"], 9)])
    Dataset.of(data, Settings(ood_label=(label,)))
    assert "--ood-label" not in caplog.text
    Dataset.of(data, Settings())
    assert f"pass --ood-label {label}" in caplog.text


def test_a_large_set_is_sampled_and_its_small_classes_are_kept(said, quick, monkeypatch):
    monkeypatch.setattr(fit_frozen, "MAX_CLIPS", 200)
    monkeypatch.setattr(fit_frozen, "MAX_DEV_CLIPS", 60)
    result = quick(said(NAMES[:2], 1000) + said(NAMES[2:3], 8, "train"))
    kept = Predictor.load(result.folder).model.frozen.classifiers["text"].coefficients
    assert 190 < len(kept) < 260
    assert accepted(result, said(NAMES[2:3], 50)) > 0.8


def test_a_class_that_was_only_written_is_recognised_when_spoken(said, quick, rng):
    def spoken(clips):
        return [clip | {"audio": sound(rng, clip["label"])} for clip in clips]

    clips = spoken(said(NAMES[:6], 20, "train")) + said(NAMES[6:8], 20, "train")
    result = quick(clips + spoken(said(NAMES[:8], 20, "test")))
    assert result.metrics["test"]["accuracy"] > 97


@pytest.mark.parametrize("split", ["train", "dev"])
def test_a_phrase_that_is_always_the_same_does_not_set_the_threshold(said, quick, split):
    (button,) = (clip | {"transcript": "agent"} for clip in said(NAMES[7:8], 1, "train"))
    clips = said(NAMES[:4], 15, "train") + [button] * 5 + [button | {"split": split}] * 300
    result = quick(clips + said(NAMES[:4], 50, "test"))
    assert result.metrics["promise"]["dev_clips"] == 60


def test_a_class_of_one_example_is_not_simply_rejected(said, quick):
    result = quick(said(NAMES[:4], 60, "train") + said(NAMES[4:8], 1, "train"))
    assert accepted(result, said(NAMES[4:8], 50)) > 0.5


def test_unknowns_that_are_hidden_or_copied(said, quick):
    taught = [x | {"transcript": f"chat {n}"} for n, x in enumerate(said(["UNK"], 9, "train"))]
    clips = said(NAMES[:2], 9, "train") + said(NAMES[:2], 2, "test") + taught
    clips += [clip | {"split": "test"} for clip in taught[:3]]
    assert quick(clips, method="mult").metrics["copies"]["test"]["count"] == 3
    counts = quick(clips, hold_out="UNK").metrics["clips"]
    assert (counts["train_ood"], counts["dev_ood"], counts["test_ood"]) == (0, 0, 3)
