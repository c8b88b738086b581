"""Sort items into numbered bins, which may wait on the disk."""

import os
import pickle
from collections import defaultdict
from typing import BinaryIO

MAX_WAITING = 20_000  # rows in memory


class Spool[T]:
    """The first pass of a bucket sort. `file` is a private temporary file; without one, all stays in memory."""

    def __init__(self, file: BinaryIO | None) -> None:
        self._file = file
        self._waiting: dict[int, list[T]] = defaultdict(list)
        self._offsets: dict[int, list[int]] = defaultdict(list)
        self._n_waiting = 0

    def add(self, number: int, item: T, n_rows: int) -> None:
        """Put an item in a bin."""
        self._waiting[number].append(item)
        self._n_waiting += n_rows
        if self._file is not None and self._n_waiting >= MAX_WAITING:
            self._spill(self._file)

    def _spill(self, file: BinaryIO) -> None:
        for number, items in self._waiting.items():
            self._offsets[number].append(file.seek(0, os.SEEK_END))
            pickle.dump(items, file)
        self._waiting.clear()
        self._n_waiting = 0

    def items(self, number: int) -> list[T]:
        """Give a bin's items in the order in which they came."""
        found: list[T] = []
        for offset in self._offsets[number]:
            assert self._file is not None
            self._file.seek(offset)
            found += pickle.load(self._file)
        return found + self._waiting[number]
