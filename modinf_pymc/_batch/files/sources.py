"""A job's data files, read a block at a time, so that none need fit in memory."""

import functools
import glob
import io
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from modinf_pymc._batch.files.reading import Stray, column_names, marks_shown, read_rows
from modinf_pymc._data.files.naming import candidates
from modinf_pymc._data.files.options import Options
from modinf_pymc._data.files.read import Excerpt
from modinf_pymc._diagnostics import Diagnostic, diagnostic, listed
from modinf_pymc.errors import DataError

BLOCK_ROWS, BLOCK_BYTES = 1_000_000, 32_000_000  # of a Parquet file, and of a text file
_DATA_FILE = re.compile(r"\.(csv|tsv|txt|parquet|pq|jsonl?|ndjson|xls[xmb]?|ods|zip)(\.(gz|bz2|xz))?$", re.IGNORECASE)
_LINES_A_FILE = 2**40  # a row's place is its file's number times this, plus its line


@dataclass(frozen=True)
class Files:
    """Data files in the order of their names. `root` is the folder that messages name them from."""

    paths: Sequence[Path]
    root: Path | None = None  # None where the job names one file
    passed_over: Sequence[Path] = ()  # what else lies there, apart from plain folders

    def name(self, i: int) -> str:
        """Name a file in a message."""
        return self.paths[i].relative_to(self.root or self.paths[i].parent).as_posix()

    def labels(self, places: pd.Index) -> pd.Index:
        """Name rows for messages: by their lines, with their files if there may be several."""
        if self.root is None:
            return places
        numbers, lines = np.divmod(places.to_numpy(), _LINES_A_FILE)
        codes, used = pd.factorize(numbers)
        prefixes = np.array([f"{self.name(i)}:" for i in used], object)
        return pd.Index(prefixes[codes] + lines.astype(str).astype(object), dtype=object)

    def label_hashes(self, places: pd.Index) -> np.ndarray:
        """Give a number for each row that changes whenever its label does."""
        numbers, lines = np.divmod(places.to_numpy(), _LINES_A_FILE)
        names = [self.name(i) if self.root else "" for i in range(len(self.paths))]
        return pd.util.hash_array(np.array(names, object))[numbers] + lines.astype(np.uint64)


@dataclass(frozen=True, eq=False)
class Block:
    """Some rows of one file, indexed by their places."""

    frame: pd.DataFrame
    strays: list[Stray]
    notes: list[Diagnostic]


def find_files(folder: Path, given: str) -> Files:
    """List the files that a name, a pattern or a folder stands for."""
    path = folder / os.path.expanduser(given)
    if os.path.isdir(path):
        root = path
        seen = [own for own in path.rglob("*") if not any(part[0] in "._" for part in own.relative_to(root).parts)]
        found = [own for own in seen if _DATA_FILE.search(own.name)]
    elif re.search(r"[*?[]", given) and "\0" not in given and not os.path.exists(path):
        parts = Path(os.path.expanduser(given)).parts
        fixed = next(i for i, part in enumerate(parts) if re.search(r"[*?[]", part))
        root = folder.joinpath(*parts[:fixed])
        names = glob.glob(os.path.join(*parts[fixed:]), root_dir=root, recursive=True)
        found = seen = [root / name for name in names]
    else:
        return Files([path])
    if not (found := sorted(own for own in found if own.is_file())):
        raise DataError(f"{path}: No data file is there, or matches it.")
    return Files(found, root, sorted(own for own in set(seen) - set(found) if own.is_symlink() or not own.is_dir()))


def _parquet_excerpts(path: Path, options: Options) -> Iterator[Excerpt | None]:
    try:
        file = pq.ParquetFile(path, page_checksum_verification=True, pre_buffer=False, buffer_size=2**20)
        names = file.schema_arrow.names
    except (pa.ArrowException, OSError, ValueError):
        yield None  # the reader says what is wrong with it
        return
    wanted = [candidates(name, [own.strip() for own in names]) for name in options.wanted]
    if file.metadata.num_rows <= BLOCK_ROWS or not all(wanted):
        yield None
        return
    columns, done = list(dict.fromkeys(names[i] for own in wanted for i in own)), 0
    try:
        for batch in file.iter_batches(BLOCK_ROWS, columns=columns if options.columns else None):
            pq.write_table(pa.table(batch), content := io.BytesIO(), compression="none")
            yield Excerpt(content.getvalue(), done)
            done += len(batch)
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{path}: It is not a readable Parquet file; it may be damaged ({error}).") from error


def _whole_rows(file: io.BufferedReader) -> bytes:
    """Read a block, and on to the end of a line that is outside quotes, unless a lone quote hides that end."""
    parts = [file.read(BLOCK_BYTES) + file.readline()]
    quotes, extra = parts[0].count(b'"'), 0
    while quotes % 2 and extra < BLOCK_BYTES and (line := file.readline()):
        parts.append(line)
        quotes, extra = quotes + line.count(b'"'), extra + len(line)
    if len(file.peek(1)) and os.fstat(file.fileno()).st_size - file.tell() < BLOCK_BYTES / 4:
        parts.append(file.read())  # a few rows alone would say too little of their columns' types
    return b"".join(parts)


def _text_excerpts(path: Path, options: Options) -> Iterator[Excerpt | None]:
    """Cut a text file at the ends of rows, and put its header above each block."""
    with path.open("rb") as file:
        content = _whole_rows(file)
        if b"\0" in content[:1000] or not file.peek(1):  # UTF-16 and UTF-32 cannot be cut by bytes
            yield None
            return
        yield (first := Excerpt(content, 0, is_last=False))
        first_line = read_rows(str(path), replace(options, verbatim=True), (), first)[0].index[0]
        header = b"".join(line + b"\n" for line in content.split(b"\n", first_line - 1)[:-1])
        skipped = content.count(b"\n") - header.count(b"\n")
        while content := _whole_rows(file):
            yield Excerpt(header + content, skipped, is_last=not file.peek(1))
            skipped += content.count(b"\n")


def excerpts(path: Path, options: Options) -> Iterator[Excerpt | None]:
    """Cut a large file into blocks. None stands for the whole file."""
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".pq"):
        return _parquet_excerpts(path, options)
    if suffix in (".csv", ".tsv", ".txt") and os.path.isfile(path) and path.stat().st_size > BLOCK_BYTES:
        return _text_excerpts(path, options)
    return iter([None])


def folder_columns(files: Files, i: int) -> dict[str, str]:
    """Give the columns that are written in a file's path, as in ``store=7/part-0.parquet``."""
    pairs = [part.split("=", 1) for part in Path(files.name(i)).parts[:-1] if "=" in part]
    return {name: unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "") for name, value in pairs}


def header_of(files: Files, options: Options, wanted: Iterable[str]) -> list[str]:
    """Name the columns of the first file, which has the `wanted` ones unless its path gives them."""
    path, in_path = files.paths[0], list(folder_columns(files, 0))
    in_file = [name for name in wanted if not candidates(name, in_path)]
    return column_names(str(path), options, in_file, next(excerpts(path, replace(options, text=()))))


def read_alike(options: Options, *sources: Files) -> Options:
    """Let the decimal mark that one of a job's files shows settle 2.500 in the others.

    The files are searched only once such a number is met, and then only once.
    """

    @functools.cache
    def marks_in_job() -> dict[str | None, set[str]]:
        found: dict[str | None, set[str]] = {}
        for path in (path for files in sources for path in files.paths):
            with suppress(DataError):  # reading the file for its rows says what is wrong with it
                for excerpt in excerpts(path, options):
                    sep, marks = marks_shown(str(path), options, excerpt)
                    found.setdefault(sep, set()).update(marks)
        return found

    return replace(options, marks_in_job=marks_in_job)


def read_blocks(files: Files, options: Options, numeric: Collection[str] | None) -> Iterator[Block]:
    """Read every file by the rules for one. Among several, a file without rows is passed over with a note."""
    empty: list[Diagnostic] = []
    if files.passed_over:
        names = listed([own.relative_to(files.root or own.parent).as_posix() for own in files.passed_over])
        yield Block(pd.DataFrame(), [], [diagnostic("skipped_files", files=names)])
    for i, path in enumerate(files.paths):
        for excerpt in excerpts(path, options):
            try:
                frame, strays = read_rows(str(path), options, numeric, excerpt, folder_columns(files, i))
            except DataError as error:
                if len(files.paths) == 1 or "no rows of data" not in str(error):
                    raise
                empty.append(diagnostic("empty_file", file=files.name(i)))
                continue
            if files.root is not None:
                strays = [replace(own, reason=f"{files.name(i)}: {own.reason}") for own in strays]
            notes = [note.within(f"{files.name(i)}: ") if files.root else note for note in frame.attrs.pop("notes")]
            yield Block(frame.set_axis(frame.index + i * _LINES_A_FILE), strays, notes)
    if len(empty) == len(files.paths):
        raise DataError(f"{files.root}: No file has any rows.")
    if empty:
        yield Block(pd.DataFrame(), [], empty)
