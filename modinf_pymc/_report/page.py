"""The parts of a page. Each takes plain text and escapes it, and gives HTML."""

import base64
import io
import os
from collections.abc import Callable, Iterable
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import style
from matplotlib.figure import Figure

from modinf_pymc._plot.canvas import Canvas
from modinf_pymc._version import __version__
from modinf_pymc.errors import ModinfError, SpecError

MAX_TEXT = 600  # characters in a cell

_STYLE = """
body{font:15px/1.5 system-ui,sans-serif;color:#1c1c1c;background:#fff;max-width:76em;margin:2em auto;padding:0 1em}
h1{font-size:1.6em}h2{font-size:1.25em;margin-top:1.8em;border-bottom:1px solid #ccc}h3{font-size:1.05em}
h1,h2,h3,p,li,summary{overflow-wrap:anywhere}img{max-width:100%;height:auto;display:block;margin:1em 0}
.lead{font-size:1.15em;font-weight:600}.aside{color:#555;font-size:.9em}
.note{border-left:3px solid #d97706;background:#fff8ec;padding:.3em .7em;margin:.4em 0}
.scroll{overflow-x:auto;margin:.8em 0}table{border-collapse:collapse;font-size:.9em}
th,td{padding:.25em .6em;border-bottom:1px solid #e2e2e2;text-align:left;vertical-align:top;white-space:nowrap}
th{border-bottom-color:#888}.n{text-align:right;font-variant-numeric:tabular-nums}
.long{white-space:normal;min-width:20em;overflow-wrap:anywhere}
pre{background:#f5f5f5;padding:.6em;overflow-x:auto}summary{cursor:pointer;font-weight:600;margin:.5em 0}
"""
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
# Text stays text, so that the browser's fonts supply the letters that matplotlib's lack.
_SVG = {"svg.fonttype": "none", "svg.hashsalt": "modinf"}


def element(tag: str, text: Any, kind: str = "") -> str:
    """Put text in an element, with the class `kind`."""
    attribute = f' class="{kind}"' if kind else ""
    return f"<{tag}{attribute}>{escape(str(text))}</{tag}>"


def aside(text: str) -> str:
    """Explain a table or a picture."""
    return element("p", text, "aside") if text else ""


def notes(texts: Iterable[str]) -> str:
    """Set warnings off."""
    return "".join(element("p", text, "note") for text in texts)


def bullets(texts: Iterable[str]) -> str:
    """Make a list."""
    return f"<ul>{''.join(element('li', text) for text in texts)}</ul>"


def folded(title: str, body: str, *, shown: bool = False) -> str:
    """Put HTML under a title that opens it."""
    return f"<details{' open' if shown else ''}>{element('summary', title)}{body}</details>"


def _cell(value: Any, numeric: bool) -> str:
    if pd.isna(value):
        return element("td", "–", "n" if numeric else "")
    if not numeric:
        text = str(value)
        text = f"{text[:MAX_TEXT]}…" if len(text) > MAX_TEXT else text
        return element("td", text, "long" if len(text) > 40 else "")
    if isinstance(value, int | np.integer):
        return element("td", f"{value:,}", "n")
    # Large numbers keep their decimals: scores, and values with a large offset, differ only there.
    return element("td", f"{value:.3f}" if 1e3 <= abs(value) < 1e12 else f"{value + 0.0:.6g}", "n")


def table(frame: pd.DataFrame, most: int = 100, rest: str = "") -> str:
    """Show up to `most` rows, without the index. `rest` says where the others are."""
    if frame.empty:
        return ""
    numeric = [dtype.kind in "iuf" for dtype in frame.dtypes]
    head = "".join(element("th", name, "n" if own else "") for name, own in zip(frame.columns, numeric, strict=True))
    rows = "".join(f"<tr>{''.join(map(_cell, row, numeric))}</tr>" for row in frame[:most].astype(object).to_numpy())
    cut = f"These are the first {most:,} of {len(frame):,} rows. {rest}" if len(frame) > most else ""
    return f'<div class="scroll"><table><tr>{head}</tr>{rows}</table></div>{aside(cut)}'


def picture(description: str, draw: Callable[..., None], *arguments: Any) -> str:
    """Draw a picture into the page, whatever the caller's matplotlib style, or say why there is none."""
    canvas, buffer = Canvas(make=Figure), io.BytesIO()
    with style.context(["default", _SVG]):
        try:
            draw(canvas, *arguments)
            assert canvas.figure is not None
            canvas.figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
        except (ModinfError, ValueError, ArithmeticError) as error:  # numbers too large to draw must not cost a report
            return aside(f"{description}: not drawn. {error}")
    data = base64.b64encode(buffer.getvalue()).decode()
    return f'<img alt="{escape(description)}" src="data:image/svg+xml;base64,{data}">'


def page(title: str, parts: Iterable[str]) -> str:
    """Make the whole document. It loads nothing, and runs no script."""
    text = "\n".join(
        [
            '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            f"{element('title', title)}<style>{_STYLE}</style></head><body>{element('h1', title)}",
            *filter(None, parts),
            f"{aside(f'Written by modinf_pymc {__version__}.')}</body></html>\n",
        ]
    )
    return text.encode("utf-8", "replace").decode()  # file names may hold lone surrogates


def write_page(path: str | os.PathLike[str], text: str) -> None:
    """Write a page to a file."""
    try:
        Path(path).expanduser().write_text(text, encoding="utf-8")
    except OSError as error:
        raise SpecError(f"The report cannot be written to {os.fspath(path)}: {error.strerror}.") from None
