"""A job's folder: its lock, its manifest, the parts that are finished, and the outputs."""

import io
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import pandas as pd

from modinf_pymc._batch.work import Part
from modinf_pymc._store.files import PARTIAL, digest, is_intact, sealed, write_atomically
from modinf_pymc._store.values import decode, encode
from modinf_pymc.errors import DataError, SpecError

FORMAT, VERSION = "modinf-job", 1
TABLES = ("estimates", "scores", "failures")
OUTPUTS = (*(f"{name}.parquet" for name in TABLES), "report.html")
_MANIFEST_KEYS = {"state", "job", "seed", "fingerprint", "versions"}


class Folder:
    """Every file in it is written atomically, by the one run that holds the lock."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out. The system frees the lock when the process ends, however it ends."""
        lock = filelock.FileLock(self.path / ".lock", timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise SpecError(
                f"Another run is using {self.path}. Wait for it to end, or choose another folder."
            ) from None
        except OSError as error:
            raise SpecError(f"{self.path} cannot be used as a folder for results ({error.strerror}).") from None
        try:
            for folder in (self.path, self.path / "parts"):
                for leftover in folder.glob(f".modinf-*{PARTIAL}"):
                    leftover.unlink()
            yield
        finally:
            lock.release()

    def manifest(self) -> dict[str, Any] | None:
        """Read the manifest, or give None for a folder that no job has used."""
        path = self.path / "manifest.json"
        if not path.exists():
            if taken := [name for name in OUTPUTS if (self.path / name).exists()]:
                raise SpecError(f"{self.path} holds a {taken[0]} that would be overwritten. Choose another folder.")
            return None
        try:
            manifest = json.loads(path.read_bytes())
            if manifest["format"] == FORMAT and manifest["version"] > VERSION:
                raise DataError(f"{self.path} is from a newer modinf_pymc. Upgrade, or choose another folder.")
            if manifest["format"] == FORMAT and manifest.keys() >= _MANIFEST_KEYS:
                return manifest
        except DataError:
            raise
        except (ValueError, KeyError, TypeError):
            pass
        raise DataError(f"{path} is damaged, or is not a job's manifest. Choose another folder.")

    def write_manifest(self, manifest: Mapping[str, Any]) -> None:
        """Replace the manifest."""
        write_atomically(self.path / "manifest.json", (json.dumps(manifest, indent=2, allow_nan=False) + "\n").encode())

    def _part_path(self, span: range) -> Path:
        return self.path / "parts" / f"{span.start:07d}-{span.stop:07d}.json"

    def write_part(self, span: range, identity: str, part: Part) -> None:
        """Keep a piece's results, marked with the `identity` of the job, data and seed that they came from."""
        (self.path / "parts").mkdir(exist_ok=True)
        document = {"identity": identity, "span": [span.start, span.stop], "part": encode(vars(part))}
        write_atomically(self._part_path(span), sealed(document))

    def part(self, span: range, identity: str) -> Part | None:
        """Read a piece's results, unless they are absent, damaged or another job's."""
        path = self._part_path(span)
        if not path.exists() or not is_intact(content := path.read_bytes()):
            return None
        document = json.loads(content)
        own = document["identity"] == identity and document["span"] == [span.start, span.stop]
        return Part(**decode(document["part"])) if own else None

    def write_outputs(self, tables: Mapping[str, pd.DataFrame], report: str) -> dict[str, str]:
        """Write the tables and the report, and give their digests."""
        contents = [*(tables[name].to_parquet(index=False) for name in TABLES), report.encode(errors="replace")]
        for name, content in zip(OUTPUTS, contents, strict=True):
            write_atomically(self.path / name, content)
        return dict(zip(OUTPUTS, map(digest, contents), strict=True))

    def outputs(self, manifest: Mapping[str, Any]) -> dict[str, pd.DataFrame] | None:
        """Read the tables, unless some output is absent or has changed."""
        contents = [(self.path / name).read_bytes() for name in OUTPUTS if (self.path / name).is_file()]
        if dict(zip(OUTPUTS, map(digest, contents), strict=False)) != manifest.get("outputs"):
            return None
        return {name: pd.read_parquet(io.BytesIO(content)) for name, content in zip(TABLES, contents, strict=False)}
