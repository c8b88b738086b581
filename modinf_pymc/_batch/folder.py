"""A job's folder: its lock, its manifest, the parts that are finished, and the outputs."""

import io
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import filelock
import pandas as pd
import pydantic

from modinf_pymc._batch.job import is_complete
from modinf_pymc._batch.work import Part
from modinf_pymc._spec.settings import read_settings
from modinf_pymc._store.files import PARTIAL, digest, is_intact, sealed, versions, write_atomically
from modinf_pymc._store.values import decode, encode
from modinf_pymc.errors import DataError, SpecError

FORMAT, VERSION = "modinf-job", 1
TABLES = ("estimates", "scores", "failures")
OUTPUTS = (*(f"{name}.parquet" for name in TABLES), "report.html")
_VERSIONED = {"modinf_pymc", "pymc", "pytensor", "nutpie", "arviz", "numpy", "scipy", "pandas", "formulaic"}


class _Strict(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", strict=True)


class _Counts(_Strict):
    rows: int
    groups: int
    failed_groups: int
    rows_without_key: int


class _Started(_Strict):
    """The manifest of a job that has never finished."""

    format: Literal["modinf-job"]
    version: pydantic.PositiveInt
    state: Literal["running", "finished"]
    job: dict[str, Any]
    seed: pydantic.NonNegativeInt
    fingerprint: str
    versions: dict[str, str]
    started: str


class _Restarted(_Started):
    """The manifest of a job that finished once, and is doing some of its work again."""

    finished: str
    counts: _Counts
    notes: list[str]
    retry: bool


class _Finished(_Restarted):
    outputs: dict[str, str]


def _fault(manifest: dict[str, Any]) -> str | None:
    """Name a key that is not as a run would have written it."""
    form: type[_Started] = _Started
    if manifest.get("state") == "finished":
        form = _Finished
    elif "finished" in manifest:
        form = _Restarted
    try:
        form.model_validate(manifest)
    except pydantic.ValidationError as error:
        return ".".join(map(str, error.errors()[0]["loc"]))
    if not is_complete(manifest["job"]):
        return "job"
    written, ours = manifest["versions"], versions()
    is_other_release = written.get("modinf_pymc") not in (None, ours["modinf_pymc"])  # it may list other libraries
    if not is_other_release and (_VERSIONED & ours.keys()) - written.keys():
        return "versions"
    return "outputs" if form is _Finished and manifest["outputs"].keys() != set(OUTPUTS) else None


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
        except (OSError, ValueError) as error:
            why = getattr(error, "strerror", error)
            raise SpecError(f"{self.path} cannot be used as a folder for results ({why}).") from None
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
            manifest = read_settings(path, "it")
        except SpecError as error:
            raise self.damaged(str(error).rstrip(".")) from None
        if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
            raise self.damaged(f"its 'format' is not {FORMAT!r}")
        if isinstance(version := manifest.get("version"), int) and version > VERSION:
            raise DataError(f"{self.path} is from a newer modinf_pymc. Upgrade, or choose another folder.")
        if (key := _fault(manifest)) is not None:
            raise self.damaged(f"its key {key!r} is missing, unknown or not as it was written")
        return manifest

    def damaged(self, why: str) -> DataError:
        """Make the error for a manifest that cannot be trusted."""
        path = self.path / "manifest.json"
        return DataError(f"{path} is damaged, or is not a job's manifest: {why}. Restore it, or choose another folder.")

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
