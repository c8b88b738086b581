"""Bytes to text."""

import codecs
import re

from modinf_pymc._data.files.options import setting
from modinf_pymc.errors import DataError

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_CONTROLS = [chr(code) for code in (*range(9), *range(14, 28))]
_NOT_TEXT = "It is binary or damaged: it is not CSV, TSV, Excel, Parquet or JSON"


def decode(raw: bytes, encoding: str | None, notes: list[str]) -> str:
    """Decode a file, with "\\n" for every line ending and no byte-order mark."""
    codec = encoding or _detect(raw)
    try:
        text = raw.decode(codec)
    except UnicodeError as error:
        text = _windows(raw) if encoding is None and codec == "utf-8" else ""
        if not text:
            before = raw[: getattr(error, "start", 0)].decode(codec, "replace")
            line = before.count("\n") + 1
            problem = _NOT_TEXT if "\0" in before else f"Line {line} is not valid {codec}"
            raise DataError(
                f"{problem}. Save it as UTF-8, or name its encoding, as in {setting('encoding', 'cp1250')}."
            ) from None
        notes.append("The file is not UTF-8, so it was read as Windows-1252. Set encoding if letters look wrong.")
    text = text.lstrip("\ufeff").removesuffix("\x1a")
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    found = [position for control in _CONTROLS if (position := text.find(control)) >= 0]
    if found:
        line = text.count("\n", 0, min(found)) + 1
        raise DataError(f"{_NOT_TEXT} (line {line} has a control character). If it is text, set encoding.")
    if not text or text.isspace():
        raise DataError("The file is empty.")
    return text


def _detect(raw: bytes) -> str:
    for mark, codec in _MARKS.items():
        if raw.startswith(mark):
            return codec
    # Without a mark, UTF-16 shows as a zero in one half of most byte pairs.
    head = raw[:4096]
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 and min(even, odd) < len(head) / 20:
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8"


def _windows(raw: bytes) -> str:
    """Read as Windows-1252, or return "" if that fails or would garble a file that is mostly UTF-8."""
    rest = raw.decode("utf-8", "surrogateescape")
    if len(re.findall("[^\0-\x7f\udc80-\udcff]", rest)) >= len(re.findall("[\udc80-\udcff]", rest)):
        return ""
    try:
        return raw.decode("cp1252")
    except UnicodeDecodeError:
        return ""
