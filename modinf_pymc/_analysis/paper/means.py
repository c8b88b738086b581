"""Estimated marginal means, and their contrasts."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._analysis.intervals.tables import NUMBERS, ask, checked_options, for_the_user
from modinf_pymc._analysis.paper.grid import GridMeans, grid_values
from modinf_pymc._analysis.paper.multiplicity import ADJUSTMENTS, critical, tail
from modinf_pymc._analysis.quantities.quantity import Quantity
from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._calls import choice, quiet, warn
from modinf_pymc._diagnostics import diagnostic
from modinf_pymc._numerics.scale import Scale
from modinf_pymc._results.estimate import Estimate
from modinf_pymc._results.fit import Fit, weighted_fits
from modinf_pymc.errors import SpecError, suggest

MAX_ROWS = 5000


def _columns(given: Any, option: str) -> list[str]:
    names = [given] if isinstance(given, str) else given
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise SpecError(f"{option} must be the name of a column, or a list of names, not {given!r}.")
    return list(dict.fromkeys(names))


def _own_weights(name: str, weights: Any, levels: list[str]) -> np.ndarray:
    if isinstance(weights, Mapping):
        if unknown := [str(key) for key in weights if str(key) not in levels]:
            raise SpecError(
                f"The contrast {name!r} names {unknown[0]!r}, which is no level. {suggest(unknown[0], levels)}"
            )
        weights = [{str(key): own for key, own in weights.items()}.get(level, 0) for level in levels]
    found = np.asarray(weights)
    if found.dtype.kind not in "iuf" or found.shape != (len(levels),) or not np.isfinite(found).all():
        raise SpecError(f"The contrast {name!r} needs a weight for each of {levels}, or a dict of weights by level.")
    return found.astype(float)


def _contrasts(contrast: Any, levels: list[str]) -> dict[str, np.ndarray]:
    """Give the weights of each contrast, by its name."""
    if isinstance(contrast, Mapping) and contrast:
        named = (
            contrast
            if all(np.ndim(own) or isinstance(own, Mapping) for own in contrast.values())
            else {"contrast": contrast}
        )
        return {str(name): _own_weights(name, own, levels) for name, own in named.items()}
    size, is_pairwise = len(levels), choice(contrast, "contrast", ("pairwise", "reference")) == "pairwise"
    if not 1 < size <= 100:
        raise SpecError(f"Contrasts need from 2 to 100 means, and there are {size:,}.")
    pairs, units = (
        itertools.combinations(range(size), 2) if is_pairwise else ((i, 0) for i in range(1, size)),
        np.eye(size),
    )
    return {f"{levels[i]} - {levels[j]}": units[i] - units[j] for i, j in pairs}


def _adjustment(adjust: str, contrast: Any) -> str:
    suited = {"pairwise": "tukey", "reference": "dunnett", "None": "none"}.get(str(contrast), "sidak")
    if choice(adjust, "adjust", ADJUSTMENTS) in ("tukey", "dunnett") and adjust != suited:
        raise SpecError("adjust='tukey' is for contrast='pairwise', and 'dunnett' for 'reference'. Use 'sidak'.")
    return suited if adjust == "auto" else adjust


def _adjusted(table: pd.DataFrame, size: int, adjust: str, prob: float, ends: Scale) -> pd.DataFrame:
    """Widen the intervals, on the scale on which they were made, and raise the p-values."""
    centre, stderr, df = (table[name].to_numpy(float) for name in ("estimate", "stderr", "df"))
    df = np.nan_to_num(df, nan=np.inf, posinf=np.inf)
    reach = np.array([critical(prob, float(f"{own:.6g}"), size, adjust) for own in df]) * stderr * ends.slope(centre)
    p_values = [tail(t, own, size, adjust) for t, own in zip(np.abs(centre / stderr), df, strict=True)]
    lower, upper = (ends.inverse(ends.forward(centre) + way * reach) for way in (-1, 1))
    return table.assign(lower=lower, upper=upper, p_value=p_values, method=table["method"] + f", {adjust}")


def means_table(
    result: Fit, variables: Any, by: Any, at: Any, contrast: Any, adjust: str, scale: str, options: Any
) -> pd.DataFrame:
    """Do the work of `means`, and raise no warning."""
    bounds, adjust = [fit._bound for _, fit in weighted_fits(result, "means")], _adjustment(adjust, contrast)
    variables, by = _columns(variables, "variables"), _columns(() if by is None else by, "by")
    if not variables or set(variables) & set(by):
        raise SpecError("variables needs at least one column, and none that is also in by.")
    grid = grid_values(bounds, [*by, *variables], at)
    if (size := math.prod(len(grid[name]) for name in [*by, *variables])) > MAX_ROWS:
        raise SpecError(f"That makes {size:,} means; the limit is {MAX_ROWS:,}.")
    cells, families = (list(itertools.product(*(grid[name] for name in own))) for own in (variables, by))
    names, within = cells, np.eye(len(cells))
    if contrast is not None:
        found = _contrasts(contrast, [" ".join(map(str, cell)) for cell in cells])
        names, within = [(name,) for name in found], np.array(list(found.values()))
    weights = np.kron(np.eye(len(families)), within)
    each = {bound: GridMeans(bound, grid, size, choice(scale, "scale", ("response", "link"))) for bound in bounds}
    outcomes = each[bounds[0]].outcomes
    labels = [(*name, *key, *([] if own is None else [own])) for own in outcomes for key in families for name in names]
    ends = Scale(*np.outer(each[bounds[0]].ends if contrast is None else (-np.inf, np.inf), np.ones(len(labels))))

    def question(bound: BoundModel) -> list[Quantity]:
        def evaluate(values: np.ndarray, entries: np.ndarray) -> np.ndarray:
            return (each[bound](values) @ weights.T).reshape(len(values), -1)[:, entries]

        return [Quantity(labels=labels, evaluate=evaluate, scale=lambda *_: ends, reads_response=True)]

    levels = [*(variables if contrast is None else ["contrast"]), *by, *(["outcome"] if outcomes != [None] else [])]
    table = ask(result, question, replace(options, may_profile=False), levels)
    if isinstance(result, Estimate) and adjust != "none" and len(names) > 1:
        table = _adjusted(table, len(names), adjust, options.prob, ends)
    if contrast is None:
        table["p_value"] = np.nan
    if (empty := np.tile(np.any([own.undetermined(weights) for own in each.values()], axis=0), len(outcomes))).any():
        note = diagnostic("empty_cell")
        table.loc[empty, list(NUMBERS)], table.loc[empty, ["notes", "codes"]] = np.nan, [str(note), note.code]
        table.attrs["notes"].append(note)
    return table


def means(
    result: Fit,
    variables: str | Sequence[str],
    *,
    by: str | Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
    contrast: str | Mapping[str, Any] | None = None,
    adjust: str = "auto",
    scale: str = "response",
    prob: float = 0.95,
    seed: int | None = None,
) -> pd.DataFrame:
    """Give the mean at each level, with other categories weighted equally, and other numbers at their means.

    Parameters
    ----------
    result : Estimate, Posterior, ExactPosterior or Average
        The fit.
    variables, by : str or list of str
        The columns whose levels get a mean. Contrasts are taken within each level of `by`.
    at : dict, optional
        The value, or the values, to use for any column.
    contrast : {"pairwise", "reference"} or dict, optional
        All pairs, each level against the first, or by name a list or a dict of weights.
    adjust : {"auto", "tukey", "dunnett", "sidak", "bonferroni", "none"}
        How an estimate's intervals and p-values allow for a family of contrasts. By default, the first three for the
        three kinds of contrast.
    scale : {"response", "link"}
        Predictors are averaged on the link's scale. ``response`` then undoes the link and any transform, and its
        contrasts are differences. Those of ``link`` are log ratios under a log link.
    prob, seed
        As for `intervals`.

    Returns
    -------
    pandas.DataFrame
        The columns of `intervals`. A mean that rests on an empty cell is NaN.

    Examples
    --------
    >>> fit = mi.fit_ml(mi.Model("normal", "y ~ g"), {"g": list("aaabbb"), "y": [1, 2, 3, 5, 6, 7]})
    >>> mi.means(fit, "g", contrast="pairwise")["estimate"].round(6).to_dict()
    {'a - b': -4.0}
    """
    with quiet():
        table = means_table(
            result, variables, by, at, contrast, adjust, scale, checked_options(prob, None, None, 1000, seed)
        )
    warn(table.attrs["notes"])
    return for_the_user(table)
