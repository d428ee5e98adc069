"""Dialogues: their order, their splits, and earlier utterances in training and prediction."""

import numpy as np
import pytest
from synthetic import WORDS, rows_of, table, vector_set

from mintood.extract import Options, extract, in_memory
from mintood.runtime.errors import UsageError
from mintood.store import Store
from mintood.train import Predictor, train
from mintood.train.data.dataset import Dataset
from mintood.train.data.dialogues import Dialogues
from mintood.train.settings import Settings


def dialogues(headings, *rows):
    """Each row is its cells with spaces between, and maybe a split."""
    clips = [
        {"text": np.ones(2), "columns": dict(zip(headings.split(), cells, strict=False))}
        | {"split": cells[-1] if cells[-1] in ("train", "test") else None}
        for cells in map(str.split, rows)
    ]
    return Dialogues(vector_set(clips))


@pytest.mark.parametrize(
    ("headings", "rows", "previous"),
    [
        ("dialogue turn", ["a 10", "b 1", "a 9", "b 2"], [2, -1, -1, 1]),
        ("Conversation_ID Turn-Index", ["7 t10", "7.0 t9"], [1, -1]),
        ("session_id turn", ["a 1", "a 2"], [-1, 0]),
        ("session_id", ["a", "a"], [-1, -1]),
        ("dialogue", ["a", "a", "b", "b"], [-1, 0, -1, 2]),
        ("dialogue", ["a", "b", "a", "b"], [-1] * 4),  # maybe sorted by label
        ("dialogue turn", ["a 1", "a 2", "a 3", "a 5"], [-1, 0, 1, -1]),
        ("dialogue turn", ["a 1", "a 1", "a 2", "a 2"], [-1, 0, 1, 2]),  # a turn each
        ("dialogue turn", ["a 0", "a 2", "a 4"], [-1, 0, 1]),  # only one side was kept
        ("dialogue turn", ["a 1", "a 2", "a 1", "a 2", "a 3"], [-1, 0, -1, 2, 3]),  # two sources
        ("Dialogue_ID Utterance_ID", ["0 0 train", "0 1 test", "0 2 train"], [-1, 0, 1]),  # MELD-DA
        ("Dialogue_ID Utterance_ID", ["0 0 test", "0 0 train", "0 1 test"], [-1, -1, 0]),  # MELD
    ],
)
def test_the_previous_utterance(headings, rows, previous):
    found = dialogues(headings, *rows)
    assert (
        found.context(1, found.are_consecutive(np.arange(len(rows)))).earlier[:, 0].tolist()
        == previous
    )


def test_several_utterances_and_their_speakers():
    found = dialogues("dialogue turn speakername", "a 1 Ann", "a 2 ann", "a 3 Bo", "a 4")
    _, earlier, changed = found.context(2, True)
    assert earlier.tolist() == [[-1, -1], [0, -1], [1, 0], [2, 1]]
    assert changed.tolist() == [0, -1, 1, 0]


def talks(count, rng):
    """An unlabelled question, whose first word is the label of the reply."""
    rows = []
    for number in range(count):
        label = WORDS[number % 3]
        question, reply = (" ".join(rng.choice(WORDS[4:], size)) for size in (1, 4))
        rows.append({"chat": number, "step": 0, "text": f"{label} {question}", "label": ""})
        rows.append({"chat": number, "step": 1, "text": reply, "label": label})
    return rows


@pytest.fixture(scope="module")
def chats(tmp_path_factory, text_model):
    folder = tmp_path_factory.mktemp("chats")
    source = table(folder / "rows.csv", talks(240, np.random.default_rng(0)))
    columns = {"dialogue": "chat", "turn": "step"}
    extract(source, folder / "a.h5", Options(text_model=text_model, text_layer=1, columns=columns))
    return train(folder / "a.h5", folder / "model", epochs=1)


def test_context_is_read_unless_it_is_turned_off(chats, tmp_path):
    store = chats.folder.parent / "a.h5"
    assert chats.metrics["test"]["accuracy"] > 90
    assert chats.metrics["blend"]["context"] > 0.5
    without = train(store, tmp_path, preset="quick", context=0)
    assert without.metrics["test"]["accuracy"] < 60


def test_context_in_python(chats):
    predictor, reply = Predictor.load(chats.folder), "go stop one two"
    alone = predictor.predict(text=reply)[0]
    for context in ("green now", ["red a", "stop", "green now"], [["", "green now"]]):
        (found,) = predictor.predict(text=reply, context=context)
        assert (found.intent, found.score) == ("green", alone.score)
    found = predictor.predict(text=[reply] * 3, context=["blue a", ["red a"], None])
    assert [each.intent for each in found[:2]] == ["blue", "red"]
    assert found[2].confidence == pytest.approx(alone.confidence, abs=0.01)
    for wrong in (["red a"], [3, 4]):
        with pytest.raises(UsageError, match="oldest first"):
            predictor.predict(text=[reply] * 2, context=wrong)


def test_a_shuffled_table_finds_its_context_across_chunks(chats, tmp_path, monkeypatch):
    monkeypatch.setattr(in_memory, "CLIPS_PER_CHUNK", 7)
    rng = np.random.default_rng(1)
    rows = [
        {"id": n, "conversation_id": row["chat"], "turn": row["step"], "text": row["text"]}
        | {"label": row["label"]}
        for n, row in enumerate(rng.permutation(talks(30, rng)))
    ]
    found = Predictor.load(chats.folder).predict(table(tmp_path / "new.csv", rows))
    assert [each.id for each in found] == [str(n) for n in range(60)]
    assert np.mean([each.intent == each.label for each in found if each.label]) > 0.85


def test_earlier_labels_are_never_read(chats):
    store, predictor = Store(chats.folder.parent / "a.h5"), Predictor.load(chats.folder)
    before = predictor.predict(store)
    store.column("label")[:] = ["red"] * len(store)
    after = predictor.predict(store)
    assert [each.confidence for each in before] == [each.confidence for each in after]
    tested = {row["id"]: row for row in rows_of((chats.folder / "predictions.csv").read_text())}
    assert all(each.intent == tested[each.id]["intent"] for each in after if each.id in tested)


@pytest.mark.parametrize(("count", "is_whole"), [(40, True), (1, False)])
def test_made_splits_keep_a_dialogue_whole(count, is_whole):
    clips = [
        {"label": ["a", "b", "UNK"][n // count % 3], "text": np.ones(2)}
        | {"columns": {"dialogue": str(n % count), "turn": str(n // count)}}
        for n in range(240)
    ]
    found = Dataset.of(vector_set(clips), Settings())
    train, dev = (np.append(getattr(found, x), found.unknown[x]) for x in ("train", "dev"))
    sizes = [len(set(rows % count)) for rows in (train, dev, found.test)]
    assert min(sizes) > 0
    assert (sum(sizes) == count) == is_whole


def test_utterance_ids_that_restart_are_turns(tmp_path, text_model):
    rows = [{"conversation_id": n // 2, "utterance_id": n % 2, "text": "go"} for n in range(4)]
    extract(table(tmp_path / "a.csv", rows), tmp_path / "a.h5", Options(text_model=text_model))
    context = Dialogues(Store(tmp_path / "a.h5")).context(1, True)
    assert context.earlier[:, 0].tolist() == [-1, 0, -1, 2]
