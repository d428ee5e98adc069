"""Recordings as recorders and telephone systems write them, trials, and what the summary counts."""

from threading import Event

import numpy as np
import pytest
from synthetic import clip, command, ffmpeg, snapshot, table

from mintood.extract import Options, extract
from mintood.extract.encoders.audio import AudioEncoder
from mintood.extract.media.decode import DecodeRequest, decode
from mintood.extract.media.downmix import downmix
from mintood.extract.media.ffmpeg_log import FfmpegLog
from mintood.extract.media.ffmpeg_process import ClipError
from mintood.extract.media.pauses import decode_utterances
from mintood.extract.sources.listing import list_source
from mintood.runtime.errors import MintoodError
from mintood.store import Store
from mintood.store.erasure import collect_garbage

VOICE = "0.3*sin(2*PI*700*t)*between(t,1,2)"
HUM = "0.5*sin(2*PI*200*t)"


def record(path, *tracks, options=()):
    """Each track is its channels' formulas, with `|` between."""
    path.parent.mkdir(parents=True, exist_ok=True)
    inputs = [word for x in tracks for word in ("-f", "lavfi", "-i", f"aevalsrc='{x}':d=3:s=16000")]
    ffmpeg(*inputs, *(word for n in range(len(tracks)) for word in ("-map", n)), *options, path)
    return path


def heard(path, find_voice=True, **request):
    """The pitch and the peak."""
    request = DecodeRequest(str(path), sound=True, all_tracks=find_voice, **request)
    samples = downmix([*decode(request, Options(), Event())], find_voice)
    pitch = np.abs(np.fft.rfft(samples)).argmax() * 16000 / len(samples)
    return round(pitch, -1), round(float(np.percentile(abs(samples), 99)), 1)


@pytest.mark.parametrize(
    ("name", "tracks"),
    [
        ("a.wav", [VOICE]),
        ("a.wav", [f"{VOICE}|{VOICE}"]),
        ("a.flac", [f"{VOICE}|-{VOICE}"]),
        ("a.m4a", [f"{VOICE}|-{VOICE}"]),
        ("a.mkv", ["0", VOICE]),
        ("a.mp4", [HUM, "0|0", f"{VOICE}|-{VOICE}"]),
    ],
)
def test_the_voice_is_found(tmp_path, name, tracks):
    path = record(tmp_path / name, *tracks)
    assert heard(path) == (700, 0.3)
    request = DecodeRequest(str(path), sound=True, all_tracks=True)
    assert decode_utterances(request, Options(), Event()).tolist() == [
        pytest.approx([0.8, 2.2], abs=0.1)
    ]


def test_a_dubbed_track_is_not_mixed_in(tmp_path):
    tags = "-metadata:s:a:0", "language=eng", "-metadata:s:a:1", "language=fra"
    assert heard(record(tmp_path / "a.mkv", HUM, VOICE, options=tags)) == (200, 0.5)


def test_a_speaker_on_each_channel(tmp_path, tiny):
    path = record(tmp_path / "in/call.wav", f"{VOICE}|{HUM}")
    assert [heard(path, channel=n) for n in (0, 1)] == [(700, 0.3), (200, 0.5)]
    with pytest.raises(ClipError, match="no channel 2.*--column channel="):
        heard(path, channel=2)
    names = (
        record(tmp_path / "in/left.wav", VOICE).name,
        record(tmp_path / "in/right.wav", HUM).name,
    )
    rows = [{"file": "call.wav", "channel": n} for n in (0, 1)] + [
        {"file": x, "channel": ""} for x in names
    ]
    extract(table(tmp_path / "in/t.csv", rows), tmp_path / "out.h5", Options(**tiny))
    left, right, *alone = Store(tmp_path / "out.h5")
    np.testing.assert_allclose([left.audio, right.audio], [each.audio for each in alone], atol=0.01)
    assert not np.allclose(left.audio, right.audio, atol=0.1)


def test_a_store_keeps_its_downmix(tmp_path, tiny):
    source, out = record(tmp_path / "in/a.flac", f"{VOICE}|-{VOICE}").parent, tmp_path / "out.h5"
    assert extract(source, out, Options(**tiny, downmix="first")).no_sound == ["a.flac"]
    collect_garbage(out)
    assert extract(source, out, Options(**tiny, preset="default")).no_sound == ["a.flac"]
    silence = Store(out)["a.flac"].audio
    assert extract(source, out, Options(downmix="voice")).no_sound == []
    assert not np.allclose(Store(out)["a.flac"].audio, silence, atol=0.1)


PHONE = "-ar", 8000


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.ulaw", [*PHONE, "-f", "mulaw"]),
        ("a.al", [*PHONE, "-f", "alaw"]),
        ("a.sln", [*PHONE, "-f", "s16le"]),
        ("a.g722", []),
        ("a.WAV", [*PHONE, "-c:a", "adpcm_ima_wav", "-f", "wav"]),
        ("a.tta", []),
        ("a.voc", []),
        ("a.nut", []),
        ("blob", ["-c:a", "libopus", "-live", 1, "-f", "webm"]),
        ("rec.2026.001", ["-movflags", "frag_keyframe+empty_moov", "-f", "mp4"]),
    ],
)
def test_media_is_whatever_ffmpeg_decodes(tmp_path, name, options, caplog):
    path = record(tmp_path / name, VOICE, options=options)
    (tmp_path / "features.pkl").write_bytes(np.random.default_rng(0).bytes(50_000))
    (tmp_path / "list.ffconcat").write_text(f"ffconcat version 1.0\nfile {name}\n")
    (tmp_path / "half.webm.part").write_bytes(path.read_bytes())
    listing = list_source(tmp_path)
    assert [row.id for row in listing.rows] == [row.id for row in list_source(path).rows] == [name]
    assert (
        listing.notes[-1]
        == "files that are no media (3): features.pkl, half.webm.part, list.ffconcat"
    )
    assert heard(path) == (700, 0.3)
    assert not caplog.text


def test_samples_that_share_a_time_are_no_damage():
    log = FfmpegLog()
    log.feed(b"[f32le @ 0x55] [error] Application provided invalid, non monotonically increasing ")
    log.feed(b"dts to muxer in stream 0: 19416 >= 19416\n")
    assert not log.has_errors
    log.feed(b"[opus @ 0x55] [error] Error parsing Opus packet header.\n")
    assert log.has_errors


def test_real_short_opus_files_draw_no_warning(real_data, caplog):
    assert len([*map(heard, real_data.glob("field/short-phrases/*.ogg"))]) == 12
    assert not caplog.text


def test_the_summary_counts_all_that_is_lacking(tmp_path, tiny_flags):
    clip(tmp_path / "in/mute.mp4", audio=False)
    for name, sound in ("silent", "0"), ("spoken", VOICE), ("spare", HUM):
        record(tmp_path / f"in/{name}.wav", sound)
    rows = ("mute.mp4", "go"), ("silent.wav", ""), ("spoken.wav", "go")
    table(
        tmp_path / "in/t.csv", [{"file": file, "text": text, "cue": "0:01"} for file, text in rows]
    )
    for _ in range(2):
        done = command("extract", "in", "out.h5", *tiny_flags, cwd=tmp_path)
        assert done.stdout == (
            "out.h5: 3 clips, 0 failed, 2 with no sound, 1 with no words, "
            "1 with no face, 1 media file with no row, 1 unused time column\n"
        )
        assert "no sound (2): mute.mp4, silent.wav" in done.stderr


def test_a_trial_is_spread_reused_and_removes_nothing(tmp_path, tiny, monkeypatch):
    source, out, encoded = tmp_path / "in", tmp_path / "out.h5", []
    for number, label in enumerate("aaaaaabbc"):
        clip(source / label / f"{number}.wav", pitch=300 + 50 * number, video=None)
    call = AudioEncoder.__call__
    monkeypatch.setattr(
        AudioEncoder, "__call__", lambda self, x: encoded.extend(x) or call(self, x)
    )

    assert extract(source, out, Options(**tiny, limit=3)).clips == 3
    assert [each.label for each in Store(out)] == ["a", "b", "c"]
    assert extract(source, out, Options(limit=5)).clips == 5
    assert (extract(source, out).clips, len(encoded)) == (9, 9)
    before = snapshot(out)[0]
    (source / "a/0.wav").unlink()
    extract(source, out, Options(limit=2, prune=True))
    assert snapshot(out)[0] == before
    assert extract(source, out).clips == 8


def test_a_trial_counts_utterances(tmp_path, tiny):
    path = record(tmp_path / "a.wav", "0.3*sin(2*PI*700*t)*lt(mod(t,1),0.3)")
    assert extract(path, tmp_path / "out.h5", Options(**tiny, segment="pauses", limit=2)).clips == 2
    assert extract(path, tmp_path / "out.h5").clips == 3
    with pytest.raises(MintoodError, match="cut in another way"):
        extract(path, tmp_path / "out.h5", Options(segment="never", limit=1))


def test_a_trial_relabels_the_clips_that_it_leaves(tmp_path, tiny):
    source = table(
        tmp_path / "t.csv", [{"text": x, "label": "a", "tone": "b"} for x in ("go", "red")]
    )
    extract(source, tmp_path / "out.h5", Options(**tiny))
    extract(source, tmp_path / "out.h5", Options(limit=1, columns={"label": "tone"}))
    assert [each.label for each in Store(tmp_path / "out.h5")] == ["b", "b"]
