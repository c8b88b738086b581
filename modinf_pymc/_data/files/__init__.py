"""Reading data files as people save them.

Text or a sheet becomes a grid of cells (`delimited`, `excel`), a grid becomes named columns (`header`, `layout`,
`totals`), and each column gets its type (`values`, `numerals`, `lookalikes`).
JSON and Parquet start at the named columns.
"""

from modinf_pymc._data.files.read import read_data

__all__ = ["read_data"]
