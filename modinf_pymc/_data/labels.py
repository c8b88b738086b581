"""Labels that a reader cannot tell apart are one label."""

import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd

_NO_BREAK_SPACE = re.compile("[\u00a0\u2007\u202f]")


def plain_label(label: Any) -> Any:
    """Write text without surrounding spaces, with ordinary spaces inside, and with its accents composed (NFC)."""
    if not isinstance(label, str):
        return label
    return unicodedata.normalize("NFC", _NO_BREAK_SPACE.sub(" ", label.strip()))


def plain_labels(column: pd.Series) -> pd.Series:
    """Apply `plain_label` to a column. Categories that become one keep the place of the first."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        distinct = column.cat.categories
    elif column.dtype.kind in "OU":
        distinct = column.dropna().unique()
    else:
        return column
    changed = {label: plain for label in distinct if (plain := plain_label(label)) != label}
    if not changed:
        return column
    plain_column = column.astype(object).map(lambda label: changed.get(label, label))
    if isinstance(column.dtype, pd.CategoricalDtype):
        return plain_column.astype(pd.CategoricalDtype(distinct.map(plain_label).unique(), column.cat.ordered))
    return plain_column.astype(column.dtype)


def level_codes(levels: pd.Index, labels: Any) -> np.ndarray:
    """Give each label's position among the levels, or -1. A spec or a saved fit may spell its levels unplainly."""
    codes = levels.get_indexer(labels)
    if (codes < 0).any():
        known = {_plain_key(level): code for code, level in enumerate(levels)}
        codes[codes < 0] = [known.get(_plain_key(label), -1) for label in labels[codes < 0]]
    return codes


def _plain_key(label: Any) -> Any:
    return tuple(map(plain_label, label)) if isinstance(label, tuple) else plain_label(label)
