"""Where work runs: in this process, in a pool of local processes, or on a Dask cluster."""

import inspect
import logging
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent import futures
from contextlib import suppress
from typing import Any

import cloudpickle
import psutil

from modinf_pymc._cores import collect_seldom
from modinf_pymc._diagnostics import listed
from modinf_pymc.errors import FitError, SpecError

CONNECT_SECONDS = 15
WAIT_SECONDS = 600  # for a worker that can work
SILENT_SECONDS = 30  # without a heartbeat, after which a worker's tasks are moved
LOOK_SECONDS = 1  # between looks at the workers
_THREAD_LIMITS = ("OMP", "OPENBLAS", "MKL", "NUMBA", "RAYON")


def _call(function: Callable[[Any], Any], payload: bytes) -> Any:
    return function(pickle.loads(payload))


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _set_up_worker(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end when it does, even if it is killed."""
    collect_seldom()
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
    """Feeds workers a few tasks at a time, so that memory does not grow with the job."""

    _lost: type[BaseException]  # what a task raises whose worker died

    def _room(self) -> int:
        """Say how many tasks to keep in flight."""
        raise NotImplementedError

    def _submit(self, function: Callable[[Any], Any], payload: bytes) -> Any:
        """Start a task, and give its future."""
        raise NotImplementedError

    def _done(self, running: Collection[Any]) -> Collection[Any]:
        """Wait a moment, and give the futures that have finished."""
        raise NotImplementedError

    def _stuck(self, running: Collection[Any]) -> Collection[Any]:
        """Give up the futures that should start again elsewhere, and list them."""
        return ()

    def map[K](self, function: Callable[[Any], Any], tasks: Iterable[tuple[K, Any]]) -> Iterator[tuple[K, Any]]:
        waiting = iter(tasks)
        running: dict[Any, tuple[K, bytes]] = {}
        while True:
            room = self._room()
            for future in self._stuck(running):
                key, payload = running.pop(future)
                running[self._submit(function, payload)] = key, payload
            while len(running) < room and (pair := next(waiting, None)):
                payload = cloudpickle.dumps(pair[1])  # as bytes, or Dask would search the task for work of its own
                running[self._submit(function, payload)] = pair[0], payload
            if not running:
                return
            for future in self._done(running):
                try:
                    result = future.result()
                except self._lost:
                    result = None
                except futures.CancelledError:
                    raise FitError("The cluster cancelled the work, or its scheduler was lost.") from None
                except ImportError as error:
                    raise FitError(f"A worker lacks a package ({error}). Install modinf_pymc on each.") from error
                yield running.pop(future)[0], result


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
            self._workers, initializer=_set_up_worker, initargs=(os.getpid(),), env=limits
        )

    def _room(self) -> int:
        return 2 * self._workers

    def _submit(self, function: Callable[[Any], Any], payload: bytes) -> futures.Future:
        try:
            return self._executor.submit(_call, function, payload)
        except self._lost:  # one death breaks the whole pool
            self.close()
            self._start()
            return self._executor.submit(_call, function, payload)

    def _done(self, running: Collection[Any]) -> Collection[Any]:
        return futures.wait(running, 1, futures.FIRST_COMPLETED).done

    def close(self) -> None:
        self._executor.shutdown(wait=True, kill_workers=True)


class Cluster(_Remote):
    """The workers of a Dask scheduler. It moves a lost worker's tasks, and we move a paused or silent one's."""

    def __init__(self, address: str, wait: float) -> None:
        from distributed import Client, KilledWorker

        try:
            self._client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise SpecError(
                f"No Dask scheduler answers at {address!r} ({error}). Start one with `dask scheduler`, and give the "
                "address that it prints."
            ) from None
        self._lost, self._address, self._wait = KilledWorker, address, wait
        self._able: dict[str, int] = {}  # the threads of each worker that can work
        self._unable: dict[str, str] = {}  # and what is wrong with each of the others
        self._heard: dict[str, tuple[float, float]] = {}  # each one's last heartbeat, and when we first saw that
        self._looked, self._checked, self._idle_since = -float("inf"), -float("inf"), float("inf")

    def _ask(self, question: Callable[..., Any], **options: Any) -> Any:
        try:
            return question(**options)
        except Exception as error:  # a closed client raises several kinds, one of them bare
            raise FitError(f"The scheduler at {self._address} was lost ({error}).") from None

    def _trouble(self, name: str, worker: dict[str, Any]) -> str | None:
        if name not in self._heard or self._heard[name][0] != worker["last_seen"]:
            self._heard[name] = worker["last_seen"], time.monotonic()
        if time.monotonic() - self._heard[name][1] > SILENT_SECONDS:
            return f"has been silent for {SILENT_SECONDS} s"
        return "has paused, as one does that is short of memory" if worker["status"] == "paused" else None

    def _look(self) -> None:
        """See which workers can work, and say what has changed."""
        every = {"n_workers": -1} if "n_workers" in inspect.signature(self._client.scheduler_info).parameters else {}
        workers = self._ask(lambda: self._client.sync(self._client.scheduler.identity, **every))["workers"]
        unable = {name: why for name, worker in workers.items() if (why := self._trouble(name, worker))}
        able = {name: worker["nthreads"] for name, worker in workers.items() if name not in unable}
        for name in unable.keys() - self._unable.keys():
            _say(f"The worker {name} {unable[name]}.{' Its work goes to the others.' if able else ''}")
        for name in (self._able.keys() | self._unable.keys()) - workers.keys():
            _say(f"The worker {name} was lost.{' Its work goes to the others.' if able else ''}")
        self._able, self._unable, self._looked = able, unable, time.monotonic()

    def _require_workers(self) -> None:
        """Raise once no worker has been able to work for the whole of the wait."""
        advice = f"Start one with `dask worker {self._address}`"
        if self._able:
            self._idle_since = float("inf")
        elif self._idle_since == float("inf"):
            self._idle_since = time.monotonic()
            _say(f"Waiting for a worker, for up to {self._wait:g} s. {advice}.")
        elif time.monotonic() - self._idle_since > self._wait:
            why = listed([f"{name} {trouble}" for name, trouble in self._unable.items()]) or "the scheduler has none"
            raise FitError(f"No worker could work for {self._wait:g} s: {why}. {advice}, or give them more memory.")

    def _room(self) -> int:
        if time.monotonic() - self._looked > LOOK_SECONDS:
            self._look()
        return 2 * sum(self._able.values()) + 2

    def _submit(self, function: Callable[[Any], Any], payload: bytes) -> Any:
        where = {"workers": list(self._able), "allow_other_workers": True} if self._able and self._unable else {}
        return self._ask(lambda: self._client.submit(_call, function, payload, pure=False, **where))

    def _done(self, running: Collection[Any]) -> Collection[Any]:
        if not (done := [future for future in running if future.done()]):
            self._require_workers()
            time.sleep(0.02)
        return done

    def _stuck(self, running: Collection[Any]) -> Collection[Any]:
        if not (self._able and self._unable) or self._checked == self._looked:
            return ()
        self._checked, held = self._looked, self._ask(self._client.processing)
        keys = {key for name in self._unable for key in held.get(name, ())}
        stuck = [future for future in running if future.key in keys and not future.done()]
        self._ask(self._client.cancel, futures=stuck)
        return stuck

    def close(self) -> None:
        # A client that is looking for a lost scheduler logs a traceback as it closes.
        logger, silence = logging.getLogger("distributed.client"), logging.Filter("\0")
        logger.addFilter(silence)
        try:
            with suppress(OSError):
                self._client.close(timeout=5)  # the scheduler then drops our tasks
        finally:
            logger.removeFilter(silence)
