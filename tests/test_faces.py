"""`--crop face`: finding, following and choosing a face, and what stores and models make of it."""

import shutil
from pathlib import Path
from threading import Event

import numpy as np
import pytest
from drawn_faces import GREEN, PINK, face, scene, syllables, video
from PIL import Image
from synthetic import clip, command, cosine, ffmpeg, vector_set

from mintood.extract import Options, extract, preview, show_crops
from mintood.extract.media.decode import DecodeRequest, FrameFormat, Frames
from mintood.extract.media.speaker import decode_frames
from mintood.runtime.errors import MintoodError, UsageError
from mintood.store import Store
from mintood.train import Predictor, train

FACE = FrameFormat(64, 0.9, "bicubic", 4, face=True)
SHAPE = 180, 320


def crops(path, wanted=FACE):
    """The frames, and whether each is of a face."""
    request = DecodeRequest(str(path), frame_format=wanted)
    chunks = [x for x in decode_frames(request, Options(), Event()) if isinstance(x, Frames)]
    has_face = [chunk.has_face for chunk in chunks for _ in chunk.pixels]
    return np.concatenate([chunk.pixels for chunk in chunks]).astype(float), has_face


def skins(frames):
    cheeks = np.median(frames[:, 8:-8, 16:-16], (1, 2))
    return [PINK if red > green else GREEN for red, green, _ in cheeks]


def likeness(frames, other):
    return np.array([np.corrcoef(x.ravel(), other.ravel())[0, 1] for x in frames])


@pytest.fixture(scope="module")
def portrait(tmp_path_factory):
    """The crop of a still face."""
    path = tmp_path_factory.mktemp("portrait") / "a.mp4"
    return crops(video(path, [scene(SHAPE, (face(120), 30, 100))] * 12))[0][0]


def test_a_moving_face_is_followed(tmp_path, portrait):
    frames = [scene(SHAPE, (face(110), 20 + n // 2, 10 + 2 * n)) for n in range(75)]
    found, has_face = crops(video(tmp_path / "a.mp4", frames))
    assert has_face == [True] * 12
    assert likeness(found, portrait).min() > 0.6
    assert np.abs(np.median(portrait[8:-8, 16:-16], (0, 1)) - PINK).max() < 5


@pytest.mark.parametrize("speaker", [0, 1])
@pytest.mark.parametrize("other", ["talks", "listens"])
def test_the_face_that_speaks_is_taken(tmp_path, speaker, other):
    mouths = [syllables(3, 1) * (other == "talks")] * 2
    mouths[speaker] = syllables(3, 2)
    frames = [
        scene(SHAPE, (face(120, PINK, left), 30, 20), (face(130, GREEN, right), 20, 170))
        for left, right in zip(*mouths, strict=True)
    ]
    sound = mouths[speaker] if other == "talks" else None
    assert (
        skins(crops(video(tmp_path / "a.mp4", frames, sound))[0]) == [[PINK, GREEN][speaker]] * 12
    )


def test_real_speakers_side_by_side(tmp_path, real_data):
    clips, right = sorted((real_data / "grid/clips").iterdir())[1::28], 0
    for number, pair in enumerate(zip(clips, np.roll(clips, 1), strict=True)):
        inputs = [word for path in pair for word in ("-i", path)]
        graph = "-filter_complex", "[1:v]hue=s=0[grey];[0:v][grey]hstack", "-map", f"{number % 2}:a"
        ffmpeg(*inputs, *graph, "-preset", "ultrafast", tmp_path / "a.mp4")
        right += (crops(tmp_path / "a.mp4")[0].std(3).mean() < 3) == number % 2
    assert right >= 0.8 * len(clips)


def test_each_shot_has_its_own_face_and_a_fade_has_the_one_beside_it(tmp_path):
    first, second = scene(SHAPE, (face(120), 30, 10)), scene(SHAPE, (face(170, GREEN), 5, 140))
    frames = [0 * first] * 12 + [first] * 38 + [second] * 25 + [0 * first + 200] * 50
    found, has_face = crops(video(tmp_path / "a.mp4", frames))
    assert has_face == [True] * 12 + [False] * 8
    assert skins(found[:12]) == [PINK] * 8 + [GREEN] * 4


def test_a_small_face_in_a_large_frame_keeps_its_detail(tmp_path, portrait):
    found, _ = crops(video(tmp_path / "a.mp4", [scene((1080, 1920), (face(90), 100, 1700))] * 12))
    edges = [np.percentile(abs(np.diff(x, axis=0)), 99) for x in (found[-1], portrait)]
    assert likeness(found, portrait).min() > 0.7
    assert edges[0] > 0.7 * edges[1]


def test_rotated_anamorphic_and_full_range_video(tmp_path, portrait):
    frames = [scene(SHAPE, (face(120), 30, 30))] * 12
    sideways = video(tmp_path / "s.mp4", frames, options=("-vf", "transpose=clock"))
    ffmpeg("-display_rotation", 90, "-i", sideways, "-c", "copy", rotated := tmp_path / "r.mp4")
    narrow = video(tmp_path / "n.mp4", frames, options=("-vf", "scale=iw/2:ih,setsar=2"))
    colours = "-vf", "scale=out_color_matrix=bt709:out_range=full", "-pix_fmt", "yuvj444p"
    for path in rotated, narrow, video(tmp_path / "c.mp4", frames, options=colours):
        found, has_face = crops(path)
        assert all(has_face)
        assert likeness(found, portrait).min() > 0.85
        assert np.abs(np.median(found[0, 8:-8, 16:-16], (0, 1)) - PINK).max() < 5


@pytest.mark.parametrize(("seconds", "fps"), [(0.04, 4), (1.04, 4), (1.3, 1), (0.5, None)])
def test_with_no_face_it_is_the_centre(tmp_path, seconds, fps):
    path = clip(tmp_path / "a.mp4", seconds, video="gradients=320x180:r=25:speed=0.1:seed=1")
    (ours, has_face), (centre, _) = (crops(path, FACE._replace(fps=fps, face=x)) for x in (1, 0))
    assert not any(has_face)
    assert ours.shape == centre.shape
    assert np.abs(ours - centre)[:-1].sum() <= 3 * ours.size


@pytest.fixture
def source(tmp_path):
    video(tmp_path / "in/face.mp4", [scene(SHAPE, (face(100), 10, 10))] * 25, syllables(1, 0))
    clip(tmp_path / "in/room.mp4")
    clip(tmp_path / "in/call.wav", video=None)
    return tmp_path / "in"


def test_new_stores_crop_faces_and_count_the_clips_with_none(tmp_path, source, tiny):
    for _ in range(2):
        summary = extract(source, tmp_path / "face.h5", Options(**tiny))
        assert summary.no_face == ["room.mp4"]
        assert "1 with no face" in str(summary)
    assert not extract(source, tmp_path / "centre.h5", Options(**tiny, crop="Centre")).no_face
    ours, centre = Store(tmp_path / "face.h5"), Store(tmp_path / "centre.h5")
    room, person = (cosine(ours[x].video, centre[x].video) for x in ("room.mp4", "face.mp4"))
    assert room > 0.99 > person
    assert ours["face.mp4"].face_halves.shape == (1, 24)
    assert centre["face.mp4"].face_halves is ours["call.wav"].face_halves is None
    assert "crop center" in "".join(preview(source, tmp_path / "new.h5", Options(preset="paper")))
    with pytest.raises(UsageError, match="face or center"):
        Options(crop="hands")


def test_a_store_keeps_its_crop_and_its_features_when_a_preset_is_named(tmp_path, source, tiny):
    shutil.copytree(Path(__file__).parent / "released/2", tmp_path, dirs_exist_ok=True)
    old = Store(tmp_path / "store.h5").recipe
    assert old.changed("video", crop="center").identities == old.identities
    for preset in ("small", "default", "best"):
        lines = "\n".join(preview(source, tmp_path / "store.h5", Options(preset=preset)))
        assert "Video: " in lines
        assert "crop face" not in lines
        assert "Voice: " not in lines


def test_the_crops_can_be_seen_first(tmp_path, source, tiny, tiny_flags):
    done = command("extract", source, "--show-crops=a.png", *tiny_flags, cwd=tmp_path)
    assert done.stdout == "a.png: 2 clips\n"
    assert (
        np.abs(
            np.median(np.array(Image.open(tmp_path / "a.png"))[50:130, 40:90], (0, 1)) - PINK
        ).max()
        < 9
    )
    assert show_crops(source, tmp_path / "a.png", options=Options(**tiny, limit=1)) == 1
    (tmp_path / "mine.png").write_text("a photo")
    with pytest.raises(MintoodError, match="left as it is"):
        show_crops(source, tmp_path / "mine.png")
    with pytest.raises(MintoodError, match="No clip .* has a picture"):
        show_crops(source / "call.wav", tmp_path / "b.png")


@pytest.mark.parametrize("inputs", [["video"], ["video", "text"], ["video", "audio"]])
def test_a_clip_is_not_rejected_for_having_no_face(tmp_path, inputs):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(4, 16))

    def clips(count, **changes):
        return [
            {"label": f"c{n % 4}"}
            | {
                x: centres[n % 4] + rng.normal(size=16) * (0.4 if x == "video" else 2)
                for x in inputs
            }
            | {name: make() for name, make in changes.items()}
            for n in range(count)
        ]

    predictor = Predictor.load(train(vector_set(clips(160)), tmp_path, preset="quick").folder)
    room = {"video": lambda: rng.normal(size=16)}
    accepted = [
        np.mean([p.decision != "unknown" for p in predictor.predict(vector_set(clips(100, **x)))])
        for x in (room, room | {"no_face": lambda: [1]})
    ]
    assert accepted[0] < 0.6 < 0.94 < accepted[1]


def test_the_network_too_is_not_shown_a_picture_with_no_face(tmp_path):
    rng = np.random.default_rng(0)
    sounds = [{"label": f"c{n % 2}", "audio": n % 2 + rng.normal(size=8)} for n in range(60)]
    clips = [each | {"video": n % 2 + rng.normal(size=8)} for n, each in enumerate(sounds)]
    predictor = Predictor.load(
        train(vector_set(clips), tmp_path, epochs=1).folder, precision="fp32"
    )
    faceless, blind = (
        [
            (p.confidence, p.score, p.threshold, p.weights["video"])
            for p in predictor.predict(vector_set(x))
        ]
        for x in ([each | {"no_face": [1]} for each in clips], sounds)
    )
    np.testing.assert_allclose(faceless, blind, atol=1e-4)
