"""A progress bar on standard error that appears only once the work has taken a while."""

import time
from importlib.util import find_spec
from types import TracebackType
from typing import Any, Self

DELAY = 2.0  # seconds


class Progress:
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
        return self

    def update(self, done: float) -> None:
        """Record the amount of work that is finished."""
        if self._show is False or (self._show is None and time.monotonic() - self._started < DELAY):
            return
        if self._bar is None:
            from rich import progress
            from rich.console import Console

            # Without ipywidgets, rich draws nothing in a notebook, and warns of that from a thread of its own.
            console = Console(stderr=True, force_jupyter=None if find_spec("ipywidgets") else False)
            if self._show is None and not (console.is_terminal or console.is_jupyter):
                self._show = False
                return
            columns = (progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeRemainingColumn())
            self._bar = progress.Progress(
                self._description, *columns, console=console, transient=not self._show, redirect_stdout=False
            )
            self._task = self._bar.add_task("", total=self._total)
            self._bar.start()
        self._bar.update(self._task, completed=done)

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        Progress._open -= 1
        if self._bar is not None:
            self._bar.stop()
