"""Where work runs: in this process, in a pool of local processes, or on a Dask cluster."""

import logging
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from contextlib import suppress
from typing import Any

import psutil

from modinf_pymc.errors import FitError, SpecError

CONNECT_SECONDS = 15
_THREAD_LIMITS = ("OMP", "OPENBLAS", "MKL", "NUMBA", "RAYON")


def _call(function: Callable[[Any], Any], payload: bytes) -> Any:
    return function(pickle.loads(payload))


def _bind_to_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end when it does, even if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class Pool:
    """Runs work in this process. Its subclasses hand it to others."""

    def map[K](self, function: Callable[[Any], Any], tasks: Iterable[tuple[K, Any]]) -> Iterator[tuple[K, Any]]:
        """Yield each task's key with its result, as they finish. The result is None where the worker died."""
        return ((key, function(task)) for key, task in tasks)

    def close(self) -> None:
        """Stop whatever is still running."""


class _Remote(Pool):
    """Feeds an executor a few tasks at a time, so that memory does not grow with the job."""

    _executor: Any
    _lost: type[BaseException]  # what a task raises whose worker died

    def _room(self) -> int:
        """Say how many tasks to keep in flight."""
        raise NotImplementedError

    def _submit(self, function: Callable[[Any], Any], task: Any) -> futures.Future:
        # As bytes, because Dask would otherwise search the task for work of its own.
        return self._executor.submit(_call, function, pickle.dumps(task))

    def map[K](self, function: Callable[[Any], Any], tasks: Iterable[tuple[K, Any]]) -> Iterator[tuple[K, Any]]:
        waiting = iter(tasks)
        running: dict[futures.Future, K] = {}
        while True:
            room = self._room()
            while len(running) < room and (pair := next(waiting, None)):
                running[self._submit(function, pair[1])] = pair[0]
            if not running:
                return
            for future in futures.wait(running, 1, futures.FIRST_COMPLETED).done:
                try:
                    result = future.result()
                except self._lost:
                    result = None
                except futures.CancelledError:
                    raise FitError("The cluster cancelled the work, or its scheduler was lost.") from None
                except ImportError as error:
                    raise FitError(f"A worker lacks a package ({error}). Install modinf_pymc on each.") from error
                yield running.pop(future), result


class LocalPool(_Remote):
    """Fresh processes on this machine. Unlike `multiprocessing`, loky does not run the caller's script in them."""

    def __init__(self, workers: int) -> None:
        from loky import BrokenProcessPool

        self._workers, self._lost = workers, BrokenProcessPool
        self._start()

    def _start(self) -> None:
        from loky import ProcessPoolExecutor

        limits = {f"{name}_NUM_THREADS": "1" for name in _THREAD_LIMITS}
        self._executor = ProcessPoolExecutor(
            self._workers, initializer=_bind_to_parent, initargs=(os.getpid(),), env=limits
        )

    def _room(self) -> int:
        return 2 * self._workers

    def _submit(self, function: Callable[[Any], Any], task: Any) -> futures.Future:
        try:
            return super()._submit(function, task)
        except self._lost:  # one death breaks the whole pool
            self.close()
            self._start()
            return super()._submit(function, task)

    def close(self) -> None:
        self._executor.shutdown(wait=True, kill_workers=True)


class Cluster(_Remote):
    """The workers of a Dask scheduler, which itself moves a lost worker's tasks to the others."""

    def __init__(self, address: str) -> None:
        from distributed import Client, KilledWorker

        try:
            self._client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise SpecError(
                f"No Dask scheduler answers at {address!r} ({error}). Start one with `dask scheduler`, and give the "
                "address that it prints."
            ) from None
        self._executor, self._lost, self._address = self._client.get_executor(pure=False), KilledWorker, address
        self._threads, self._asked = -1, -float("inf")

    def _room(self) -> int:
        if time.monotonic() - self._asked > 2:
            try:
                threads = sum(self._client.nthreads().values())
            except Exception as error:  # a closed client raises several kinds, one of them bare
                raise FitError(f"The scheduler at {self._address} was lost ({error}).") from None
            if self._threads and not threads:
                print(f"Waiting for a worker. Start one with `dask worker {self._address}`.", file=sys.stderr)
            self._threads, self._asked = threads, time.monotonic()
        return 2 * self._threads + 2

    def close(self) -> None:
        # A client that is looking for a lost scheduler logs a traceback as it closes.
        logger, silence = logging.getLogger("distributed.client"), logging.Filter("\0")
        logger.addFilter(silence)
        try:
            with suppress(OSError):
                self._client.close(timeout=5)  # the scheduler then drops our tasks
        finally:
            logger.removeFilter(silence)
