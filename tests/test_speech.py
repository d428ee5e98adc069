"""Transcription and segmentation, with Whisper-tiny's real weights on the example clips."""

from pathlib import Path
from threading import Event

import numpy as np
import pytest
import torch
from synthetic import clip, ffmpeg, table

from mintood.extract import Encoders, Options, extract, preview
from mintood.extract.encoders import speech
from mintood.extract.encoders.repeats import Repeats
from mintood.extract.encoders.speech import Hypothesis, Transcriber
from mintood.extract.encoders.whisper_decoder import Decoding
from mintood.extract.media.decode import DecodeRequest, decode
from mintood.extract.media.downmix import downmix
from mintood.extract.media.pauses import STEP, find_utterances
from mintood.extract.recipes import pin_models
from mintood.runtime.errors import UsageError
from mintood.store import Recipe, Store

CLIPS = Path(__file__).parents[1] / "examples/clips"
SAID = {"001.mp4": "good morning", "028.mp4": "thank you", "084.mp4": "help me"}


@pytest.fixture
def options(tiny):
    return tiny | {"transcribe": "openai/whisper-tiny", "precision": "auto"}


def test_only_clips_with_no_transcript_are_transcribed_and_only_once(
    tmp_path, options, monkeypatch
):
    folder = tmp_path / "in"
    clip(folder / "hum.wav", 2, video=None)
    ffmpeg("-f", "lavfi", "-i", "anullsrc", "-t", 2, folder / "silence.wav")
    ffmpeg("-f", "lavfi", "-i", "anoisesrc=a=0.02", "-t", 2, folder / "hiss.wav")
    for name in (*SAID, "002.mp4"):
        (folder / name).symlink_to(CLIPS / name)
    (folder / "002.txt").write_text("as typed")
    extract(folder, tmp_path / "out.h5", Options(**options))
    store = Store(tmp_path / "out.h5")
    for name, words in SAID.items():
        assert words in store[name].transcript.lower()
        assert store[name].transcribed
        assert store[name].text is not None
    assert (store["002.mp4"].transcript, store["002.mp4"].transcribed) == ("as typed", False)
    assert [store[f"{name}.wav"].transcript for name in ("hum", "silence", "hiss")] == [""] * 3

    lines = preview(folder, tmp_path / "out.h5", Options(preset="best"))
    assert lines[-1] == "To do: 0 media files (0.0 MB), 4 transcripts"
    with pytest.raises(UsageError, match="no language 'elvish'"):
        extract(folder, tmp_path / "out.h5", Options(language="elvish"))
    monkeypatch.setattr(Transcriber, "__init__", None)
    extract(folder, tmp_path / "out.h5", Options(fps=1))
    assert Store(tmp_path / "out.h5")["001.mp4"].transcript == store["001.mp4"].transcript


def test_an_empty_cell_stays_empty(tmp_path, options):
    source = table(tmp_path / "a.csv", [{"file": "001.mp4", "text": ""}])
    extract(source, tmp_path / "out.h5", Options(**options, media_root=CLIPS))
    (stored,) = Store(tmp_path / "out.h5")
    assert (stored.transcript, stored.transcribed, stored.text) == ("", False, None)


def test_a_long_recording_is_cut_at_its_pauses(tmp_path, options):
    inputs = [word for name in SAID for word in ("-i", CLIPS / name)]
    graph = (
        "".join(f"[{n}:a]apad=whole_dur=14[a{n}];" for n in range(3)) + "[a0][a1][a2]concat=3:0:1"
    )
    (tmp_path / "in/talk").mkdir(parents=True)
    ffmpeg(*inputs, "-filter_complex", graph, "-vn", tmp_path / "in/talk/a.flac")
    extract(tmp_path / "in", tmp_path / "whole.h5", Options(**options, language="English"))
    whole = Store(tmp_path / "whole.h5")["talk/a.flac"].transcript.lower()
    assert "morning" in whole
    assert "help" in whole  # it lies past Whisper's 30 seconds

    extract(
        tmp_path / "in", tmp_path / "out.h5", Options(**options, segment="pauses", max_seconds=10)
    )
    extract(tmp_path / "in", tmp_path / "out.h5")
    utterances = list(Store(tmp_path / "out.h5"))
    assert [each.start for each in utterances] == pytest.approx([0, 14, 28], abs=0.3)
    for each, words in zip(utterances, SAID.values(), strict=True):
        assert each.id == f"talk/a.flac#t={each.start:g},{each.end:g}"
        assert words in each.transcript.lower()
        assert len(each.audio) < 30


def test_unbroken_speech_is_cut_short_of_thirty_seconds_and_silence_gives_nothing():
    spans = find_utterances(np.random.default_rng(0).uniform(0.001, 0.1, round(100 / STEP)))
    assert (spans[0, 0], spans[-1, 1]) == (0, 100)
    assert spans[1:, 0].tolist() == spans[:-1, 1].tolist()
    assert np.diff(spans).max() <= 30
    assert not len(find_utterances(np.zeros(1000)))


def test_short_phrases_take_the_sets_language(tmp_path, options, monkeypatch):
    """The detector is made to favour Russian, by a little for one phrase and by far for another."""
    (tmp_path / "in").mkdir()
    for name in (*SAID, "002.mp4", "003.mp4"):
        (tmp_path / "in" / name).symlink_to(CLIPS / name)
    extract(tmp_path / "in", tmp_path / "out.h5", Options(**options))
    recipe = Store(tmp_path / "out.h5").recipe
    assert recipe["speech"]["usual_language"] == "en"
    samples = sound("028.mp4")

    def language(config, lead):
        transcriber = Encoders(recipe.changed("speech", **config))["speech"]
        english, russian = (transcriber.languages[f"<|{code}|>"] for code in ("en", "ru"))
        given = []

        def step(self, tokens, call=Decoding.__call__):
            given.append(tokens)
            logits = call(self, tokens)
            logits[:, russian] = logits[:, english] + lead
            return logits

        with monkeypatch.context() as patch:
            patch.setattr(Decoding, "__call__", step)
            transcriber([samples])
        return {english: "en", russian: "ru"}[given[1][0, 0].item()]

    assert [language({}, 1), language({}, 7), language({"usual_language": None}, 1)] == [
        "en",
        "ru",
        "ru",
    ]


@pytest.fixture(scope="module")
def transcriber():
    recipe = pin_models(Recipe.preset("small"), ["speech"], Options())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(speech, "SHORT_WINDOW_WIDTHS", [384])
        return Encoders(recipe.changed("speech", usual_language="en"), precision="fp32")["speech"]


def sound(name):
    request = DecodeRequest(str(CLIPS / name), sound=True)
    return downmix([*decode(request, Options(), Event())], find_voice=False)


def test_a_transcript_does_not_depend_on_its_batch_mates(transcriber):
    pieces = [np.pad(sound(name), (0, 48000 * number)) for number, name in enumerate(SAID)]
    together = [words.tobytes() for words in transcriber(pieces)()]
    assert together == [transcriber([piece])()[0].tobytes() for piece in pieces]
    assert b"good morning" in together[0].lower()


SENTENCE = Hypothesis([*range(1000, 1009)], -0.2, may_be_noise=False, has_ended=True)


@pytest.mark.parametrize(
    ("changes", "windows", "is_kept"),
    [
        ({}, [6], True),
        ({"log_prob": -0.9}, [6, 30], True),
        ({"tokens": [1, 2, 3] * 3}, [6, 30], True),
        ({"may_be_noise": True}, [6, 30], True),
        ({"may_be_noise": True, "log_prob": -0.6}, [6, 30], False),
        ({"may_be_noise": True, "tokens": [1, 2]}, [6, 30], False),
        ({"may_be_noise": True, "has_ended": False}, [6, 30], False),
    ],
)
def test_suspect_words_are_made_again_and_only_sure_ones_outweigh_doubt_of_speech(
    transcriber, monkeypatch, changes, windows, is_kept
):
    sizes = []
    monkeypatch.setattr(transcriber, "_encode", lambda *given: sizes.append(given[2] / 16000))
    monkeypatch.setattr(transcriber, "_greedy", lambda *_: [SENTENCE._replace(**changes)])
    (words,) = transcriber([np.zeros(48000, "f4")])()
    assert (sizes, bool(len(words))) == (windows, is_kept)


@pytest.mark.parametrize(("phrase", "times"), [([1], 11), ([1, 2], 6), ([1, 2, 1, 3, 4], 4)])
def test_a_loop_is_broken(phrase, times):
    repeats, said = Repeats(1, 4, torch.device("cpu")), []
    for token in phrase * 20:
        if repeats.forbid(torch.zeros(1, 5))[0, token] < 0:
            break
        repeats.add(torch.tensor([token]))
        said.append(token)
    assert said == phrase * times


def test_a_vocabulary_spells_a_name(tmp_path, options):
    def transcript(**more):
        extract(CLIPS / "028.mp4", tmp_path / "out.h5", Options(**options | more))
        return Store(tmp_path / "out.h5")["028.mp4"].transcript

    plain = transcript()
    (tmp_path / "words.txt").write_text(f"Zyrtrel, Quoxa\n\n{plain.upper()}\n")
    assert transcript(vocabulary=tmp_path / "words.txt").isupper() and not plain.isupper()
    (tmp_path / "words.txt").unlink()
    assert transcript().isupper()
    assert transcript(vocabulary=[]) == plain
    with pytest.raises(UsageError, match="Whisper reads 223"):
        transcript(vocabulary=[f"word{number}" for number in range(200)])
