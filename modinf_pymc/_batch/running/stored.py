"""A finished job's tables, which are read only when they are asked for."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd
import pyarrow.parquet as pq

from modinf_pymc._batch.running.staging import file_digest
from modinf_pymc._report.attention import unused_name
from modinf_pymc._report.overview import Overview
from modinf_pymc._store.files import digest
from modinf_pymc._store.migrate_jobs import with_codes
from modinf_pymc.errors import DataError

MAX_KEPT_BYTES = 32 * 2**20
ROWS_PER_READ = 20_000


@dataclass(frozen=True, eq=False)
class StoredFile:
    """An output as it was when the job finished. A small one keeps its `content`, and so outlives an update."""

    path: Path
    digest: str
    content: bytes | None = field(repr=False)

    @contextmanager
    def _open(self) -> Iterator[BinaryIO]:
        if self.content is not None:
            yield io.BytesIO(self.content)
            return
        if self.path.is_file():
            with self.path.open("rb") as file:
                if file_digest(file) == self.digest:
                    file.seek(0)
                    yield file
                    return
        raise DataError(
            f"{self.path} has been changed or removed since this result was made, and was too large to keep in "
            "memory. Call run_job again for the folder's present results."
        )

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The whole table."""
        with self._open() as file:
            return pd.read_parquet(file)

    def parts(self) -> Iterator[pd.DataFrame]:
        """Yield the table's rows in order, in at least one part."""
        with self._open() as file:
            table = pq.ParquetFile(file, pre_buffer=False)
            if not table.metadata.num_rows:
                yield table.read().to_pandas()
            for batch in table.iter_batches(ROWS_PER_READ):
                yield batch.to_pandas()


def stored_file(path: Path, expected: str) -> StoredFile | None:
    """Take hold of a file, unless it is absent or its digest is not the one expected."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        content = file.read() if path.stat().st_size < MAX_KEPT_BYTES else None
        found = file_digest(file) if content is None else digest(content)
    return StoredFile(path.absolute(), expected, content) if found == expected else None


def _whole_groups(table: StoredFile, by: list[str]) -> Iterator[pd.DataFrame]:
    """Yield parts that split no group, by holding back the last group of each."""
    last = None
    for part in table.parts():
        rows = pd.concat([last, part], ignore_index=True)
        is_last = (rows[by] == rows[by].iloc[-1]).all(axis=1).to_numpy(bool) if len(rows) else []
        last = rows.loc[is_last]
        yield rows.drop(index=last.index)
    assert last is not None
    yield last


def read_overview(tables: Mapping[str, StoredFile], job: Mapping[str, Any]) -> Overview:
    """Sum up the tables of a folder of any version. Those of versions 1 and 2 have no codes."""
    overview = Overview(job["by"])
    codes = unused_name("codes", job["by"])
    for part in tables["failures"].parts():
        overview.add_failures(part)
    for name, add in (("estimates", overview.add_estimates), ("scores", overview.add_scores)):
        for part in _whole_groups(tables[name], job["by"]):
            add(part if codes in part else with_codes(part, job["models"], codes))
    optional = {
        "predictions": overview.add_predictions,
        "backtest": overview.accuracy.add_backtest,
        "monitor": overview.accuracy.add_monitor,
    }
    for name in optional.keys() & tables.keys():
        for part in tables[name].parts():
            optional[name](part)
    return overview
