"""Expanding a compressed file, up to a limit."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import PurePath
from typing import IO

from modinf_pymc.errors import DataError

MAX_EXPANDED = 500_000_000  # bytes
_STREAMS: dict[bytes, Callable] = {rb"\x1f\x8b": gzip.open, rb"BZh[1-9](1AY|\x17rE)": bz2.open, rb"\xfd7zXZ": lzma.open}
_ZSTANDARD, _ZIP = b"\x28\xb5\x2f\xfd", (b"PK\x03\x04", b"PK\x05\x06")
_WORKBOOK_PARTS = ("[Content_Types].xml", "xl/", "mimetype", "META-INF/manifest.xml")


def expand(raw: bytes, name: PurePath) -> tuple[bytes, PurePath]:
    """Give the content and the name of the file inside a compressed one. Any other file comes back as it is."""
    try:
        if _is_archive(raw, name):
            raw, name = _only_member(zipfile.ZipFile(io.BytesIO(raw)))
        elif opener := next((opener for start, opener in _STREAMS.items() if re.match(start, raw)), None):
            raw = _within_limit(opener(io.BytesIO(raw)))
            name = PurePath(re.sub(r"(?i)\.(gz|bz2|xz)$", "", name.name))
    except DataError:
        raise
    except (OSError, EOFError, ValueError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise DataError(f"The compressed file is damaged, cut short or protected ({error}).") from error
    nested = _is_archive(raw, name) or any(re.match(start, raw) for start in _STREAMS)
    if nested or raw.startswith(_ZSTANDARD) or raw[257:263] == b"ustar\0":
        raise DataError("It is a tar or Zstandard file, or is compressed twice. Unpack it first.")
    return raw, name


def _is_archive(raw: bytes, name: PurePath) -> bool:
    """Whether a file is a zip archive, other than a workbook."""
    if not raw.startswith(_ZIP):
        return False
    try:
        return not any(member.startswith(_WORKBOOK_PARTS) for member in zipfile.ZipFile(io.BytesIO(raw)).namelist())
    except (zipfile.BadZipFile, ValueError, RuntimeError):
        return name.suffix.lower() == ".zip"


def _only_member(archive: zipfile.ZipFile) -> tuple[bytes, PurePath]:
    # Folders do not count, and nor do the hidden files that macOS adds.
    members = [item for item in archive.infolist() if not re.search(r"(^|/)(\.[^/]*)?$", item.filename)]
    if len(members) != 1:
        raise DataError(f"The zip archive holds {len(members):,} files, not one. Unpack the one to read.")
    if members[0].compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # others expand without a limit
        raise DataError("The zip archive is compressed by an unusual method. Unpack it first.")
    return _within_limit(archive.open(members[0])), PurePath(members[0].filename)


def _within_limit(stream: IO[bytes]) -> bytes:
    with stream:
        content = stream.read(MAX_EXPANDED + 1)
    if len(content) > MAX_EXPANDED:
        raise DataError(f"It expands to more than the limit of {MAX_EXPANDED / 1e6:,g} MB. Unpack it first.")
    return content
