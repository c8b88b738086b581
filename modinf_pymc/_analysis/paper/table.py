"""Results side by side, as Markdown, LaTeX or HTML in which every label stays text."""

import html
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._analysis.intervals.intervals import interval_table
from modinf_pymc._analysis.intervals.tables import checked_options
from modinf_pymc._calls import public, whole
from modinf_pymc._results.base import Result
from modinf_pymc._results.estimate import Estimate
from modinf_pymc._results.fit import Fit
from modinf_pymc._selection.comparison import Comparison
from modinf_pymc.errors import SpecError

_NUMBERS = ["estimate", "stderr", "lower", "upper", "p_value"]
_LATEX = {letter: f"\\{letter}" for letter in "&%$#_{}"} | {letter: f"{{{letter}}}" for letter in "[]*"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "`": r"\textasciigrave{}"}


def _in_latex(text: str) -> str:
    return re.sub(r"(?<![\w}])-(?=\d)", "$-$", "".join(_LATEX.get(letter, letter) for letter in text))


def _in_markdown(text: str) -> str:
    return re.sub(r"([\\`*_|~$]|\](?=[(\[]))", r"\\\1", html.escape(text, quote=False))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PaperTable(Result):
    """The result of `table`.

    Attributes
    ----------
    frame : pandas.DataFrame
        The numbers, unrounded. For fits, its columns are by model and then as those of `intervals`.

    Examples
    --------
    >>> fit = mi.fit_ml(mi.Model("poisson"), [1, 2, 6])
    >>> print(mi.table({"rate": fit}).to_markdown().splitlines()[2])
    | mu | 3.00 [1.44, 5.41] |
    """

    _frame: pd.DataFrame
    _cells: pd.DataFrame  # as text
    _legend: str = ""

    @property
    def frame(self) -> pd.DataFrame:
        """The numbers."""
        return self._frame.copy()

    def summary(self) -> pd.DataFrame:
        """Give the cells as text."""
        return self._cells.copy()

    def _headline(self) -> list[str]:
        return [self._legend]

    def _rows(self) -> list[list[str]]:
        rows = [
            ["", *self._cells.columns],
            *([name, *own] for name, own in zip(self._cells.index, self._cells.to_numpy(), strict=True)),
        ]
        return [[" ".join(str(cell).split()) for cell in row] for row in rows]

    def _footer(self) -> list[str]:
        return list(filter(None, [self._legend, *self.notes]))

    def to_markdown(self) -> str:
        """Write it as a table with pipes."""
        head, *body = (f"| {' | '.join(map(_in_markdown, row))} |" for row in self._rows())
        rule = "|:--|" + "--:|" * self._cells.shape[1]
        return "\n".join([head, rule, *body, *(f"\n{_in_markdown(own)}" for own in self._footer())]) + "\n"

    def to_latex(self) -> str:
        """Write it as a ``tabular``, which needs no package."""
        head, *body = (" & ".join(map(_in_latex, row)) + r" \\" for row in self._rows())
        lines = [rf"\begin{{tabular}}{{l{'r' * self._cells.shape[1]}}}", r"\hline", head, r"\hline", *body, r"\hline"]
        footer = [rf"\par{{\footnotesize {_in_latex(own)}}}" for own in self._footer()]
        return "\n".join([*lines, r"\end{tabular}", *footer]) + "\n"

    def to_html(self) -> str:
        """Write it as a ``table``."""
        head, *body = ([html.escape(cell) for cell in row] for row in self._rows())
        rows = "".join(
            f"<tr><th>{name}</th>{''.join(f'<td>{own}</td>' for own in cells)}</tr>\n" for name, *cells in body
        )
        top = "".join(f"<th>{own}</th>" for own in head)
        footer = "".join(f"<p>{html.escape(own)}</p>" for own in self._footer())
        table = f"<table>\n<thead><tr>{top}</tr></thead>\n<tbody>\n{rows}</tbody></table>"
        return f'<div class="tex2jax_ignore">{table}{footer}</div>\n'

    def _repr_html_(self) -> str:
        return self.to_html()

    def __repr__(self) -> str:
        return "\n".join([self._cells.to_string(), *self._footer()])


def _number(value: float, digits: int, size: float | None = None) -> str:
    """Write a number with the decimals that give `size` this many digits."""
    if not np.isfinite(value):
        return "NaN" if np.isnan(value) else f"{value:g}"
    power = int(np.floor(np.log10(size or abs(value) or 1)))
    return f"{value:.{max(digits - 1 - power, 0)}f}" if -5 < power < 9 else f"{value:.{digits - 1}e}"


def _interval(estimate: float, lower: float, upper: float, digits: int) -> str:
    width = upper - lower
    size = min(width, abs(estimate) if lower > 0 else width) if 0 < width < np.inf else None
    ends = ", ".join(_number(own, digits, size) for own in (lower, upper))
    return _number(estimate, digits, size) + ("" if np.isnan([lower, upper]).all() else f" [{ends}]")


def _cell(column: str, value: Any, digits: int) -> str:
    if not isinstance(value, float):
        return str(value)
    if column == "p_value" and not np.isnan(value):
        return "<0.001" if value < 0.001 else f"{value:.3f}"
    if column.startswith(("df", "n_")):
        return f"{round(value, 1):g}"
    return f"{value:.2f}" if 1 <= abs(value) < 1e9 else _number(value, digits)


def _of_frame(frame: pd.DataFrame, digits: int) -> pd.DataFrame:
    shown = frame.drop(columns="notes", errors="ignore").dropna(axis=1, how="all")
    cells = {str(name): [_cell(str(name), value, digits) for value in own.tolist()] for name, own in shown.items()}
    return pd.DataFrame(
        cells, [", ".join(map(str, key)) if isinstance(key, tuple) else str(key) for key in shown.index]
    )


def _exponentiated(numbers: pd.DataFrame, fit: Fit) -> pd.DataFrame:
    """Exponentiate the coefficients. Spreads and shapes stay as they are."""
    layouts = [own._bound.layout for _, own in fit._weighted_fits]
    others = [name for own in layouts for name in own.derived]
    others += [
        name
        for own in layouts
        for key, item in own.free.items()
        if item.kind not in ("coefficient", "intercept")
        for name in item.entries or [key]
    ]
    found, rows = numbers.copy(), ~numbers.index.isin(others)
    found.loc[rows, ["estimate", "lower", "upper"]] = np.exp(found.loc[rows, ["estimate", "lower", "upper"]])
    found.loc[rows, "stderr"] = np.nan
    return found


def _facts(fit: Fit) -> dict[str, str]:
    facts = {"Observations": f"{fit._weighted_fits[0][1].n_obs:,}"}
    if isinstance(fit, Estimate) and fit._is_plain:
        facts |= {"Log-likelihood": f"{fit.loglik:.2f}", "AIC": f"{fit.aic:.2f}", "BIC": f"{fit.bic:.2f}"}
    return facts


def _of_fits(fits: Mapping[str, Fit], exponentiate: bool, prob: float, digits: int) -> PaperTable:
    numbers, cells, notes = {}, {}, []
    for name, fit in fits.items():
        if not isinstance(fit, Fit):
            raise SpecError(
                f"table takes fits, or one comparison or DataFrame, and {name!r} is a {type(fit).__name__}."
            )
        found = interval_table(fit, None, None, checked_options(prob, None, None, 1000, 0))
        notes += [note.within(f"{name}: ") for note in found.attrs.pop("notes")]
        latent = [own for _, each in fit._weighted_fits for own in each._bound.layout.latent_names]
        found = found[_NUMBERS].drop(index=latent, errors="ignore")
        numbers[name] = found = _exponentiated(found, fit) if exponentiate else found
        cells[name] = {key: _interval(own.estimate, own.lower, own.upper, digits) for key, own in found.iterrows()}
    frame = pd.concat(numbers, axis=1)
    spreads = {
        key
        for fit in fits.values()
        for _, own in fit._weighted_fits
        for key, item in own._bound.layout.free.items()
        if item.kind not in ("coefficient", "intercept")
    }
    frame = frame.loc[sorted(frame.index, key=lambda key: key in spreads)]
    facts = pd.DataFrame({name: _facts(fit) for name, fit in fits.items()})
    legend = (
        f"Estimates, or posterior means, with {100 * prob:g}% intervals."
        + " Coefficients are exponentiated." * exponentiate
    )
    shown = pd.concat([pd.DataFrame(cells).reindex(frame.index), facts]).fillna("")
    return PaperTable(_frame=frame, _cells=shown, _legend=legend, _diagnostics=tuple(notes))


@public
def table(results: Any, *, exponentiate: bool = False, prob: float = 0.95, digits: int = 3) -> PaperTable:
    """Lay results out for a paper.

    Parameters
    ----------
    results : fit, list or dict of fits, Comparison, or DataFrame
        Fits stand side by side, under their keys or numbers. A DataFrame is one from `anova`, `means` or `intervals`.
    exponentiate : bool
        Whether to give odds, rate or time ratios in the place of the fits' coefficients.
    prob : float
        The level of the fits' intervals.
    digits : int
        The digits to show of an interval's width.

    Returns
    -------
    PaperTable
        With ``to_markdown()``, ``to_latex()``, ``to_html()`` and ``frame``.

    Examples
    --------
    >>> fit = mi.fit_ml(mi.Model("poisson", "y ~ g"), {"g": list("aabb"), "y": [1, 3, 5, 7]})
    >>> round(float(mi.table({"m": fit}, exponentiate=True).frame.loc["g[T.b]", ("m", "estimate")]), 6)
    3.0
    """
    digits = whole(digits, "digits")
    if isinstance(results, Comparison | pd.DataFrame):
        if exponentiate:
            raise SpecError("exponentiate acts on the coefficients of fits.")
        if isinstance(results, Comparison):
            return PaperTable(
                _frame=results.table, _cells=_of_frame(results._shown(), digits), _diagnostics=results._diagnostics
            )
        return PaperTable(
            _frame=results.copy(), _cells=_of_frame(results, digits), _legend=" ".join(results.attrs.get("notes", ()))
        )
    if not isinstance(results, Mapping):
        results = {f"({i})": own for i, own in enumerate(results if isinstance(results, Sequence) else [results], 1)}
    if not results:
        raise SpecError("table needs at least one result.")
    return _of_fits({str(name): own for name, own in results.items()}, bool(exponentiate), prob, digits)
