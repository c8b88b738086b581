"""Bring each group's rows together. Data that is too large for memory goes through an Arrow dataset on disk.

The blocks are read once, to count each group's rows and to settle each column's type. The groups are then cut, in the
order of their keys, into shards that fit in memory, and Arrow writes each row to its shard.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import feather

from modinf_pymc._batch.files.sources import Block, Files, read_blocks
from modinf_pymc._data.files.options import Options
from modinf_pymc._data.table import Lookalikes
from modinf_pymc._diagnostics import Diagnostic, diagnostic, listed
from modinf_pymc.errors import DataError

SHARD_CELLS = 3_000_000
MAX_SHARDS = 500  # each is an open file while Arrow writes
MAX_NOTES = 20


@dataclass(frozen=True, eq=False)
class Shards:
    """The data as frames that each hold whole groups, in the order of their keys. Rows are indexed by their places."""

    count: int
    load: Callable[[int], pd.DataFrame]
    strays: dict[int, dict[str, str]]  # by place and column, why a cell is unusable
    notes: list[Diagnostic]
    lookalikes: Lookalikes


def _kind(column: pd.Series) -> str:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "categories"
    if pd.api.types.is_bool_dtype(column):
        return "yes or no"
    if pd.api.types.is_numeric_dtype(column):
        return "numbers"
    return "text" if pd.api.types.infer_dtype(column) == "string" else "dates"


@dataclass
class _Survey:
    """The blocks so far: in memory while they are few, and then on disk."""

    by: list[str]
    scratch: Callable[[], Path] | None  # without one, all stays in memory
    held: list[pd.DataFrame | Path] = field(default_factory=list)
    cells: int = 0
    kinds: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))  # filled cells by column
    samples: dict[str, list[pd.Series]] = field(default_factory=lambda: defaultdict(list))  # a cell of each block
    strays: dict[int, dict[str, str]] = field(default_factory=lambda: defaultdict(dict))
    notes: list[Diagnostic] = field(default_factory=list)
    lookalikes: dict[str, Any] = field(default_factory=dict)

    def add(self, block: Block) -> None:
        frame = block.frame
        self.notes += [note for note in block.notes if note not in self.notes[-MAX_NOTES:]]
        self.lookalikes |= frame.attrs.pop("lookalikes", {})
        if not len(frame):
            return
        for stray in block.strays:
            self.strays[int(frame.index[stray.row])].setdefault(stray.column, stray.reason)
        for name, column in frame.items():
            if len(filled := column.dropna()):
                self.kinds[name][_kind(filled)] += len(filled)
                self.samples[name].append(filled.iloc[[0]])
        self.cells += frame.size
        if self.scratch and self.held and self.cells > SHARD_CELLS:
            feather.write_feather(frame, path := self.scratch() / f"block-{len(self.held)}", compression="lz4")
            self.held.append(path)
        else:
            self.held.append(frame)

    def frames(self, columns: Sequence[str] | None = None) -> Iterator[pd.DataFrame]:
        for own in self.held:
            if isinstance(own, Path):
                yield feather.read_feather(own, columns=columns)
            else:
                yield own if columns is None else own[list(columns)]

    def labels_read_otherwise(self, numeric: Collection[str]) -> list[str]:
        """Name the columns of labels that some blocks took for numbers, because theirs were all digits."""
        found = []
        for name, kinds in self.kinds.items():
            if name not in numeric and "text" in kinds and len(kinds) > 1:
                texts = (own[name].dropna() for own in self.frames([name]) if _kind(own[name].dropna()) == "text")
                has_words = any(not text.str.isdecimal().all() for text in texts)
                if not has_words or "numbers" not in kinds or 2 * kinds["text"] > kinds.total():
                    found.append(name)
        return found


def _common_type(name: str, survey: _Survey) -> pd.Series:
    """Give an empty column of the type that holds every block's cells."""
    kinds, samples = set(survey.kinds[name]), survey.samples[name]
    if len(kinds) > 1 and "text" in kinds:  # the text is a few stray words
        kinds.remove("text")
        samples = [own for own in samples if _kind(own) != "text"]
    if len(kinds) > 1:
        raise DataError(f"Column {name!r} holds {listed(sorted(kinds))} in different files. Give it one type in all.")
    if kinds == {"categories"} and any(not own.cat.categories.equals(samples[0].cat.categories) for own in samples):
        if any(own.cat.ordered for own in samples):
            raise DataError(f"Column {name!r} has different ordered categories in different files. Make them agree.")
        return pd.Series(pd.api.types.union_categoricals(samples, sort_categories=True))[:1]
    common = pd.concat(samples or [pd.Series([np.nan])])
    if common.dtype == object and len({str(own.dtype) for own in samples}) > 1:
        raise DataError(f"Column {name!r} has different types or time zones in different files. Give it one in all.")
    return common[:1]


def _conformed(frame: pd.DataFrame, types: dict[str, pd.Series], survey: _Survey, files: Files) -> pd.DataFrame:
    """Give a block's columns their common types. Text in a column that other files show to be numbers is stray."""
    columns = {}
    for name, example in types.items():
        column, filled = frame[name], frame[name].dropna()
        if len(filled) and _kind(filled) == "text" != _kind(example):
            for place, label, value in zip(filled.index, files.labels(filled.index), filled, strict=True):
                reason = f"Column {name!r} has {value!r:.60} in row {label}, but other rows hold {_kind(example)}."
                survey.strays[int(place)].setdefault(name, f"{reason} Correct it, or leave it empty if it is missing.")
            filled = filled[:0]
        if not len(filled):
            column = pd.Series(None, frame.index, object)
        if example.dtype == "category":
            column = pd.Series(pd.Categorical(column.astype(object), dtype=example.dtype), frame.index)
        columns[name] = column.astype(example.dtype)
    return pd.DataFrame(columns)


def _types(survey: _Survey) -> dict[str, pd.Series]:
    """Give an example of each column. Whole numbers and booleans take a type that allows gaps, where there are any."""
    names, types = list(next(survey.frames())), {}
    for name in names:
        example = types[name] = _common_type(name, survey)
        if example.dtype.kind in "biu" and survey.kinds[name][_kind(example)] < survey.cells // len(names):
            types[name] = example.convert_dtypes()
        elif name in survey.by:
            types[name] = pd.Series([""])
    return types


def _joined_keys(frame: pd.DataFrame) -> pa.Array:
    """Write each row's key as one text that sorts as the key does."""
    columns = [pa.array(column, pa.large_string(), from_pandas=True) for _, column in frame.items()]
    return pc.binary_join_element_wise(*columns, pa.scalar("\0", pa.large_string()), null_handling="replace")


def _shard_of_each_key(survey: _Survey, n_columns: int) -> tuple[pa.Array, np.ndarray]:
    """Give the keys in order, and cut them into runs of about equal numbers of rows."""
    totals = pa.table({"key": pa.array([], pa.large_string()), "n": pa.array([], pa.int64())})
    for frame in survey.frames(survey.by):
        counts = pa.Table.from_struct_array(pc.value_counts(_joined_keys(frame))).rename_columns(["key", "n"])
        totals = pa.concat_tables([totals, counts]).group_by("key").aggregate([("n", "sum")])
        totals = totals.select(["key", "n_sum"]).rename_columns(["key", "n"])
    totals = totals.sort_by("key")
    sizes = totals["n"].to_numpy()
    rows = max(SHARD_CELLS // n_columns, int(sizes.sum()) // MAX_SHARDS + 1)
    return totals["key"].combine_chunks(), np.unique((np.cumsum(sizes) - sizes) // rows, return_inverse=True)[1]


def _on_disk(
    survey: _Survey, frames: Iterator[pd.DataFrame], types: dict[str, pd.Series], folder: Path
) -> tuple[int, Callable]:
    from pyarrow import dataset

    keys, shards = _shard_of_each_key(survey, len(types))
    example = pd.DataFrame({k: own.array for k, own in types.items()})
    names = {name: f"c{i}" for i, name in enumerate(types)}
    schema = pa.Schema.from_pandas(example.rename(columns=names).assign(place=0, shard=0), preserve_index=False)
    by_shard = dataset.partitioning(pa.schema([schema.field("shard")]))
    for i, frame in enumerate(frames):  # a block at a time, so that reading never runs ahead of the disk
        shard = shards[pc.index_in(_joined_keys(frame[survey.by]), keys).to_numpy()]
        rows = frame.rename(columns=names).assign(place=frame.index, shard=shard)
        dataset.write_dataset(
            pa.Table.from_pandas(rows, schema, preserve_index=False),
            folder,
            format="ipc",
            file_options=dataset.IpcFileFormat().make_write_options(compression="lz4"),
            partitioning=by_shard,
            basename_template=f"{i}-{{i}}",
            existing_data_behavior="overwrite_or_ignore",
            min_rows_per_group=2**16,
        )
        if isinstance(block := survey.held[i], Path):
            block.unlink()

    def load(shard: int) -> pd.DataFrame:
        rows = dataset.dataset(folder / str(shard), format="ipc").to_table().sort_by("place")
        frame = rows.select(list(names.values())).replace_schema_metadata(schema.metadata).to_pandas()
        frame = frame.set_axis(list(names), axis=1).set_axis(pd.Index(rows["place"].to_numpy()))
        return frame.astype({name: own.dtype for name, own in types.items()})

    return int(shards[-1]) + 1, load


def gather(
    files: Files, options: Options, numeric: Collection[str], by: list[str], scratch: Callable[[], Path] | None
) -> Shards:
    """Read the files, and bring each group's rows together, in the order of the files and their lines."""
    survey = _Survey(by, scratch)
    for block in read_blocks(files, options, numeric):
        survey.add(block)
    if labels := [name for name in survey.labels_read_otherwise(numeric) if name not in options.text]:
        found = gather(files, replace(options, text=(*options.text, *labels)), numeric, by, scratch)
        return replace(found, notes=[*found.notes, diagnostic("text_in_all_files", columns=labels)])
    notes = survey.notes[:MAX_NOTES]
    if len(survey.notes) > MAX_NOTES:
        notes.append(diagnostic("more_file_notes", count=len(survey.notes) - MAX_NOTES))
    if len(survey.held) == 1:
        whole = next(survey.frames())
    else:
        types = _types(survey)
        frames = (_conformed(frame, types, survey, files) for frame in survey.frames())
        if scratch and by and survey.cells > SHARD_CELLS:
            return Shards(
                *_on_disk(survey, frames, types, scratch() / "shards"), survey.strays, notes, survey.lookalikes
            )
        whole = pd.concat(frames)
    return Shards(1, lambda _: whole, survey.strays, notes, survey.lookalikes)
