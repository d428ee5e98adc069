"""No clip reaches two splits, by its words, recording or speaker; and what does is told."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from synthetic import WORDS, colour_clips, command, feature_store, rows_of

from mintood.runtime.errors import MintoodError
from mintood.runtime.labels import normalize_label, normalize_sentence
from mintood.train import Predictor, train
from mintood.train.data.dataset import Dataset
from mintood.train.data.draw import complete_splits
from mintood.train.openset.rule import OOD
from mintood.train.settings import Settings


@pytest.mark.parametrize(
    "spellings",
    [
        ("UNK", "unk", " Unk "),
        ("1", "1.0", "+1", "1.00", "\N{FULLWIDTH DIGIT ONE}"),
        ("-1", "-1.0", "\N{MINUS SIGN}1"),
        ("ask help", "Ask_Help", "AskHelp", "ask-help", "ask - help", "ask\xa0help\u200b"),
        ("Straße", "STRASSE"),
        ("class 1", "class_1", "Class1", "class-1"),
    ],
)
def test_one_label(spellings):
    assert len(set(map(normalize_label, spellings))) == 1


def test_different_labels():
    labels = ["1", "-1", "10", "1.1", "1.10", "007", "7", "1_12", "11_2", "A", "A-", "A+", "_", "-"]
    labels += ["score 1", "score -1", "C", "C++", "C#", "é", "e"]
    assert len(set(map(normalize_label, labels))) == len(labels)


def test_copies_of_a_sentence():
    assert len({*map(normalize_sentence, ["It's fine.", "its  FINE", "It\u2019s fine!"])}) == 1
    different = ["ไม่", "ไม้", "👍", "👎", "?", "!"]
    assert len(set(map(normalize_sentence, different))) == len(different)


@pytest.fixture
def task(tmp_path):
    stores = (tmp_path / f"{n}.h5" for n in range(100))

    def build(clips, **settings):
        clips = [{"audio": np.ones((1, 2))} | each for each in clips]
        return Dataset.of(feature_store(next(stores), clips), Settings.parse(settings))

    return build


def keys(found, key):
    """The keys of the train, dev and known test clips."""
    records = [*found.data.index.records()]
    known = found.test[found.targets[found.test] != OOD]
    return [{key(records[row]) for row in rows} for rows in (found.train, found.dev, known)]


def are_apart(found, key):
    train, dev, test = keys(found, key)
    return all((train, dev, test)) and not (train & dev or train & test or dev & test)


def sentence(record):
    return normalize_sentence(record.transcript)


def speaker(record):
    return next(iter(record.columns.values()))


def test_spellings_from_several_sources_are_one_class(task):
    spellings = ["Red", "Red", "red", "1", "1", "1.0", "-1", "UNK", "unk"]
    found = task([{"label": label} for label in spellings * 4])
    assert found.labels == ("-1", "1", "Red")
    assert found.targets[:9].tolist() == [2, 2, 2, 1, 1, 1, 0, OOD, OOD]


def test_copies_that_differ_in_case_or_punctuation_stay_together(task):
    clips = [
        {"label": label, "transcript": spell(f"{label} {n}")}
        for label, n, spell in product("ab", range(20), (str, str.upper, "{}!".format))
    ]
    assert are_apart(task(clips), sentence)


@pytest.mark.parametrize("column", ["speaker", "other"])
@pytest.mark.parametrize("transcribed", [False, True])
def test_five_voices_reading_one_script(task, column, transcribed):
    clips = [
        {"label": label, "transcript": f"{label} {n}", "columns": {column: voice}}
        | {"transcribed": transcribed}
        for label, n, voice in product("abcd", range(8), "vwxyz")
    ]
    found = task(clips)
    assert are_apart(found, sentence)
    assert len(found.train) + len(found.dev) + len(found.test) == len(clips)


@pytest.mark.parametrize("column", ["Speaker", "actor", "speaker_id", "client_id"])
def test_speakers_stay_whole_when_the_words_say_nothing(task, column):
    clips = [
        {"label": label, "transcript": words, "columns": {column: str(actor)}}
        for label, words, actor in product("abcd", ["kids", "dogs", "door"], range(12))
    ]
    for settings in ({}, {"group_by": "speaker"}):
        found = task(clips, **settings)
        assert are_apart(found, speaker)
        assert keys(found, sentence) == [{"kids", "dogs", "door"}] * 3


@pytest.mark.parametrize("tie", ["speaker", "recording"])
def test_a_phrase_that_everyone_says_parts_neither_them_nor_itself(task, tie):
    clips = [
        {"label": "ab"[n % 2], "transcript": f"{who} {n}" if n else "thank you", "start": n}
        | ({"columns": {"speaker": str(who)}} if tie == "speaker" else {"content": str(who)})
        for who, n in product(range(100, 114), range(10))
    ]
    found = task(clips)
    assert are_apart(found, sentence)
    assert are_apart(found, speaker if tie == "speaker" else lambda record: record.content)


def test_noisy_labels_or_ambiguous_phrases_do_not_make_all_words_meaningless(task):
    skewed = [
        {"label": "ab"[(n >= 36) != (copy == 0 and n % 3 > 0)], "transcript": f"s{n}"}
        for n, copy in product(range(40), range(10))
    ]
    ambiguous = [{"label": x, "transcript": words} for x, words in product("ab", ["hm", "so"] * 35)]
    ambiguous += [{"label": x, "transcript": f"{x}{n // 3}"} for x, n in product("ab", range(60))]
    assert all(are_apart(task(clips), sentence) for clips in (skewed, ambiguous))


@pytest.mark.parametrize("settings", [{}, {"group_by": "speaker"}])
def test_new_clips_join_their_speakers_given_split(task, settings):
    splits = ["train"] * 4 + ["dev", "test"]
    clips = [
        {"label": "ab"[n % 2], "transcript": f"{who} {n}" if n else "go"}
        | {"split": split if n < 4 else None, "columns": {"speaker": str(who)}}
        for (who, split), n in product(enumerate(splits), range(8))
    ]
    assert are_apart(task(clips, **settings), speaker)


def test_too_few_speakers_or_one_for_each_class_are_parted(task):
    for name_of in (lambda n: str(n % 3), lambda n: str(n // 20)):
        clips = [{"label": str(n // 20), "columns": {"speaker": name_of(n)}} for n in range(120)]
        assert [len(each) for each in keys(task(clips), lambda record: record.label)] == [6] * 3


def test_a_class_with_one_phrase_is_in_every_split(task):
    clips = [{"label": "stop", "transcript": "Stop!"}] * 20
    clips += [{"label": "go", "transcript": f"go {n // 2}"} for n in range(20)]
    train, dev, test = keys(task(clips), sentence)
    assert train & dev == train & test == dev & test == {"stop"}


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 8)), min_size=1, max_size=40))
def test_no_class_loses_its_last_training_clip(clips):
    labels, groups = [label for label, _ in clips], [str(group) for _, group in clips]
    splits = complete_splits([None] * len(clips), labels, [groups], [groups])
    assert {x for x, split in zip(labels, splits, strict=True) if split == "train"} == set(labels)
    assert len(set(zip(groups, splits, strict=True))) == len(set(groups))


def test_given_test_rows_do_not_choose_dev(task):
    clips = [
        {"label": x, "transcript": f"{x} {n}", "split": "train"} for x in "ab" for n in range(20)
    ]
    copied = task(clips + [each | {"split": "test"} for each in clips])
    new = task([*clips, {"label": "a", "transcript": "new", "split": "test"}])
    assert copied.dev.tolist() == new.dev.tolist()


def test_adding_media_to_a_store_of_text_moves_nothing(tmp_path, text_model):
    phrases = [" ".join(pair) for pair in product(WORDS[:3], WORDS)]
    clips = [{"label": words.split()[0], "transcript": words} for words in phrases]
    clips += [{"label": "stop", "transcript": "stop"}] * 12
    media = [each | {"file": f"{n}.wav", "audio": np.ones((1, 2))} for n, each in enumerate(clips)]
    before, after = (
        Dataset.of(feature_store(tmp_path / f"{n}.h5", each, text_model), Settings())
        for n, each in enumerate((clips, media))
    )
    assert (before.dev.tolist(), before.test.tolist()) == (after.dev.tolist(), after.test.tolist())


def test_group_by_refuses_given_splits_that_divide_its_groups(task):
    clips = [
        {"label": label, "split": split, "columns": {"speaker": who or split}}
        for label, split, who in product("ab", ("train", "dev", "test"), ("ann", "bo", None))
    ]
    with pytest.raises(MintoodError, match=r"divide 2 of the 5 groups.*ann, bo.*--column split="):
        task(clips, group_by="speaker")
    assert len(task(clips).test) == 6


@pytest.mark.parametrize("tie", ["speaker", "recording"])
def test_unknown_clips_are_grouped_as_known_ones_are(task, tie):
    def made_by(who):
        return {"columns": {"speaker": who}} if tie == "speaker" else {"content": who}

    clips = [
        {"label": label, "start": n} | made_by(str(who))
        for who, (n, label) in product(range(12), enumerate(["a", "b", "UNK"]))
    ]
    found = task(clips)
    assert set(found.unknown["train"] // 3) == set(found.train // 3)
    assert len(set(found.test // 3)) * 3 == len(found.test)
    found = task([*clips, {"label": "UNK"} | made_by("a stranger")], learn_unknown=False)
    known, unknown = (found.test[(found.targets[found.test] == OOD) == x] for x in (False, True))
    assert set(unknown // 3) == {*(known // 3), 12}


def test_unknown_clips_are_all_tested_where_known_ones_share_speakers_too(task):
    clips = [
        {"label": label, "split": split, "columns": {"speaker": "ann"}}
        for label, split in product(["a", "b", "UNK"], ["train", "dev", "test"])
    ]
    assert task(clips, learn_unknown=False).test.tolist() == [2, 5, 6, 7, 8]


def test_a_test_clip_whose_words_cannot_be_read_stays_in_the_test(tmp_path, text_model):
    clips = [
        {"label": label, "transcript": words, "split": split}
        for label, split in product(WORDS[:2], ["train", "dev", "test"])
        for words in (label, "ขอบคุณ")
    ]
    found = Dataset.of(feature_store(tmp_path / "a.h5", clips, text_model), Settings())
    assert (found.train.tolist(), found.test.tolist()) == ([0, 6], [4, 5, 10, 11])


def test_copies_and_conflicts_are_counted_and_named(tmp_path, text_model):
    splits = ["train"] * 8 + ["dev"] * 2 + ["test"] * 2
    clips = [
        {"label": label, "transcript": f"{label} {word}", "split": split}
        for label in WORDS[:2]
        for word, split in zip(WORDS, splits, strict=True)
    ]
    clips += [{"id": "copy", "label": "red", "transcript": "Red, green!", "split": "test"}]
    clips += [{"label": "green", "transcript": "red blue", "split": "train"}]
    store = feature_store(tmp_path / "a.h5", clips, text_model)
    screen = command("train", store.path, "--epochs=1", "--out", tmp_path / "model").stdout
    page = (tmp_path / "model/report.html").read_text().replace("&#34;", '"')
    for shown in (screen, page):
        assert "1 test clips copy" in shown
        assert 'copy "Red, green!"' in shown
        assert '"red blue" (green or red)' in shown
        assert "dev clips copy" not in shown


def test_test_clips_with_only_a_modality_that_is_left_out_stay_in_the_test(tmp_path):
    rng = np.random.default_rng(0)
    clips = [
        each | {"transcript": None, "video": rng.normal(size=(3, 12))}
        for each in colour_clips((80, 8, 8))
    ]
    mute = [n for n, each in enumerate(clips) if each["split"] == "test"][:4]
    for n in mute:
        clips[n]["audio"] = None
    store = feature_store(tmp_path / "a.h5", clips)
    result = train(store, tmp_path / "model", epochs=4, frame_width=16, precision="fp32")
    assert result.metrics["weights"]["video"] == 0
    assert (result.metrics["clips"]["test"], result.metrics["clips"]["test_unreadable"]) == (32, 4)
    tested = {row["id"]: row for row in rows_of((result.folder / "predictions.csv").read_text())}
    predicted = Predictor.load(result.folder).predict(store, threshold="adb")
    for n in mute:
        assert tested[f"clip{n}"]["decision"] == predicted[n].decision == "unknown"
    assert result.metrics["test"]["known_accepted"] < 84  # 20 of 24 at the most
