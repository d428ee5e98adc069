"""The reports, in a real browser."""

import base64
import csv
import html
import io
import json
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from synthetic import WORDS, clip, colour_clips, feature_store, table

from mintood.extract import Options, extract
from mintood.runtime.spreadsheet import to_csv
from mintood.train import compare, train

pytestmark = pytest.mark.plots
LABELS = {"red": "<img src=x onerror=alert(1)>", "green": "$\\frac{a$ 你好", "blue": "=1+1"}
TRANSCRIPT = "</td><script>document.title='run'</script> red"
QUICK = {"epochs": 6, "frame_width": 16, "head_rate": 3e-3}
PROBE = """<iframe src="report.html" width=1100 onload="const page = this.contentDocument;
Promise.all([...page.querySelectorAll('audio, video')].map(player => new Promise(done => {
  player.onloadedmetadata = () => done([player.localName, Math.round(player.duration)]);
  player.onerror = () => done(null);
  player.preload = 'metadata';
  player.load();
}))).then(players => document.body.textContent = JSON.stringify({ players,
  text: page.body.innerText, scripts: page.scripts.length, wide: page.body.scrollWidth,
  images: [...page.images].map(image => [image.alt, image.naturalWidth > 0]),
  links: [...page.querySelectorAll('[href], [src]')].map(e => e.getAttribute('href') || e.src),
}))"></iframe>"""


def rendered(folder, scratch):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("there is no Chromium on the PATH")
    (folder / "probe.html").write_text(PROBE)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
    flags += " --virtual-time-budget=600000" * (
        'preload="none"' in (folder / "report.html").read_text()
    )
    flags += " --no-sandbox" if os.geteuid() == 0 else ""
    command = [
        browser,
        *flags.split(),
        f"--user-data-dir={scratch}",
        (folder / "probe.html").as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    return json.loads(html.unescape(re.search("<body>(.*)</body>", dom)[1]))


@pytest.fixture(scope="module")
def hostile(tmp_path_factory, text_model):
    clips = colour_clips()
    clips[-1] = clips[0] | {
        "id": "@SUM(A1)",
        "transcript": TRANSCRIPT,
        "label": "green",
        "split": "test",
    }
    clips = [each | {"label": LABELS.get(each["label"], "UNK")} for each in clips]
    folder = tmp_path_factory.mktemp("hostile")
    return train(feature_store(folder / "a.h5", clips, text_model), folder / "model", **QUICK)


def test_a_runs_page_shows_everything_and_text_stays_text(hostile, tmp_path):
    page = rendered(hostile.folder, tmp_path)
    for text in (*LABELS.values(), TRANSCRIPT, f"{hostile.metrics['test']['auroc']:.1f}\nAUROC"):
        assert text in page["text"]
    for heading in (
        "The scores compared",
        "Coverage and error",
        "A threshold for each class",
        "By class",
        "Weight of audio",
        "Confusion",
        "worst mistakes",
        "What to do next",
        "Would more labels help?",
        "Doubtful labels",
    ):
        assert heading in page["text"]
    assert "No test clip is unknown" not in page["text"]
    assert [drawn for _, drawn in page["images"]] == [True] * 8
    assert page["scripts"] == 0
    assert page["wide"] <= 1100
    assert all(link.startswith("data:") for link in page["links"])
    svgs = [ElementTree.fromstring(base64.b64decode(link.split(",")[1])) for link in page["links"]]
    assert set(LABELS.values()) <= {text for svg in svgs for text in svg.itertext()}


def test_mistakes_play_where_their_media_is_at_hand(tmp_path, tiny):
    name = "it's #1 <b>?%41&.wav"
    clip(tmp_path / "in" / name, 3, video=None)
    sentences = [f"{x} {y} {z}" for x in ("red", "blue") for y in WORDS[4:8] for z in WORDS[8:]]
    rows = [
        {"file": "", "start": "", "text": x, "label": x.split()[0], "split": "train"}
        for x in sentences
    ]
    rows.append({"file": name, "start": 1, "text": "red red", "label": "blue", "split": "test"})
    extract(table(tmp_path / "in/t.csv", rows), tmp_path / "a.h5", Options(**tiny))
    folder = train(tmp_path / "a.h5", tmp_path / "m", preset="quick", modalities="text").folder
    page = rendered(folder, tmp_path / "browser")
    assert page["players"] == [["audio", 3]] * 2  # as a doubtful label, and as a mistake
    assert "only 1 test clip;" in page["text"]
    (tmp_path / "in" / name).unlink()
    assert rendered(folder, tmp_path / "browser") == page | {"players": [None] * 2}


def test_a_formula_is_text_in_the_predictions(hostile):
    with (hostile.folder / "predictions.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert rows[-1]["id"] == "'@SUM(A1)"
    assert "'=1+1" in {row["intent"] for row in rows}
    assert any(row["score"].startswith("-") for row in rows)


def test_a_comparison_without_ood_rows_says_how_to_get_some(tmp_path):
    store = feature_store(tmp_path / "a.h5", colour_clips(unknown=0))
    folder = compare(
        store, {"<b>one</b>": {}, "two": {"fusion": "add"}}, tmp_path / "runs", **QUICK
    ).folder
    page = rendered(folder, tmp_path / "browser")
    assert "<b>one</b>\t100.00" in page["text"]
    links = [link for link in page["links"] if not link.startswith("data:")]
    assert len(links) == 2
    for text in (page["text"], *((folder / link).read_text() for link in links)):
        assert "No test clip is unknown" in text
        assert "--hold-out LABEL" in text


def test_a_carriage_return_starts_no_row():
    text = to_csv(["id", "label"], [["a\r=1+1", "-1"]])
    assert list(csv.reader(io.StringIO(text, newline=""))) == [["id", "label"], ["a\r=1+1", "-1"]]
