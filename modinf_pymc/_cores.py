"""Make good use of the cores: in processes of our own, and by sharing work with helpers."""

import atexit
import functools
import gc
import multiprocessing
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from typing import Any

COLLECT_AFTER = 50_000  # new objects
IDLE_SECONDS = 30  # after which a helper ends
TASKS_A_HELPER = 2  # one to work on, and one that is ready for it


def available_cores() -> int:
    """Count the cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def collect_seldom() -> None:
    """In a process of our own, look for garbage less often. A tenth of importing and compiling goes on that."""
    gc.set_threshold(COLLECT_AFTER)
    atexit.register(gc.freeze)  # or Python searches all of PyMC's and numba's objects several times as it exits


@functools.cache
def _helpers(count: int) -> Executor:
    """Give an executor of our own. Asking for loky's reusable one would shut down the caller's."""
    import loky

    return loky.ProcessPoolExecutor(count, timeout=IDLE_SECONDS)


atexit.register(_helpers.cache_clear)  # loky cannot tidy up once Python has begun to unload its modules


def shared_map[T](function: Callable[[Any], T], tasks: Iterable[Any], cores: int) -> Iterator[T]:
    """Yield the results in order. This process takes each task that no helper is free for, as while they start."""
    if cores == 1 or multiprocessing.current_process().daemon:  # a daemon may not start processes
        yield from map(function, tasks)
        return
    try:
        yield from _with_helpers(function, tasks, cores - 1)
    except BrokenExecutor:  # a helper died, so the next call needs new ones
        _helpers.cache_clear()
        raise


def _with_helpers[T](function: Callable[[Any], T], tasks: Iterable[Any], count: int) -> Iterator[T]:
    results = deque[Future[T]]()
    for task in tasks:
        if sum(not own.done() for own in results) < TASKS_A_HELPER * count:
            results.append(_helpers(count).submit(function, task))
        else:
            results.append(Future())
            results[-1].set_result(function(task))
        while results and results[0].done():
            yield results.popleft().result()
    yield from (own.result() for own in results)
