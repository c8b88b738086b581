"""A file's bytes to text."""

import math

import charset_normalizer

from modinf_pymc._data.files.options import setting
from modinf_pymc._diagnostics import Diagnostic, diagnostic
from modinf_pymc.errors import DataError

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_CONTROLS = [chr(code) for code in (*range(9), *range(14, 28))]


def read_text(raw: bytes, encoding: str | None, notes: list[Diagnostic]) -> str:
    """Decode a file, with "\\n" for every line ending and no byte-order mark."""
    text = _decode_as(raw, encoding) if encoding else _decode(raw, notes)
    text = text.lstrip("\ufeff").removesuffix("\x1a")
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if found := [position for control in _CONTROLS if (position := text.find(control)) >= 0]:
        line = text.count("\n", 0, min(found)) + 1
        raise DataError(
            f"It is binary or damaged: it is not CSV, TSV, Excel, Parquet or JSON (line {line} has a control "
            f"character). If it is text, set encoding, as in {setting('encoding', 'utf-16-le')}."
        )
    if not text or text.isspace():
        raise DataError("The file is empty.")
    return text


def _decode(raw: bytes, notes: list[Diagnostic]) -> str:
    # Only validity counts. Judged by the look of its letters, or by an encoding that it mentions, a short UTF-8 file
    # would be taken for something else.
    match = charset_normalizer.from_bytes(
        raw, steps=1, chunk_size=1, threshold=math.inf, cp_isolation=_ENCODINGS, preemptive_behaviour=False
    ).best()
    if match is None:
        raise _invalid(raw.decode(errors="replace").partition("\ufffd")[0].count("\n") + 1, "text")
    if match.encoding == "cp1252":
        notes.append(diagnostic("windows_encoding"))
    return str(match)


def _decode_as(raw: bytes, encoding: str) -> str:
    try:
        return raw.decode(encoding)
    except UnicodeError as error:
        raise _invalid(raw.count(b"\n", 0, getattr(error, "start", 0)) + 1, encoding) from None


def _invalid(line: int, encoding: str) -> DataError:
    return DataError(
        f"Line {line} is not valid {encoding}; the file may be binary. "
        f"Save it as UTF-8, or name its encoding, as in {setting('encoding', 'cp1250')}."
    )
