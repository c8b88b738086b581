"""Choose a penalty by validation."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._calls import amount, chosen_seed, public
from modinf_pymc._diagnostics import Diagnostic, diagnostic
from modinf_pymc._inference.methods import Sampling
from modinf_pymc._inference.methods.estimate import estimate, estimates, maximising, ml_target
from modinf_pymc._inference.optimise.lasso import Lasso
from modinf_pymc._progress import Progress
from modinf_pymc._results.tuning import PenaltyTuning
from modinf_pymc._selection.data import assemble
from modinf_pymc._selection.pointwise import Pointwise, total
from modinf_pymc._selection.splits import Split, Splitting
from modinf_pymc._selection.validate import Validation, validate, validate_path
from modinf_pymc._spec.model_space import model_space
from modinf_pymc.errors import FitError, SpecError

LASSO_GRID, RIDGE_GRID = 100, 25

type Scored = tuple[dict[float, Validation], dict[float, np.ndarray], list[Diagnostic]]  # with the path, and notes


def _row(found: Validation) -> dict[str, float]:
    sizes = [fold["n_test"] for fold in found.folds]
    errors = {
        name: np.average([fold[name] for fold in found.folds], weights=sizes)
        for name in ("squared_error", "error_rate")
    }
    return dict(zip(("elpd_kfold", "elpd_kfold_se"), total(found.values, found.counts), strict=True)) | errors


def _ridge_grid(bound: BoundModel) -> list[float]:
    """Span the penalties from those that barely move a coefficient, to those that leave little of any."""
    design, free = bound.design, bound.layout.free.values()
    information = np.array([float(bound.n_obs)])
    if design is not None and (own := [item for item in free if item.kind == "coefficient"]):
        variances = np.array([design.rows.get("matrix", item.parameter)[:, item.column].var() for item in own])
        noise = design.guesses.known.get("sigma", design.guesses.values.get("sigma", 1.0))
        information = information * (variances[variances > 0] if variances.any() else 1) / np.mean(noise) ** 2
    return np.geomspace(100 * information.max(), 1e-5 * information.min(), RIDGE_GRID).tolist()


def _by_ridge(
    bound: BoundModel, splits: Sequence[Split], values: list[float], progress: bool | None, seed: int
) -> Scored:
    found, path, notes = {}, {}, []
    with Progress("Tuning", len(values), progress) as bar:
        for done, value in enumerate(values, 1):
            try:
                found[value] = validate(bound, splits, maximising(ml_target(value)), Sampling(), 0, seed)
                path[value] = estimates([bound], ml_target(value))[0]._params
            except FitError as error:
                notes.append(diagnostic("penalty_failed", penalty=value, reason=error))
            bar.update(done)
    return found, path, notes


def _by_lasso(
    whole: Lasso, splits: Sequence[Split], values: list[float], l1_ratio: float, progress: bool | None
) -> Scored:
    """Follow one path on each fold, and one on all rows."""
    falling = sorted(values, reverse=True)
    found = validate_path(whole.problem.bound, splits, lambda fold: list(Lasso(fold).path(falling, l1_ratio)), progress)
    path = [point.values for point in whole.path(falling, l1_ratio)]
    return dict(zip(falling, found, strict=True)), dict(zip(falling, path, strict=True)), []


def _checked(penalties: Any) -> list[float]:
    if not isinstance(penalties, Iterable) or not (values := [amount(own, "A penalty") for own in penalties]):
        raise SpecError(f"penalties must list the values to try, such as [0.1, 1, 10], not {penalties!r}.")
    return list(dict.fromkeys(values))


@public
def tune_penalty(
    model: Any,
    data: Any = None,
    *,
    penalties: Iterable[float] | None = None,
    l1_ratio: float = 0.0,
    folds: Any = 10,
    split: str = "shuffled",
    split_by: Any = None,
    progress: bool | None = None,
    missing: str = "error",
    seed: int | None = None,
) -> PenaltyTuning:
    """Pick the penalty of `fit_ml` with the highest held-out log density. All penalties get the same folds.

    Parameters
    ----------
    model : Model, pymc.Model or CustomModel
        The spec.
    data : sequence or table
        The observations. A ready ``pm.Model`` needs none, and takes any by the names of its ``pm.Data``.
    penalties : list of float, optional
        The values of γ to try. By default they span the range from next to no shrinkage to next to no coefficients.
    l1_ratio : float
        As for `fit_ml`.
    folds, split, split_by, progress, missing, seed
        As for `compare`.

    Returns
    -------
    Tuning
        With ``table``, ``best``, ``path`` and ``estimate``.

    Examples
    --------
    >>> data = {"x": range(8), "y": [0.1, 0.9, 2.2, 2.8, 4.1, 5.2, 5.8, 7.1]}
    >>> model = mi.Model("normal", "y ~ x", fixed={"sigma": 1})
    >>> mi.tune_penalty(model, data, penalties=[0, 100], folds=4, seed=1).estimate.status
    'ok'
    """
    given, ratio = None if penalties is None else _checked(penalties), ml_target(1.0, l1_ratio).l1_ratio
    seed, splitting = chosen_seed(seed), Splitting(folds, split=split, split_by=split_by)
    shared = assemble(model_space([model]), data, missing)
    splitter = shared.splitter(splitting, seed)
    if ratio:
        whole = Lasso(shared.first)
        values = given or list(dict.fromkeys(whole.grid(ratio, LASSO_GRID).tolist()))
        found, path, failures = _by_lasso(whole, splitter.kfold(), values, ratio, progress)
    else:
        values = given or _ridge_grid(shared.first)
        found, path, failures = _by_ridge(shared.first, splitter.kfold(), values, progress, seed)
    table = pd.DataFrame.from_dict({value: _row(own) for value, own in found.items()}, orient="index").reindex(values)
    remarks = {
        value: [note.within(f"With the penalty {value:g}, ") for note in own.notes] for value, own in found.items()
    }
    if not found or not (table["elpd_kfold"] > -np.inf).any():
        raise FitError(f"No penalty has a finite score. {[*failures, *itertools.chain(*remarks.values())][-1]}")
    best = float(table["elpd_kfold"].idxmax())
    scores: dict[Any, np.ndarray] = {value: own.values for value, own in found.items()}
    table[["difference", "difference_se"]] = Pointwise(scores, found[best].counts).differences().reindex(values)
    notes = [
        *shared.notes,
        *splitter.notes,
        *(itertools.chain(*remarks.values()) if given else remarks[best]),
        *failures,
    ]
    if len(values) > 1 and best > 0 and best in ((min(values), max(values)) if given else ()):
        notes.append(diagnostic("penalty_at_end", penalty=best))
    fit = estimate(shared.first, ml_target(best, ratio))
    return PenaltyTuning(
        best=best,
        estimate=fit,
        seed=seed,
        _table=table.rename_axis("penalty"),
        _path=pd.DataFrame(list(path.values()), list(path), fit._index()).reindex(values).rename_axis("penalty"),
        _diagnostics=(*notes, *fit._diagnostics),
    )
