"""Progress on standard error, which appears only once the work has taken a while."""

import sys
import threading
import time
from contextlib import AbstractContextManager
from importlib.util import find_spec
from typing import Any, ClassVar, Self

DELAY = 2.0  # seconds


def _display(*columns: Any, forced: bool) -> Any:
    """Start a display of rich's. Unless it is forced, give None where nobody would see it."""
    from rich.console import Console
    from rich.progress import Progress

    # Without ipywidgets, rich draws nothing in a notebook, and warns of that from a thread of its own.
    console = Console(stderr=True, force_jupyter=None if find_spec("ipywidgets") else False)
    if not (forced or console.is_terminal or console.is_jupyter):
        return None
    display = Progress(*columns, console=console, transient=not forced, redirect_stdout=False, redirect_stderr=False)
    display.start()
    return display


class Waiting(AbstractContextManager):
    """A context that shows the time so far, for work whose length is unknown. It gives way to a `Progress`."""

    _outermost: ClassVar["Waiting | None"] = None
    _lock: ClassVar = threading.RLock()

    def __init__(self, description: str, *, show: bool = True) -> None:
        self._description, self._show = description, show
        self._timer: threading.Timer | None = None
        self._display: Any = None

    def __enter__(self) -> Self:
        if Waiting._outermost is None:
            Waiting._outermost = self
            self.resume()
        return self

    def resume(self) -> None:
        """Appear after the delay."""
        is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        if self._show and is_watched:
            self._timer = threading.Timer(DELAY, self._appear)
            self._timer.daemon = True
            self._timer.start()

    def _appear(self) -> None:
        from rich.progress import SpinnerColumn, TimeElapsedColumn

        with self._lock:
            if self._timer is threading.current_thread():
                self._display = _display(SpinnerColumn(), self._description, TimeElapsedColumn(), forced=False)
            if self._display is not None:
                self._display.add_task("", total=None)

    def pause(self) -> None:
        """Go away."""
        with self._lock:
            if self._timer is not None:
                self._timer.cancel()
            if self._display is not None:
                self._display.stop()
            self._timer = self._display = None

    def __exit__(self, *error: object) -> None:
        self.pause()
        if Waiting._outermost is self:
            Waiting._outermost = None


class Progress(AbstractContextManager):
    """A context whose `update` shows how far the work has come. `show` forces the bar on or off.

    Left to itself it is drawn on terminals and in notebooks with ipywidgets, and only by the outermost work.
    """

    _open = 0

    def __init__(self, description: str, total: float, show: bool | None = None) -> None:
        self._description, self._total, self._show = description, total, show
        self._bar: Any = None

    def __enter__(self) -> Self:
        self._show = False if Progress._open else self._show
        Progress._open += 1
        self._started = time.monotonic()
        self._waiting = Waiting(self._description, show=self._show is not False).__enter__()
        return self

    def update(self, done: float) -> None:
        """Record the amount of work that is finished."""
        if self._show is False or (self._show is None and time.monotonic() - self._started < DELAY):
            return
        if self._bar is None:
            from rich.progress import BarColumn, TaskProgressColumn, TimeRemainingColumn

            (Waiting._outermost or self._waiting).pause()
            columns = BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
            self._bar = _display(self._description, *columns, forced=bool(self._show))
            if self._bar is None:
                self._show = False
                return
            self._task = self._bar.add_task("", total=self._total)
        self._bar.update(self._task, completed=done)

    def __exit__(self, *error: object) -> None:
        Progress._open -= 1
        self._waiting.__exit__()
        if self._bar is not None:
            self._bar.stop()
            if Waiting._outermost:
                Waiting._outermost.resume()
