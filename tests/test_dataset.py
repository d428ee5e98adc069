"""Splits, classes and settings."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from synthetic import feature_store

from mintood.runtime.errors import MintoodError, UsageError
from mintood.train.data.dataset import Dataset
from mintood.train.data.draw import complete_splits
from mintood.train.methods import find_method
from mintood.train.openset.rule import OOD
from mintood.train.settings import Settings


def made(labels, given=None, keys=None):
    keys = keys or [f"clip{n}" for n in range(len(labels))]
    return complete_splits(given or [None] * len(labels), labels, [keys], [keys])


@given(st.lists(st.integers(3, 80), min_size=1, max_size=5))
def test_every_class_is_in_every_split_in_proportion(sizes):
    labels = np.repeat(range(len(sizes)), sizes).tolist()
    counts = Counter(zip(labels, made(labels), strict=True))
    for label, size in enumerate(sizes):
        assert counts[label, "train"] >= 1
        for split in ("dev", "test"):
            assert max(0.09 * size - 0.5, 1) <= counts[label, split] <= max(0.21 * size + 0.5, 1)


def test_adding_clips_moves_none_and_order_does_not_matter():
    labels, keys = list("ab") * 400, [f"clip{n}" for n in range(800)]
    assert made(labels)[:500] == made(labels[:500])
    assert made(labels[::-1], keys=keys[::-1])[::-1] == made(labels)


def test_given_splits_stay_and_missing_ones_come_from_train():
    splits = made(["a"] * 60, ["train"] * 50 + ["test"] * 10)
    assert set(splits[:50]) == {"train", "dev"}
    assert splits[50:] == ["test"] * 10
    assert made(list("aaaa"), ["train", "dev", "test", None], list("wxyy"))[3] == "test"


@pytest.fixture
def task(tmp_path):
    def build(clips, **settings):
        store = feature_store(
            tmp_path / "a.h5", [{"audio": np.ones((1, 2))} | each for each in clips]
        )
        return Dataset.of(store, Settings.parse(settings))

    return build


def test_recordings_copies_and_speakers_are_never_parted(task):
    clips = [
        {
            "label": "ab"[n % 2],
            "content": f"file{n // 3}",
            "start": n,
            "columns": {"Speaker": f"s{n // 12}"},
        }
        for n in range(120)
    ]
    for size, settings in ((3, {}), (12, {"group_by": "speaker"})):
        found = task(clips, **settings)
        groups = [set(rows // size) for rows in (found.train, found.dev, found.test)]
        assert all(groups)
        assert sum(map(len, groups)) == 120 // size
        assert task(clips, seed=7, **settings).test.tolist() == found.test.tolist()
    with pytest.raises(MintoodError, match="no column 'actor'.*Speaker"):
        task(clips, group_by="actor")


def test_ood_rows_keep_their_splits_and_unlabelled_rows_are_left_out(task):
    clips = [
        {"label": label, "split": split}
        for label in ("a", "b", "c", "unk", None)
        for split in ("train", "dev", "test")
    ]
    found = task(clips, hold_out="C")
    assert found.labels == ("a", "b")
    assert (found.train.tolist(), found.dev.tolist()) == ([0, 3], [1, 4])
    assert found.test.tolist() == [2, 5, 8, 11]
    assert found.targets[found.test].tolist() == [0, 1, OOD, OOD]
    assert [rows.tolist() for rows in found.unknown.values()] == [[9], [10]]
    assert task(clips, hold_out="C", learn_unknown=False).test.tolist() == [2, 5, 8, 9, 10, 11]
    with pytest.raises(MintoodError, match="no label oth"):
        task(clips, ood_label="oth")
    with pytest.raises(MintoodError, match="at least 2"):
        task(clips, hold_out="a,b")


def test_a_class_named_unknown_must_be_explained(task):
    clips = [{"label": label} for label in ("a", "b", "Unknown") for _ in range(5)]
    with pytest.raises(MintoodError, match="--ood-label Unknown.*rename"):
        task(clips)
    assert task(clips, ood_label="unknown").labels == ("a", "b")


def test_known_classes_are_drawn_by_the_seed(task):
    clips = [{"label": str(n)} for n in range(8) for _ in range(200 if n < 2 else 3)]
    store = task(clips).data

    def draws(**settings):
        return [
            Dataset.of(store, Settings(known_ratio=0.25, seed=seed, **settings)).labels
            for seed in range(20)
        ]

    assert draws() == draws()
    assert {len(labels) for labels in draws()} == {2}
    assert draws().count(("0", "1")) < 4 < 14 < draws(known_by_size=True).count(("0", "1"))


def test_the_digest_covers_labels_splits_and_features(task):
    clips = [
        {"label": label, "split": split} for label in "ab" for split in ("train", "dev", "test")
    ]
    changes = [{}, {"label": "a"}, {"split": "dev"}, {"id": "other"}, {"content": "other"}]
    assert len({task([*clips[:-1], clips[-1] | change]).digest() for change in changes}) == 5
    assert task(clips).digest() == task(clips).digest()


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("bach_size", "4", "Did you mean batch_size"),
        ("batch_size", "4.5", "not a valid integer"),
        ("batch_size", "0", "above 0"),
        ("accept", "95", "share from 0 to 1"),
        ("rate", "nan", "from 0 up"),
        ("cosine", "maybe", "not one of 'true', 'false'"),
        ("scorer", "best", "choose from blend"),
    ],
)
def test_a_bad_setting_is_named(name, value, message):
    with pytest.raises(UsageError, match=message):
        find_method("mintood").configure({name: value})


def test_presets_yield_to_settings():
    settings = find_method("mintood").configure(
        {"preset": "paper-meld", "tau": "3", "patience": "none"}
    )
    assert (settings.rate, settings.alpha, settings.tau, settings.patience) == (4e-6, 0.7, 3, None)


@pytest.mark.parametrize("salt", range(10))
def test_shares_count_clips_not_groups(salt):
    keys = [
        f"{salt} {group}" for group, size in enumerate([280] * 6 + [3] * 100) for _ in range(size)
    ]
    counts = Counter(made(["a"] * len(keys), keys=keys))
    assert 0.05 < counts["dev"] / len(keys) <= 0.21
    assert 0.05 < counts["test"] / len(keys) <= 0.21


def test_a_modality_that_no_training_clip_has(task):
    clips = [
        {"label": label, "split": split} for label in "ab" for split in ("train", "dev", "test")
    ]
    with pytest.raises(MintoodError, match="No training clip .* has video"):
        task([*clips[:-1], clips[-1] | {"video": np.ones((1, 2))}])
