"""A bounded cache of compiled functions, by the structure of the model."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any


class Cache:
    """Keeps the most recently used results. `builds` counts the misses."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.builds = 0
        self._items: OrderedDict[Hashable, Any] = OrderedDict()

    def __len__(self) -> int:
        return len(self._items)

    def get[T](self, key: Hashable, build: Callable[[], T]) -> T:
        """Give the result for `key`, building it if need be."""
        with LOCK:
            if key not in self._items:
                self._items[key] = build()
                self.builds += 1
            self._items.move_to_end(key)
            while len(self._items) > self.size:
                self._items.popitem(last=False)
            return self._items[key]


LOCK = threading.RLock()  # PyTensor's graph rewriting is not safe across threads
OBJECTIVES = Cache(128)
MODELS = Cache(32)
SAMPLERS = Cache(32)


@contextmanager
def working_on_graphs() -> Iterator[None]:
    """Hold the lock, use double precision whatever the user has set, and keep PyTensor from compiling C.

    Under fast math, freshly compiled code and code from the disk cache round differently, and a seed would not fix
    the draws. Recording the stack at each new variable is slow, and only serves to debug a graph.
    """
    import pytensor

    with LOCK, pytensor.config.change_flags(cxx="", floatX="float64", numba__fastmath=False, traceback__limit=0):
        yield
