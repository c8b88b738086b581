import io
import sys
import time

import pytest

from modinf_pymc import _progress
from modinf_pymc._calls import public


class Terminal(io.StringIO):
    def isatty(self):
        return True


@public
def slow_work(seconds, progress=None):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline and "slow_work" not in sys.stderr.getvalue():
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("stream", "progress", "is_shown"), [(Terminal, None, True), (Terminal, False, False), (io.StringIO, None, False)]
)
def test_long_work_shows_itself_on_a_terminal(monkeypatch, stream, progress, is_shown):
    monkeypatch.setattr(_progress, "DELAY", 0.01)
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    slow_work(30 if is_shown else 0.2, progress=progress)
    assert ("slow_work" in sys.stderr.getvalue()) == is_shown
