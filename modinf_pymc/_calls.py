"""What every public function shares: checks of options, seeds, and the rule that only our own warnings get out."""

import functools
import logging
import math
import numbers
import secrets
import threading
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, cast

import numpy as np

from modinf_pymc._progress import Waiting
from modinf_pymc.errors import ModinfWarning, SpecError, suggest

_THREAD = threading.local()


def _is_quiet() -> bool:
    """Tell whether this thread is inside `quiet`."""
    return getattr(_THREAD, "depth", 0) > 0


class _ByThread(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _is_quiet()


class _QuietThreadWarning(Warning, metaclass=_ByThread):
    """A filter on this category matches every warning of a thread inside `quiet`, and none of any other thread."""


def _may_log(record: logging.LogRecord) -> bool:
    return not _is_quiet()


class _Silence:
    """Warning filters and loggers belong to the whole process, so the first thread in sets them and the last resets."""

    # These may speak on the very call that imports them.
    _LOGGERS = ("pymc", "pymc.sampling.forward", "pymc.sampling.mcmc", "pymc.smc.sampling", "pytensor.configdefaults")
    _FILTER = ("ignore", None, _QuietThreadWarning, None, 0)

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._depth = 0
        self._undo = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            # Not `catch_warnings`, which would also undo the filters that other threads set meanwhile.
            if self._FILTER not in warnings.filters[:1]:
                warnings.simplefilter("ignore", _QuietThreadWarning)
            if not self._depth:
                self._filter_loggers()
            self._depth += 1
        _THREAD.depth = getattr(_THREAD, "depth", 0) + 1

    def _filter_loggers(self) -> None:
        known = [name for name in list(logging.root.manager.loggerDict) if name.startswith(("pymc.", "pytensor."))]
        for logger in map(logging.getLogger, {*self._LOGGERS, *known}):
            logger.addFilter(_may_log)
            self._undo.callback(logger.removeFilter, _may_log)

    def __exit__(self, *error: object) -> None:
        _THREAD.depth -= 1
        with self._lock:
            self._depth -= 1
            if not self._depth:
                self._undo.close()
                with suppress(ValueError):
                    cast(list, warnings.filters).remove(self._FILTER)


_SILENCE = _Silence()


@contextmanager
def quiet() -> Iterator[None]:
    """Silence other libraries in this thread. Whatever they would warn of, we check for ourselves."""
    with _SILENCE, np.errstate(all="ignore"):
        yield


def warn(notes: Iterable[object]) -> None:
    """Raise notes as warnings, from a public function, at the line that called it."""
    for note in notes:
        warnings.warn(str(note), ModinfWarning, stacklevel=3)


def public[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Run a function quietly, and then raise each of its result's notes as a warning."""

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        with quiet(), Waiting(function.__name__, show=kwargs.get("progress") is not False):
            result = function(*args, **kwargs)
        notes = getattr(result, "notes", ())
        warn(notes if isinstance(notes, list | tuple) else ())
        return result

    return wrapper


def whole(value: Any, name: str, least: int = 1) -> int:
    """Check an option that counts something."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise SpecError(f"{name} must be a whole number from {least} up, not {value!r}.")
    return int(value)


def share(value: Any, name: str) -> float:
    """Check an option that lies strictly between 0 and 1."""
    if not isinstance(value, numbers.Real) or not 0 < float(value) < 1:
        raise SpecError(f"{name} must be a number between 0 and 1, not {value!r}.")
    return float(value)


def amount(value: Any, name: str) -> float:
    """Check an option that is a finite number, and not negative."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise SpecError(f"{name} must be a finite number from 0 up, not {value!r}.")
    return float(value)


def choice(value: Any, name: str, allowed: Collection[str]) -> str:
    """Check an option that is one of some words."""
    if not isinstance(value, str) or value not in allowed:
        raise SpecError(f"{name} cannot be {value!r}. {suggest(value, allowed)}")
    return value


def chosen_seed(seed: Any) -> int:
    """Check a seed, or choose one where there is none, so that the result can record it."""
    return secrets.randbits(32) if seed is None else whole(seed, "seed", 0)


def child_seed(seed: int, *path: int | str) -> int:
    """Derive an independent seed for one part of the work. It is the same in every process."""
    words = [part if isinstance(part, int) else int.from_bytes(b"\1" + part.encode()) for part in path]
    return int(np.random.SeedSequence([seed, len(words), *words]).generate_state(1, np.uint64)[0] >> np.uint64(1))
