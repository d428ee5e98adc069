"""The `voice` feature, and subtracting each speaker's mean."""

import numpy as np
import pytest
import torch
import transformers
from synthetic import clip, cosine, save_voice_model, vector_set

from mintood.extract import Encoders, Options, extract, in_memory
from mintood.extract.recipes import choose_recipe
from mintood.extract.sources.rows import Row
from mintood.runtime.errors import MintoodError
from mintood.store import Store
from mintood.train import Predictor, train
from mintood.train.data.speakers import Speakers
from mintood.train.evaluation.console import show_result


@torch.inference_mode()
def test_it_is_whispers_encoder_whatever_its_batch_mates(tmp_path, tiny):
    folder = save_voice_model(tmp_path / "voice")
    clip(tmp_path / "in/long.wav", 45, video=None)
    clip(tmp_path / "in/short.wav", 0.01, video=None)
    extract(tmp_path / "in", tmp_path / "a.h5", Options(**tiny, voice_model=folder))
    store = Store(tmp_path / "a.h5")
    assert [each.voice.shape for each in store] == [(3, 32), (1, 32)]

    encoder = Encoders(store.recipe, "cpu", "fp32")["voice"]
    sounds = [np.random.default_rng(n).normal(0, 0.1, n).astype("f4") for n in (9000, 8001, 7700)]
    for sound, together in zip(sounds, encoder(sounds)(), strict=True):
        np.testing.assert_allclose(encoder([sound])()[0], together, atol=2e-3)

    inputs = transformers.WhisperFeatureExtractor()(
        sounds[0], sampling_rate=16000, return_tensors="pt"
    )
    theirs = transformers.WhisperModel.from_pretrained(folder).encoder(inputs.input_features)[0]
    torch.testing.assert_close(encoder.encoder(sounds[:1], 1500), theirs, atol=1e-3, rtol=0)
    assert cosine(store["long.wav"].voice, store["short.wav"].voice) < 0.999
    with pytest.raises(MintoodError, match="Give --voice-model a Whisper one"):
        extract(tmp_path / "in", tmp_path / "a.h5", Options(voice_model=tiny["audio_model"]))


def test_it_needs_no_download_beside_a_users_own_audio_model():
    assert "voice" in choose_recipe(Options(), None).stored
    for options in {"audio_model": "mine"}, {"voice_model": "never"}, {"preset": "paper"}:
        assert "voice" not in choose_recipe(Options(**options), None).stored


def spoken(speakers, labels, seed=0):
    """Each speaker's voice moves all their clips, as far as the intents lie apart."""
    centres, rng = np.random.default_rng(9).normal(size=(4, 6)), np.random.default_rng(seed)
    return [
        {"id": f"{speaker}-{number}", "label": f"c{label}", "columns": {"Actor": f"s{speaker}"}}
        | {"audio": centres[label] + voice + 0.3 * rng.normal(size=6)}
        for speaker in speakers
        for voice in [0.9 * np.random.default_rng(100 + speaker).normal(size=6)]
        for number, label in enumerate(labels(speaker))
    ]


def accuracy(predictions):
    return np.mean([p.intent == p.label for p in predictions])


def test_a_speakers_other_clips_help_and_few_or_alike_ones_do_no_harm(tmp_path):
    def fitted(name, **settings):
        data = vector_set(spoken(range(12), lambda _: [0, 1, 2, 3] * 4))
        return Predictor.load(train(data, tmp_path / name, preset="quick", **settings).folder)

    ours, plain = fitted("ours"), fitted("plain", speaker_mean=False)
    varied = vector_set(spoken(range(20, 50), lambda _: [0, 1, 2, 3] * 4))
    assert accuracy(ours.predict(varied)) > accuracy(plain.predict(varied)) + 0.05
    assert [p.score for p in ours.predict(varied)] == [p.score for p in plain.predict(varied)]
    single = vector_set(spoken(range(20, 50), lambda speaker: [speaker % 4]))
    assert ours.predict(single) == plain.predict(single)
    alike = vector_set(spoken(range(20, 50), lambda speaker: [speaker % 4] * 16))
    assert accuracy(ours.predict(alike)) > accuracy(plain.predict(alike)) - 0.02


def test_the_accuracy_of_a_clip_alone_is_reported_too(tmp_path, capsys):
    data = vector_set(spoken(range(12), lambda _: [0, 1, 2, 3] * 4))
    options = {"preset": "quick", "folds": 3, "group_by": "Actor"}
    ours = train(data, tmp_path / "a", **options)
    plain = train(data, tmp_path / "b", **options, speaker_mean=False).metrics
    assert ours.metrics["accuracy_alone"] == pytest.approx(plain["test"]["accuracy"])
    assert "accuracy_alone" not in plain
    show_result(ours.folder, ours.metrics)
    for text in capsys.readouterr().out, (ours.folder / "report.html").read_text():
        assert f"accuracy is {plain['test']['accuracy']:.1f}%" in text


def test_a_picture_with_no_face_is_not_in_its_speakers_mean():
    clips = [{"video": [1.0, n], "columns": {"speaker": "a"}} for n in range(5)]
    data = vector_set([*clips, clips[0] | {"video": [90.0, 90], "no_face": [1]}])
    centred, present = Speakers(data).centred("video", np.arange(6))
    assert (centred.tolist(), present[-1]) == ([[0, n - 2] for n in range(5)], False)


def test_speakers_who_share_dialogues_are_predicted_together(monkeypatch):
    monkeypatch.setattr(in_memory, "CLIPS_PER_CHUNK", 2)
    cells = ["Ax", "Ay", "Bz", "Bz", "Cw", "Cw", "Dy", "Dv", "Ev", "Ev"]
    rows = [Row(str(n), columns={"dialogue": d, "speaker": s}) for n, (d, s) in enumerate(cells)]
    assert [*in_memory._chunks(rows)] == [[0, 1, 6, 7, 8, 9], [2, 3], [4, 5]]
    monkeypatch.setattr(in_memory, "MAX_RELATED", 3)
    assert [*in_memory._chunks(rows)][:2] == [[0, 1, 6, 7], [8, 9]]


def test_a_learnt_clip_is_known_by_its_media_and_not_its_name(tmp_path):
    data = vector_set(spoken(range(4), lambda _: [0, 1, 2, 3] * 4))
    model = Predictor.load(train(data, tmp_path, preset="quick", folds=2).folder).model
    rows, contents = np.arange(len(data)), data.column("content")
    data.column("id")[:] = [f"moved/{name}" for name in contents]
    assert model.has_learnt(data, rows).all()
    data.column("id")[:], contents[:] = contents, [f"new {name}" for name in contents]
    assert not model.has_learnt(data, rows).any()


def test_it_is_not_used_where_speakers_differ_in_their_intents(tmp_path):
    data = vector_set(spoken(range(24), lambda speaker: [speaker % 4] * 8))
    model = Predictor.load(train(data, tmp_path, preset="quick").folder).model
    assert [*model.frozen.classifiers] == ["audio"]
