"""The docs' commands and the shipped examples, with the `small` preset's real weights."""

import csv
import os
import re
import shlex
import subprocess
import sys
import tomllib
import zipfile
from dataclasses import fields
from pathlib import Path

import pytest
from processes import finish, in_namespaces, start
from synthetic import colour_clips, feature_store, program, rows_of, table

from mintood.train.methods import METHODS, find_method
from mintood.train.run import Run

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    """A folder in which each command of the guides and the reference has run, and its output."""
    folder, printed = tmp_path_factory.mktemp("docs"), {}
    (folder / "examples").symlink_to(ROOT / "examples")
    pages = "guides/first-model", "guides/improving", "commands"
    for line in "".join(x for page in pages for x in blocks(f"docs/{page}.md", "sh")).splitlines():
        if line.startswith("mintood-extract picks"):
            picks = rows_of((folder / "picks-1.csv").read_text())
            table(folder / "picks-1.csv", [row | {"label": row["intent"]} for row in picks])
        name, *arguments = shlex.split(line.removeprefix("mintood-"))
        log = folder / f"{len(printed)}.log"
        assert finish(start(name, *arguments, log=log, cwd=folder)) == 0, log.read_text()
        printed[line] = log.read_text()
    return folder, printed


def test_the_demo_knows_one_clip_and_rejects_the_other(session):
    output = session[1]["mintood-predict model examples/new"]
    rows = csv.DictReader(output[output.index("id,label") :].splitlines())
    assert {row["id"]: row["decision"] for row in rows} == {
        "thanks.mp4": "thank",
        "weather.mp4": "unknown",
    }


def test_the_guides_commands_do_what_it_says(session):
    def printed(words):
        return next(output for line, output in session[1].items() if words in line)

    assert "10 clips, 0 failed" in printed("--limit 10")
    assert "Media: 110/110" in session[1]["mintood-extract examples/clips out.h5"]
    assert "5 folds: 120 clips" in printed("--folds 5")
    assert "bot.h5: 125 clips" in printed("extract picks-1.csv")
    assert "On 24 known and 6 unknown clips" in printed("--out bot-live")
    assert "with it leads without it" in printed("two-variants")


def test_the_server(session, monkeypatch):
    monkeypatch.chdir(session[0])
    exec("".join(blocks("docs/guides/serving.md", "python")), names := {"__name__": "app"})
    client = names["app"].test_client()

    def post(**fields):
        response = client.post("/intent", data=fields)
        return response.status_code, response.json.get("decision") or response.json["error"]

    assert post(text="Could you give me a hand") == (200, "ask for help")
    assert post(clip=(ROOT / "examples/new/thanks.mp4").open("rb")) == (200, "thank")
    assert post(clip=(ROOT / "README.md").open("rb"))[0] == post()[0] == 400


def test_the_readme_shows_commands_that_were_run(session):
    shown = [
        line
        for line in "".join(blocks("README.md", "sh")).splitlines()
        if line.startswith("mintood-")
    ]
    assert shown
    assert set(shown) <= set(session[1])


def test_the_python_examples(session, monkeypatch, capsys):
    monkeypatch.chdir(session[0])
    for page in ("docs/commands.md", "docs/store.md"):
        exec("".join(blocks(page, "python")), {})
    assert "thanks.mp4 thank" in capsys.readouterr().out


def test_once_the_models_are_fetched_no_network_is_needed(session, tmp_path):
    script = """
        "$1" examples/new/thanks.mp4 "$4/a.h5" --preset small
        "$2" out.h5 --epochs 1 --out "$4/model"
        "$3" "$4/model" examples/new/thanks.mp4
    """
    programs = map(program, ("extract", "train", "predict"))
    done = in_namespaces(["-n"], script, *programs, tmp_path, cwd=session[0])
    assert done.returncode == 0, done.stderr
    assert "\nthanks.mp4,," in done.stdout


def test_the_papers_study_names_every_method_and_can_start(colours, text_model, tmp_path):
    study = tomllib.loads((ROOT / "examples/paper-study.toml").read_text())
    outliers = feature_store(tmp_path / "a.h5", [colour_clips()[0] | {"id": "other"}], text_model)
    runs = [
        Run.plan(
            colours,
            own.pop("method", "mintood"),
            own | {"preset": study["preset"], "real_ood": outliers.path},
        )
        for own in study["variants"].values()
    ]
    assert {run.method for run in runs} == set(METHODS) - {"bilstm"}  # the second paper's
    assert len({run.digest for run in runs}) == 18


def test_every_setting_is_documented():
    text = (ROOT / "docs/settings.md").read_text() + (ROOT / "docs/methods.md").read_text()
    names = {
        field.name for method in METHODS for field in fields(find_method(method).settings_type)
    }
    assert not [name for name in names if not re.search(rf"[` ]{name}[`=]", text)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall("^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles
            ]


def test_the_wheel_from_the_images_files_holds_every_module(tmp_path):
    for line in re.findall(
        r"^COPY (?!--)(.*) \S+$", (ROOT / "Dockerfile").read_text(), re.MULTILINE
    ):
        subprocess.run(["cp", "-r", *line.split(), tmp_path], cwd=ROOT, check=True)
    build = [
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "--quiet",
        "--no-deps",
        f"--wheel-dir={tmp_path}",
    ]
    subprocess.run([*build, tmp_path], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    rooms = [ROOT / room for room in ("runtime", "store", "extract", "train")]
    files = [path for room in rooms for path in room.rglob("*.*") if path.suffix != ".pyc"]
    assert {f"mintood/{path.relative_to(ROOT)}" for path in files} <= set(
        zipfile.ZipFile(wheel).namelist()
    )


def test_the_slurm_script_keeps_its_count_when_one_part_is_resubmitted(tiny_flags, tmp_path):
    environment = os.environ | {"SLURM_ARRAY_TASK_ID": "3", "SLURM_ARRAY_TASK_COUNT": "1"}
    environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"
    command = [
        "bash",
        "examples/slurm-array.sbatch",
        "examples/clips",
        tmp_path / "a.h5",
        *tiny_flags,
    ]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.stdout == "Part 3/8: 15 clips, 0 failed\n"
