"""Files that are whole or absent, and that show any later damage."""

import hashlib
import json
import os
import secrets
import shutil
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from modinf_pymc._version import __version__

PARTIAL = ".partial"  # the suffix of a file that is still being written
_LIBRARIES = ("pymc", "pytensor", "nutpie", "arviz", "numpy", "scipy", "pandas", "formulaic")
_SEAL_START, _SEAL_END = b',"sha256":"', b'"}\n'


def write_atomically(path: Path, content: bytes, *, replaces: Path | None = None) -> None:
    """Write a file, or leave it as it was: a temporary one takes its place once it is whole and on the disk.

    It keeps the permissions of the old file at `path`, or of the one that it later `replaces`.
    """
    temporary = path.with_name(f".modinf-{secrets.token_hex(8)}{PARTIAL}")
    try:
        with temporary.open("wb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(replaces or path, temporary)  # while it is empty, as the content may be private
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    finally:
        with suppress(OSError):
            temporary.unlink()


def digest(content: bytes | memoryview) -> str:
    """Give the SHA-256 digest as text."""
    return hashlib.sha256(content).hexdigest()


def sealed(document: dict[str, Any], before: bytes = b"") -> bytes:
    """Write an object as strict JSON, after `before`. Its last key, ``sha256``, is the digest of all earlier bytes."""
    content = before + json.dumps(document, allow_nan=False, separators=(",", ":")).encode()[:-1]
    return content + _SEAL_START + digest(content).encode() + _SEAL_END


def is_intact(content: bytes) -> bool:
    """Tell whether content is still as `sealed` gave it. Its line ending may have been converted."""
    end = content.rfind(_SEAL_START, -200)
    seal = _SEAL_START + digest(memoryview(content)[:end]).encode() + _SEAL_END
    return end > 0 and content[end:].replace(b"\r\n", b"\n") == seal


@cache
def _versions() -> dict[str, str]:
    found = {"modinf_pymc": __version__}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def versions() -> dict[str, str]:
    """Give the versions of the libraries that the numbers depend on, without importing them."""
    return dict(_versions())
