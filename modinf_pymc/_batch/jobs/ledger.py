"""Finished work, in files that are each written once. A record is found by its key, which says all it depends on."""

import json
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from modinf_pymc._batch.jobs import fit_archive
from modinf_pymc._batch.jobs.records import Part, Record, Task
from modinf_pymc._diagnostics import CODES
from modinf_pymc._store.files import is_intact, sealed, write_atomically
from modinf_pymc._store.values import decode, encode
from modinf_pymc.errors import FitError

OPEN_PARTS = 32
_OURS = re.compile(r"\d{7,}(-\d{7})?\.(json|zip)")  # those of version 1 have two numbers


class Entry(NamedTuple):
    """What is known of a record without opening its file."""

    part: str
    doubtful: bool
    has_rows: bool
    labels: str | None  # a digest of the labels of its group's rows, if its notes name any
    archive: str | None  # that holds its fit
    seconds: float | None  # its share of its piece's CPU time, where that was recorded


class Ledger:
    """The records in a job's folder. Of two with one key, the later counts. A damaged file counts as absent."""

    def __init__(self, out: Path) -> None:
        self._out, self._folder = out, out / "parts"
        self._open = lru_cache(OPEN_PARTS)(self._read)
        self.entries: dict[str, Entry] = {}
        self._sizes: Counter[str] = Counter()
        self._versions: dict[str, list[dict[str, str]]] = {}
        for path in sorted(self._files("parts")):
            if "-" not in path.stem and (document := self._read(path.name)):
                self._list(path.name, document)
        self._archives = {path.name for path in self._files(fit_archive.FOLDER)}
        self._last = max(
            (int(path.name[:7]) for name in ("parts", fit_archive.FOLDER) for path in self._files(name)), default=0
        )

    def _files(self, folder: str) -> list[Path]:
        return [path for path in (self._out / folder).glob("*") if _OURS.fullmatch(path.name)]

    def _read(self, name: str) -> dict[str, Any] | None:
        path = self._folder / name
        return json.loads(content) if path.is_file() and is_intact(content := path.read_bytes()) else None

    def _list(self, name: str, document: Mapping[str, Any]) -> None:
        self._sizes[name], self._versions[name] = len(document["records"]), document["versions"]
        for key, own in document["records"].items():
            doubtful, has_rows = own["record"]["doubtful"], bool(own["record"]["rows"])
            self.entries[key] = Entry(name, doubtful, has_rows, own["labels"], own["archive"], own.get("seconds"))

    def _write(self, records: Mapping[str, Any], versions: list[dict[str, str]]) -> None:
        self._last += 1
        name, document = f"{self._last:07d}.json", {"versions": versions, "records": records}
        self._folder.mkdir(exist_ok=True)
        write_atomically(self._folder / name, sealed(document))
        self._list(name, document)

    def is_done(self, key: str, labels: str, *, with_fit: bool) -> bool:
        """Tell whether a record can stand. One that names rows cannot, once they have moved to other lines."""
        entry = self.entries.get(key)
        if entry is None or entry.doubtful or entry.labels not in (None, labels):
            return False
        return not (with_fit and entry.has_rows) or entry.archive in self._archives

    def add(self, part: Part, keys: Sequence[Mapping[Task, str]], labels: Sequence[Mapping[Task, str]]) -> None:
        """Keep a piece's results, given each group's keys and the digests of its labels."""
        archive, records = f"{self._last + 1:07d}.zip", {}
        if fits := {
            own[task]: file for own, files in zip(keys, part.kept, strict=True) for task, file in files.items()
        }:
            fit_archive.write_archive(self._out, archive, fits)
            self._archives.add(archive)
        seconds = round(part.seconds / sum(map(len, part.records)), 6)
        for own_keys, own_labels, found in zip(keys, labels, part.records, strict=True):
            for task, record in found.items():
                key, content = own_keys[task], encode(vars(record))
                named = own_labels[task] if any(CODES[code].may_name_rows for code in record.codes) else None
                holder = archive if key in fits else None
                records[key] = {"record": content, "labels": named, "archive": holder, "seconds": seconds}
        self._write(records, part.versions)

    def _stored(self, key: str) -> dict[str, Any]:
        if (document := self._open(self.entries[key].part)) is None:
            raise FitError(f"Files in {self._out} were changed or removed while the job ran.")
        return document["records"][key]

    def record(self, key: str) -> Record:
        """Read a record."""
        return Record(**decode(self._stored(key)["record"]))

    def versions(self, keys: Collection[str]) -> list[dict[str, str]]:
        """Give the versions of the libraries that some records were made with."""
        return [found for name in {self.entries[key].part for key in keys} for found in self._versions[name]]

    def keep_only(self, keys: Collection[str]) -> None:
        """Delete what no longer counts, so that the folder does not grow night after night."""
        live: dict[str, list[str]] = {}
        for key in keys:
            live.setdefault(self.entries[key].part, []).append(key)
        for name, own in live.items():
            if 2 * len(own) < self._sizes[name]:
                self._write({key: self._stored(key) for key in own}, self._versions[name])
        used = {name for key in keys for name in (self.entries[key].part, self.entries[key].archive)}
        for path in [*self._files("parts"), *self._files(fit_archive.FOLDER)]:
            if path.name not in used:
                path.unlink()
