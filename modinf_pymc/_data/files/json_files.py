"""JSON and JSON Lines to named columns."""

import json
from collections import Counter
from typing import Any

import numpy as np

from modinf_pymc._data.files.cells import Cells, Table
from modinf_pymc._data.files.naming import lone_name
from modinf_pymc._data.files.options import Options
from modinf_pymc._diagnostics import Diagnostic, diagnostic
from modinf_pymc.errors import DataError

_SHAPES = 'Use a list of records ([{"x": 1}, {"x": 2}]), an object of columns ({"x": [1, 2]}) or a list of values.'


class _Number(str):
    """A JSON number as it was typed, so that no digit is lost before its column has a type."""


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = {key.strip(): value for key, value in pairs}
    if len(result) < len(pairs):
        key = Counter(key.strip() for key, _ in pairs).most_common(1)[0][0]
        raise DataError(f"The key {key!r} is used more than once in one object. Rename one.")
    return result


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_float=_Number, parse_int=_Number, parse_constant=_Number)


def read_json(text: str, options: Options, notes: list[Diagnostic], *, by_line: bool) -> Table:
    """Read one JSON document, or one a line. The second is recognised even without `by_line`."""
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if by_line or (len(lines) > 1 and _is_complete(lines[0][1])):
        columns = _from_items([_parse(line, number) for number, line in lines], options)
        return _table(columns, np.array([number for number, _ in lines]), "line")
    columns = _from_document(_parse(text, 1), options, notes)
    sizes = {name: len(values) for name, values in columns.items()}
    if len(set(sizes.values())) > 1:
        raise DataError(f"The columns have different lengths: {sizes}.")
    return _table(columns, np.arange(1, max(sizes.values(), default=0) + 1), "record")


def _parse(text: str, line: int) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        place = f"line {line + error.lineno - 1}, character {error.colno}"
        raise DataError(f"It is not valid JSON at {place}: {error.msg}.") from None
    except RecursionError:
        raise DataError(f"The JSON is nested too deeply. {_SHAPES}") from None


def _is_complete(line: str) -> bool:
    try:
        _parse(line, 1)
    except DataError:
        return False
    return True


def _from_document(document: Any, options: Options, notes: list[Diagnostic]) -> dict[str, list]:
    if isinstance(document, list):
        return _from_items(document, options)
    if not isinstance(document, dict):
        raise DataError(f"The JSON is a single value, not a table. {_SHAPES}")
    values = list(document.values())
    lists = [key for key, value in document.items() if isinstance(value, list)]
    if len(lists) == 1 and (records := document[lists[0]]) and _all(records, dict):
        notes.append(diagnostic("nested_records", key=lists[0]))
        return _from_items(records, options)
    if _all(values, list):
        return document
    if _all(values, dict):
        return _from_pandas(document, options)
    if not lists:
        return _from_items([document], options)
    raise DataError(f"The JSON object mixes lists with other values. {_SHAPES}")


def _from_pandas(document: dict[str, dict], options: Options) -> dict[str, list]:
    """Read values by column and then by row label; or, as with orient="index", the reverse."""
    labels = list(dict.fromkeys(label for value in document.values() for label in value))
    if all(map(str.isdigit, document)) and not all(map(str.isdigit, labels)) and _is_by_row(document, labels, options):
        return _from_items(list(document.values()), options)
    return {name: [value.get(label) for label in labels] for name, value in document.items()}


def _is_by_row(document: dict[str, dict], labels: list[str], options: Options) -> bool:
    """Whether outer keys that are whole numbers label rows. They may also be years that name columns."""
    if options.wanted:
        return not all(name in document for name in options.wanted)
    if list(document) == [str(row) for row in range(len(document))]:
        return True
    raise DataError(
        f"The outer keys, such as {next(iter(document))!r}, are ambiguous. If they name columns, set "
        f"columns={list(document)[:5]}. If they label rows, set columns={labels[:5]}."
    )


def _from_items(items: list, options: Options) -> dict[str, list]:
    if _all(items, dict):
        names = dict.fromkeys(name for item in items for name in item)
        return {name: [item.get(name) for item in items] for name in names}
    odd = next((number for number, item in enumerate(items, 1) if not isinstance(item, type(items[0]))), 1)
    if any(isinstance(item, dict | list) for item in items):
        raise DataError(f"The JSON is not a table, from item {odd} on. {_SHAPES}")
    return {lone_name(options.wanted): items}


def _all(items: list, kind: type) -> bool:
    return all(isinstance(item, kind) for item in items)


def _table(columns: dict[str, list], lines: np.ndarray, unit: str) -> Table:
    names = list(columns)

    def load(position: int, as_text: bool) -> Cells:
        name = names[position]
        text: list[str | None] = []
        for line, value in zip(lines, columns[name], strict=True):
            if isinstance(value, dict | list):
                raise DataError(f"Column {name!r} has a list or object in {unit} {line}, not a single value. {_SHAPES}")
            if isinstance(value, bool):
                value = "true" if value else "false"
            text.append(None if type(value) is _Number and value == "NaN" else value)
        try:
            return Cells.of(text, [type(value) is _Number for value in columns[name]])
        except UnicodeError:
            raise DataError(f"Column {name!r} has a \\u escape that is not a whole character.") from None

    return Table(names, load, lines, unit)
