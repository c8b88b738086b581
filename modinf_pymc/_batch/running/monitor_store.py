"""The monitor's files. Each is written once, under the digest of its content, and counts once a manifest names it."""

import os
import secrets
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing
from pathlib import Path

import pandas as pd
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from modinf_pymc._batch.running.staging import TableWriter, file_digest
from modinf_pymc._batch.running.stored import ROWS_PER_READ
from modinf_pymc._store.files import PARTIAL
from modinf_pymc.errors import DataError

FOLDER = "monitor"
_DIGITS = 32


class Store:
    """The folder ``monitor`` of a job."""

    def __init__(self, out: Path) -> None:
        self.path = out / FOLDER

    def has(self, name: str) -> bool:
        """Tell whether a file is there, and raise if it is damaged: nothing can make it again."""
        if not (path := self.path / Path(name).name).is_file():
            return False
        with path.open("rb") as file:
            if file_digest(file)[:_DIGITS] not in name:
                raise DataError(f"{path} is damaged. Restore it, or delete it to go on without the forecasts in it.")
        return True

    def write(self, kind: str, parts: Iterable[pd.DataFrame]) -> str | None:
        """Write a table, and give the name of its file. One without rows gets none."""
        self.path.mkdir(exist_ok=True)
        temporary, n_rows = self.path / f".modinf-{secrets.token_hex(8)}{PARTIAL}", 0
        with temporary.open("w+b") as file, closing(TableWriter(file, None)) as writer:
            for part in (part for part in parts if len(part)):
                writer.write(part)
                n_rows += len(part)
            writer.close()
            file.flush()
            os.fsync(file.fileno())
            name = f"{kind}-{file_digest(file)[:_DIGITS]}.parquet"
        if not n_rows:
            temporary.unlink()
            return None
        os.replace(temporary, self.path / name)
        return name

    def rows_of(self, name: str, column: str, keys: list[str], columns: list[str] | None = None) -> pd.DataFrame:
        """Read the rows of some groups. The range of their keys lets Arrow skip most of the file."""
        key = pc.field(column)
        wanted = (key >= min(keys)) & (key <= max(keys)) & key.isin(keys)
        return ds.dataset(self.path / Path(name).name).to_table(columns, filter=wanted).to_pandas()

    def parts(self, name: str) -> Iterator[pd.DataFrame]:
        """Yield a table's rows in order."""
        with pq.ParquetFile(self.path / Path(name).name, pre_buffer=False) as file:
            yield from (batch.to_pandas() for batch in file.iter_batches(ROWS_PER_READ))

    def keep_only(self, names: Collection[str | None]) -> None:
        """Delete the files of earlier nights' pending forecasts, and those of runs that were killed."""
        for pattern in ("pending-*.parquet", "scored-*.parquet", f".modinf-*{PARTIAL}"):
            for path in self.path.glob(pattern):
                if path.name not in names:
                    path.unlink()
