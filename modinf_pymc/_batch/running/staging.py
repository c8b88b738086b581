"""Write a job's new outputs, part by part, where they do not yet replace the old ones."""

import hashlib
import os
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO, Self

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq


class TableWriter:
    """One Parquet file, with a row group for each part. It needs at least one part, which may have no rows."""

    def __init__(self, file: BinaryIO, known: pd.DataFrame | None) -> None:
        self._file = file
        self._known = [] if known is None else pa.Schema.from_pandas(known, preserve_index=False)
        self._writer: pq.ParquetWriter | None = None

    def _schema(self, first: pd.DataFrame) -> pa.Schema:
        """Find the columns' types. A column of objects that has no value yet is taken to be text."""
        found = pa.Schema.from_pandas(first, preserve_index=False)
        fields = {own.name: own.with_type(pa.string()) if pa.types.is_null(own.type) else own for own in found}
        fields |= {own.name: own for own in self._known}
        return pa.schema(fields.values(), found.metadata)

    def write(self, frame: pd.DataFrame) -> None:
        """Append rows, without their index. The first part sets the columns and their types."""
        if self._writer is None:
            self._writer = pq.ParquetWriter(self._file, self._schema(frame))
        if len(frame):
            self._writer.write_table(pa.Table.from_pandas(frame, self._writer.schema, preserve_index=False))

    def close(self) -> None:
        """Write the file's footer."""
        if self._writer is not None:
            self._writer.close()


class Staging:
    """Files in `path` that will replace those of the same names in `target`. Use it as a context."""

    def __init__(self, path: Path, target: Path) -> None:
        self.path = path
        self._target = target
        self._files: dict[str, BinaryIO] = {}
        self._tables: dict[str, TableWriter] = {}
        self._undo = ExitStack()

    def __enter__(self) -> Self:
        self.path.mkdir(exist_ok=True)
        return self

    def __exit__(self, *error: object) -> None:
        with suppress(OSError):  # files are still open only after an error, which a full disk would now hide
            self._undo.close()

    def _create(self, name: str) -> BinaryIO:
        file = self._undo.enter_context((self.path / name).open("w+b"))
        with suppress(FileNotFoundError):
            shutil.copymode(self._target / name, self.path / name)  # while it is empty, as the content may be private
        self._files[name] = file
        return file

    def table(self, name: str, known: pd.DataFrame | None = None) -> TableWriter:
        """Give the writer of ``<name>.parquet``. `known` holds whole columns, whose type one part may not show."""
        if name not in self._tables:
            self._tables[name] = TableWriter(self._create(f"{name}.parquet"), known)
            self._undo.callback(self._tables[name].close)
        return self._tables[name]

    def write(self, name: str, content: bytes) -> None:
        """Write a whole file."""
        self._create(name).write(content)

    def finish(self) -> dict[str, str]:
        """Put every file on the disk and close it. Give their SHA-256 digests, by name."""
        for table in self._tables.values():
            table.close()
        digests = {}
        for name, file in self._files.items():
            file.flush()
            os.fsync(file.fileno())
            digests[name] = file_digest(file)
        self._undo.close()
        return digests


def file_digest(file: BinaryIO) -> str:
    """Give the SHA-256 digest of an open file, reading a block at a time."""
    file.seek(0)
    return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
