"""Odd media. Each case is a fault that users of similar tools have met."""

import os
from threading import Event

import numpy as np
import pytest
from synthetic import clip, cosine, ffmpeg

from mintood.extract import Options, extract
from mintood.extract.media import decode
from mintood.extract.media.decode import DecodeRequest, FrameFormat, Frames
from mintood.extract.media.ffmpeg_process import ClipError
from mintood.store import Store


def decoded(path, fps=4.0, start=None, end=None, **limits):
    request = DecodeRequest(str(path), start, end, FrameFormat(32, 0.9, "bicubic", fps), sound=True)
    chunks = list(decode.decode(request, Options(**limits), Event()))
    frames = [frame for chunk in chunks if isinstance(chunk, Frames) for frame in chunk.pixels]
    sounds = [chunk.signal() for chunk in chunks if not isinstance(chunk, Frames)]
    return np.array(frames, float), np.concatenate([[], *sounds])


def pitch(samples):
    return np.abs(np.fft.rfft(samples)).argmax() * 16000 / len(samples)


def test_frames_and_sound_from_one_process(tmp_path):
    frames, samples = decoded(clip(tmp_path / "a.mp4", 2))
    assert frames.shape == (8, 32, 32, 3)
    assert len(samples) == pytest.approx(32000, abs=1100)
    assert pitch(samples) == pytest.approx(440, abs=2)
    assert len(decoded(tmp_path / "a.mp4", fps=None)[0]) == 20


@pytest.mark.parametrize(("rate", "fps", "skips"), [(25, 4, True), (10, 4, False), (25, 8, False)])
def test_only_reference_pictures_are_decoded_where_there_are_plenty(tmp_path, rate, fps, skips):
    counter = f"color=size=32x32:rate={rate},geq=20+4*N:128:128"
    pattern = "-crf", 1, "-x264-params", "bframes=3:b-adapt=0:scenecut=0"
    path = clip(tmp_path / "a.mp4", 2, video=counter, options=pattern)

    def numbers(asked):
        wanted = FrameFormat(8, 1, "bicubic", None).sampled(fps, face=False, skips=asked)
        chunks = [
            *decode.decode(DecodeRequest(str(path), None, None, wanted, True), Options(), Event())
        ]
        assert sum(len(x[0]) for x in chunks if not isinstance(x, Frames)) == pytest.approx(
            32000, abs=1100
        )
        frames = np.concatenate([x.pixels for x in chunks if isinstance(x, Frames)])
        return np.round((frames.mean((1, 2, 3)) * 219 / 255 - 4) / 4)

    assert set(numbers(False) - numbers(True)) == ({0, 1} if skips else {0})


def test_a_span(tmp_path):
    ffmpeg(
        "-f", "lavfi", "-i", "aevalsrc='sin(2*PI*t*if(lt(t,2),300,900))':d=4", tmp_path / "a.flac"
    )
    _, samples = decoded(tmp_path / "a.flac", start=2.5, end=3.5)
    assert len(samples) == pytest.approx(16000, abs=16)
    assert pitch(samples) == pytest.approx(900, abs=2)


def test_a_short_clip_at_a_low_rate_has_a_frame(tmp_path):
    assert len(decoded(clip(tmp_path / "a.mp4", 0.2), fps=1.0)[0]) == 1


def test_missing_tracks_and_cover_art(tmp_path, tiny):
    clips = tmp_path / "clips"
    clip(clips / "mute.mp4", audio=False)
    clip(clips / "blind.mp4", video=None)
    clip(clips / "click.wav", 0.01, video=None)
    cover = clip(tmp_path / "cover.png", audio=False, options=["-frames:v", 1])
    art = "-map", 0, "-map", 1, "-c", "copy", "-disposition:v", "attached_pic"
    ffmpeg("-i", clips / "blind.mp4", "-i", cover, *art, clips / "song.mp4")
    extract(clips, tmp_path / "out.h5", Options(**tiny))
    store = Store(tmp_path / "out.h5")
    assert {each.id: (each.video is not None, each.audio is not None) for each in store} == {
        "blind.mp4": (False, True),
        "click.wav": (False, True),
        "mute.mp4": (True, False),
        "song.mp4": (False, True),
    }
    assert len(store["click.wav"].audio) == 1


@pytest.mark.parametrize(
    "options", [["-af", "pan=5.1|FC=c0"], ["-c:a", "libmp3lame"], ["-af", "pan=stereo|FR=c0"]]
)
def test_speech_in_one_channel_or_as_mp3(tmp_path, options):
    _, samples = decoded(clip(tmp_path / "a.mp4", pitch=700, options=options))
    assert pitch(samples) == pytest.approx(700, abs=2)
    assert 0.02 < samples.std() < 0.1


def test_rotation_tags_and_wide_pixels(tmp_path):
    upright = clip(tmp_path / "upright.mp4", video="testsrc2=size=640x480:rate=10", audio=False)
    ffmpeg("-i", upright, "-vf", "transpose=clock", tmp_path / "turned.mp4")
    ffmpeg(
        "-display_rotation", 90, "-i", tmp_path / "turned.mp4", "-c", "copy", tmp_path / "phone.mp4"
    )
    ffmpeg("-i", upright, "-vf", "scale=320:480,setsar=2", tmp_path / "wide.mp4")

    def error(name):
        return np.abs(decoded(tmp_path / name)[0] - decoded(upright)[0]).mean()

    assert max(error("phone.mp4"), error("wide.mp4")) < 2
    assert error("turned.mp4") > 40


def test_frames_are_sampled_by_time(tmp_path):
    """One second of white at 50 frames a second, then three of black at 2."""
    source = "color=white:size=32x32:rate=50,geq='if(lt(T,1),235,16)':128:128"
    source += ",select='lt(t,1)+not(mod(n,25))'"
    path = clip(tmp_path / "a.mkv", 4, video=source, audio=False, options=["-fps_mode", "vfr"])
    assert (decoded(path, fps=2.0)[0].mean((1, 2, 3)) > 128).tolist()[:7] == [True] * 2 + [
        False
    ] * 5

    sound = clip(tmp_path / "sound.wav", 3, video=None)
    ffmpeg(
        "-i",
        sound,
        "-itsoffset",
        1,
        "-i",
        clip(tmp_path / "b.mp4", 2, audio=False),
        "-c:v",
        "copy",
        tmp_path / "late.mkv",
    )
    assert len(decoded(tmp_path / "late.mkv")[0]) in (8, 9)  # ffmpeg 7 rounds the end up


@pytest.mark.parametrize(
    "name", ["a.mp4", "index-last.mp4", "a.mkv", "a.webm", "a.avi", "a.mp3", "a.flac", "a.m4a"]
)
def test_a_half_copied_file_fails(tmp_path, name):
    options = ["-movflags", "faststart"] if name in ("a.mp4", "a.m4a") else []
    video = None if name in ("a.mp3", "a.flac", "a.m4a") else "testsrc2=size=160x120:rate=10"
    path = clip(tmp_path / name, 6, video=video, options=options)
    assert len(decoded(path)[1]) > 5.9 * 16000
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ClipError, match="cut short|cannot decode"):
        decoded(path)


def test_a_wav_is_judged_by_the_length_in_its_header(tmp_path):
    path = clip(tmp_path / "a.wav", 4, video=None)
    whole = path.read_bytes()
    at = whole.index(b"data") + 4
    path.write_bytes(whole[:at] + b"\xff" * 4 + whole[at + 4 :])  # as written to a pipe
    assert len(decoded(path)[1]) == 64000
    path.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(ClipError, match="cut short"):
        decoded(path)


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile secret.mp4\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nsecret.mp4\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_opens_nothing_else(tmp_path, playlist):
    os.mkfifo(tmp_path / "secret.mp4")  # opening it would hang, and end as a stall
    (tmp_path / "clip.mp4").write_text(playlist)
    with pytest.raises(ClipError, match="playlist"):
        decoded(tmp_path / "clip.mp4", stall_seconds=20)


def test_odd_names_and_one_name_in_two_folders(tmp_path, tiny):
    first = clip(tmp_path / "clips/x/a.mp4")
    clip(tmp_path / "clips/y/a.mp4", pitch=2000)
    names = ['x/it\'s "so".mp4', "x/take:1.mp4", "x/-i.mp4", "x/你好 $(id) %d.MP4"]
    for number, name in enumerate(names):
        (tmp_path / "clips" / name).write_bytes(
            first.read_bytes() + b"\0\0\0\x09free" + bytes([number])
        )
    extract(tmp_path / "clips", tmp_path / "out.h5", Options(**tiny))
    store = Store(tmp_path / "out.h5")
    assert {each.id for each in store} == {*names, "x/a.mp4", "y/a.mp4"}
    assert all(cosine(store[name].audio, store["x/a.mp4"].audio) > 0.9999 for name in names)
    assert not np.allclose(store["y/a.mp4"].audio, store["x/a.mp4"].audio, atol=0.05)


def test_each_limit_is_named(tmp_path):
    path = clip(tmp_path / "a.mp4", 3)
    with pytest.raises(ClipError, match="--segment, or raise --max-seconds"):
        decoded(path, max_seconds=2)
    assert len(decoded(path, start=1, end=3, max_seconds=2)[0]) == 8
    with pytest.raises(ClipError, match="64x48.*--max-pixels"):
        decoded(path, max_pixels=1000)


def test_a_long_file_with_no_length_in_its_header_is_refused_before_its_frames(tmp_path):
    path = clip(tmp_path / "live.mkv", 30, options=["-live", 1])
    request = DecodeRequest(str(path), frame_format=FrameFormat(32, 0.9, "bicubic", 4.0))
    with pytest.raises(ClipError, match="--max-seconds"):
        next(decode.decode(request, Options(max_seconds=20), Event()))
    assert len(decoded(path)[0]) == pytest.approx(120, abs=1)


def test_a_hung_decoder_is_killed(tmp_path, monkeypatch):
    hung = tmp_path / "ffmpeg"
    hung.write_text(f"#!/bin/sh\necho $$ > {tmp_path}/pid\nexec sleep 600\n")
    hung.chmod(0o755)
    monkeypatch.setattr(decode, "executable", lambda: str(hung))
    with pytest.raises(ClipError, match="no progress for 1 s.*--stall-seconds"):
        decoded(tmp_path / "a.mp4", stall_seconds=1)
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


def test_a_five_minute_utterance_is_kept_whole(tmp_path, tiny):
    path = clip(
        tmp_path / "a.mkv", 300, video="testsrc2=size=32x32:rate=4", options=["-c:a", "flac"]
    )
    extract(path, tmp_path / "out.h5", Options(**tiny))
    stored = Store(tmp_path / "out.h5")["a.mkv"]
    assert (len(stored.video), len(stored.audio)) == (1200, 3750)


def test_the_paper_recipe_keeps_every_frame_and_step(tmp_path, tiny):
    path = clip(tmp_path / "a.mkv", options=["-ar", 44100, "-c:a", "flac"])
    extract(path, tmp_path / "paper.h5", Options(**tiny, preset="paper"))
    extract(path, tmp_path / "plain.h5", Options(**tiny, audio_layers=(3, 3), audio_pool=1))
    paper, plain = (Store(tmp_path / name)["a.mkv"] for name in ("paper.h5", "plain.h5"))
    assert (len(paper.video), len(paper.audio)) == (10, 49)
    np.testing.assert_allclose(paper.audio[2:-2], plain.audio[2:-2], atol=0.05)


def test_real_awkward_files(tmp_path, tiny, real_data):
    mute = ("input_video_only", "input_3sec.webm", "cursed", "sar_", "av1_", "testsrc2", "-video")
    blind = ("input_audio_only", "ac3", "with-attached-pic")
    assert extract(real_data / "awkward", tmp_path / "out.h5", Options(**tiny)).clips == 19
    for each in Store(tmp_path / "out.h5"):
        assert (each.audio is None, each.video is None) == (
            each.id.startswith(mute),
            each.id.startswith(blind),
        )
