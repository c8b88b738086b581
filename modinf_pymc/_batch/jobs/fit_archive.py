"""The fits that a job keeps: the files that `save` writes, a piece's worth in each zip archive."""

import io
import tempfile
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from modinf_pymc._spec.model import CustomModel
from modinf_pymc._store import load, save
from modinf_pymc._store.files import write_atomically
from modinf_pymc.errors import DataError

FOLDER = "fits"


def to_bytes(fit: Any) -> bytes:
    """Give the content of a fit's file."""
    with tempfile.TemporaryDirectory() as folder:
        save(fit, path := Path(folder, "fit"))
        return path.read_bytes()


def from_bytes(content: bytes, model: CustomModel | None = None) -> Any:
    """Undo `to_bytes`."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "fit")).write_bytes(content)
        return load(path, model=model)


def write_archive(out: Path, name: str, contents: Mapping[str, bytes]) -> None:
    """Keep some fits' files in a job's folder."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for member, content in contents.items():
            archive.writestr(member, content)
    (out / FOLDER).mkdir(exist_ok=True)
    write_atomically(out / FOLDER / name, buffer.getvalue())


def read_member(out: Path, name: str, member: str) -> bytes:
    """Give one kept fit's file."""
    path = out / FOLDER / Path(name).name
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.read(member)
    except (OSError, KeyError, zipfile.BadZipFile, zlib.error, NotImplementedError) as error:
        raise DataError(
            f"{path} is missing or damaged ({error}). If the job was updated since, open it again. Otherwise delete "
            "the file, and run the job with --update."
        ) from None
