"""Progress is a bar on a terminal, and plain lines in a job's log."""

import io
import logging
import re
import sys

from mintood.runtime import progress as module
from mintood.runtime.progress import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_terminal_shows_the_title_and_the_count(monkeypatch, caplog):
    caplog.set_level(logging.INFO, module.log.name)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with progress("Encoding", 3) as advance:
        advance(2)
    assert "Encoding" in terminal.getvalue()
    assert "2/3 clips" in terminal.getvalue()


def test_a_log_gets_plain_lines(monkeypatch, caplog):
    caplog.set_level(logging.INFO, module.log.name)
    monkeypatch.setattr(module, "SECONDS_BETWEEN_LINES", 0)
    monkeypatch.setattr(sys, "stderr", log := io.StringIO())
    with progress("Encoding", 3) as advance:
        advance(2)
        advance(1)
    assert re.findall(r"Encoding: (\d)/3 clips", caplog.text) == ["2", "3"]
    assert not log.getvalue()
