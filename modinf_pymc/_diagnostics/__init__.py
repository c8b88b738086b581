"""Findings about a result, as data. Notes, statuses, warnings and a job's attention list are views of them."""

from modinf_pymc._diagnostics.codes import CODES
from modinf_pymc._diagnostics.diagnostic import (
    Diagnostic,
    Diagnostics,
    as_codes,
    as_text,
    diagnostic,
    gravest,
    messages,
)
from modinf_pymc._diagnostics.words import listed, plural

__all__ = [
    "CODES",
    "Diagnostic",
    "Diagnostics",
    "as_codes",
    "as_text",
    "diagnostic",
    "gravest",
    "listed",
    "messages",
    "plural",
]
