"""Each import contract fails when it is broken."""

import configparser
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
BREACHES = {
    "rooms": ("runtime/labels.py", "mintood.store.record"),
    "extract": ("extract/media/pauses.py", "mintood.extract.pipeline.pool"),
    "train": ("train/data/draw.py", "mintood.train.training.loop"),
    "circles": ("train/networks/heads.py", "mintood.train.networks.fusion"),
    "openset": ("train/openset/thresholds/quantile.py", "torch"),
    "store": ("store/export.py", "torch"),
    "media": ("train/evaluation/metrics.py", "librosa"),
}


def test_every_contract_catches_its_breach(tmp_path):
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    assert {f"importlinter:contract:{name}" for name in BREACHES} == {
        section for section in config.sections() if ":contract:" in section
    }
    for room in ("runtime", "store", "extract", "train"):
        shutil.copytree(ROOT / room, tmp_path / "mintood" / room)
    for name, (file, module) in BREACHES.items():
        path = tmp_path / "mintood" / file
        original = path.read_text()
        path.write_text(f"{original}\nimport {module}\n")
        command = [Path(sys.executable).with_name("lint-imports"), "--no-cache", "--contract", name]
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
        assert "0 kept, 1 broken" in done.stdout, name
        assert f"-> {module}" in done.stdout or name == "circles"
        path.write_text(original)
