"""A job's folder: its lock, its manifest and its outputs."""

import errno
import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Literal, Self

import filelock
import pydantic

from modinf_pymc._batch.jobs import fit_archive
from modinf_pymc._batch.jobs.job import is_complete
from modinf_pymc._batch.running import monitor_store
from modinf_pymc._batch.running.staging import Staging
from modinf_pymc._batch.running.stored import StoredFile, stored_file
from modinf_pymc._diagnostics import Diagnostic, diagnostic
from modinf_pymc._spec.settings import read_settings
from modinf_pymc._store.files import PARTIAL, is_intact, sealed, versions, write_atomically
from modinf_pymc._store.migrate_jobs import settings_of
from modinf_pymc.errors import DataError, SpecError

FORMAT, VERSION = "modinf-job", 3
OUTPUTS = ("estimates.parquet", "scores.parquet", "failures.parquet", "report.html")
OPTIONAL_OUTPUTS = tuple(
    f"{name}.parquet" for name in ("predictions", "totals", "fits", "backtest", "priors", "monitor")
)
_MANIFEST, _COPY, _NEXT, _SCRATCH = "manifest.json", "parts/manifest.copy", ".modinf-next", ".modinf-scratch"
_VERSIONED = {"modinf_pymc", "pymc", "pytensor", "nutpie", "arviz", "numpy", "scipy", "pandas", "formulaic"}


class _Strict(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", strict=True)


class _Counts(_Strict):
    rows: int
    groups: int
    failed_groups: int
    rows_without_key: int
    reused: int = 0


class _Started(_Strict):
    """The manifest of a job that has never finished."""

    format: Literal["modinf-job"]
    version: pydantic.PositiveInt
    state: Literal["running", "finished"]
    job: dict[str, Any]
    seed: pydantic.NonNegativeInt
    fingerprint: str
    new_data_fingerprint: str | None = None
    versions: dict[str, str]
    started: str


class _Restarted(_Started):
    """The manifest of a job of version 1 that finished once, and was doing some of its work again."""

    finished: str
    counts: _Counts
    notes: list[str]
    findings: list[dict[str, Any]] = pydantic.Field(default_factory=list)
    retry: bool


class _Finished(_Restarted):
    outputs: dict[str, str]
    shared: dict[str, dict[str, Any]] = pydantic.Field(default_factory=dict)
    monitor: dict[str, Any] | None = None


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
    if not is_complete(settings_of(manifest)):
        return "job"
    written, ours = manifest["versions"], versions()
    is_other_release = written.get("modinf_pymc") not in (None, ours["modinf_pymc"])  # it may list other libraries
    if not is_other_release and (_VERSIONED & ours.keys()) - written.keys():
        return "versions"
    if form is _Finished and manifest["outputs"].keys() - OPTIONAL_OUTPUTS != set(OUTPUTS):
        return "outputs"
    return None


def _as_json(manifest: Mapping[str, Any]) -> bytes:
    return (json.dumps(manifest, indent=2, allow_nan=False) + "\n").encode()


class Folder:
    """Every file in it is written atomically, by the one run that holds the lock. Use it as a context."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.notes: list[Diagnostic] = []
        self._read_only: str | None = None  # the system's reason
        self._scratch: Path | None = None
        self._is_open, self._undo = False, ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._undo.close()

    @property
    def is_writable(self) -> bool:
        """Whether this run holds the lock."""
        return self._is_open and self._read_only is None

    def open(self) -> Self:
        """Keep other runs out, and tidy up after any that was killed. The system frees the lock however we end."""
        if self._is_open:
            return self
        lock = filelock.FileLock(self.path / ".lock", timeout=0)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.path).close()  # the lock may be writable where the folder is not
            self._undo.enter_context(lock.acquire())
        except filelock.Timeout:
            raise SpecError(
                f"Another run is using {self.path}. Wait for it to end, or choose another folder."
            ) from None
        except (OSError, ValueError) as error:
            self._read_only = str(getattr(error, "strerror", error))
            is_forbidden = getattr(error, "errno", None) in (errno.EACCES, errno.EPERM, errno.EROFS)
            if not (is_forbidden and os.path.isdir(self.path)):
                self.require_writable()
        self._is_open = True
        if self.is_writable:
            self._tidy()
        return self

    def require_writable(self) -> None:
        """Raise unless results can be written here."""
        if self._read_only is not None:
            raise SpecError(f"{self.path} cannot be used as a folder for results ({self._read_only}).")

    def _tidy(self) -> None:
        for folder in (self.path, self.path / "parts", self.path / fit_archive.FOLDER):
            for leftover in folder.glob(f".modinf-*{PARTIAL}"):
                leftover.unlink()
        if (self.path / _NEXT / _MANIFEST).exists():
            self._move_in()
        for name in (_NEXT, _SCRATCH):
            shutil.rmtree(self.path / name, ignore_errors=True)

    def scratch(self) -> Path:
        """Give a folder that lasts as long as this run."""
        if self._scratch is None:
            self._scratch = self.path / _SCRATCH if self.open().is_writable else Path(tempfile.mkdtemp())
            self._scratch.mkdir(exist_ok=True)
            self._undo.callback(shutil.rmtree, self._scratch, ignore_errors=True)
        return self._scratch

    def _copy(self) -> dict[str, Any] | None:
        """Read the sealed copy of the manifest that lies with the pieces."""
        path = self.path / _COPY
        return json.loads(content)["manifest"] if path.is_file() and is_intact(content := path.read_bytes()) else None

    def _written(self) -> dict[str, Any] | str:
        """Read the manifest, or say what is wrong with it."""
        try:
            manifest = read_settings(self.path / _MANIFEST, "it")
        except FileNotFoundError:
            return "it is missing"
        except SpecError as error:
            return str(error).rstrip(".")
        if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
            return f"its 'format' is not {FORMAT!r}"
        if isinstance(version := manifest.get("version"), int) and version > VERSION:
            raise DataError(f"{self.path} is from a newer modinf_pymc. Upgrade, or choose another folder.")
        key = _fault(manifest)
        return manifest if key is None else f"its key {key!r} is missing, unknown or not as it was written"

    def manifest(self) -> dict[str, Any] | None:
        """Read the manifest, and rebuild a damaged one where that is safe. Give None for a folder no job has used."""
        if (self.path / _NEXT / _MANIFEST).exists():  # only where we could not finish moving these outputs in
            return json.loads((self.path / _NEXT / _MANIFEST).read_bytes())
        written, copy = self._written(), self._copy()
        if copy is not None and written != copy:
            why = written if isinstance(written, str) else "it is not as it was written"
            self.notes.append(diagnostic("manifest_rebuilt", file=_MANIFEST, cause=why))
            if self.is_writable:
                write_atomically(self.path / _MANIFEST, _as_json(copy))
            return copy
        if isinstance(written, dict):
            return written
        if (self.path / _MANIFEST).exists():
            raise self.damaged(written)
        if taken := [
            name for name in (*OUTPUTS, *OPTIONAL_OUTPUTS, monitor_store.FOLDER) if (self.path / name).exists()
        ]:
            raise SpecError(f"{self.path} holds a {taken[0]} that would be overwritten. Choose another folder.")
        return None

    def damaged(self, why: str) -> DataError:
        """Make the error for a manifest that cannot be trusted."""
        return DataError(
            f"{self.path / _MANIFEST} is damaged, or is not a job's manifest: {why}. The pieces hold no copy to "
            "rebuild it from. Restore it, or choose another folder."
        )

    def _write_copy(self, manifest: Mapping[str, Any]) -> None:
        (self.path / _COPY).parent.mkdir(exist_ok=True)
        write_atomically(self.path / _COPY, sealed({"manifest": manifest}))

    def write_manifest(self, manifest: Mapping[str, Any]) -> None:
        """Replace the manifest of a job that has no outputs."""
        self._write_copy(manifest)
        write_atomically(self.path / _MANIFEST, _as_json(manifest))

    def staging(self) -> Staging:
        """Give the place for new outputs, beside the old. The next run clears it, unless they were published."""
        return Staging(self.path / _NEXT, self.path)

    def publish(self, staging: Staging, manifest: dict[str, Any]) -> dict[str, Any]:
        """Complete the new outputs, and only then move them in. Give the manifest, with their digests."""
        manifest = manifest | {"outputs": staging.finish()}
        # From here on, any run will finish the move.
        write_atomically(staging.path / _MANIFEST, _as_json(manifest), replaces=self.path / _MANIFEST)
        self._move_in()
        return manifest

    def _move_in(self) -> None:
        staged = self.path / _NEXT
        manifest, old = json.loads((staged / _MANIFEST).read_bytes()), self._written()
        self._write_copy(manifest)
        for name in manifest["outputs"]:
            with suppress(FileNotFoundError):  # a run that was killed had moved it
                os.replace(staged / name, self.path / name)
        for name in old.get("outputs", {}) if isinstance(old, dict) else ():
            if name not in manifest["outputs"]:
                (self.path / name).unlink(missing_ok=True)
        os.replace(staged / _MANIFEST, self.path / _MANIFEST)
        shutil.rmtree(staged)

    def outputs(self, manifest: Mapping[str, Any]) -> dict[str, StoredFile] | None:
        """Find the tables, unless the job has none, or some output is absent or has changed."""
        tables = {}
        for name, expected in manifest.get("outputs", {}).items():
            found = stored_file(self.path / name, expected) or stored_file(self.path / _NEXT / name, expected)
            if found is None:
                return None
            if name.endswith(".parquet"):
                tables[name.removesuffix(".parquet")] = found
        return tables or None
