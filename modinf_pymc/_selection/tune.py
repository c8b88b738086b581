"""Choose an L2 penalty by validation."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._calls import amount, chosen_seed, public
from modinf_pymc._diagnostics import diagnostic
from modinf_pymc._inference.methods import Sampling
from modinf_pymc._inference.methods.estimate import estimate, maximising, ml_target
from modinf_pymc._progress import Progress
from modinf_pymc._results.tuning import Tuning
from modinf_pymc._selection.data import assemble
from modinf_pymc._selection.pointwise import Pointwise, total
from modinf_pymc._selection.splits import Splitting
from modinf_pymc._selection.validate import Validation, validate
from modinf_pymc._spec.model_space import model_space
from modinf_pymc.errors import FitError, SpecError


def _row(found: Validation) -> dict[str, float]:
    folds = pd.DataFrame(found.folds)
    errors = {name: np.average(folds[name], weights=folds["n_test"]) for name in ("squared_error", "error_rate")}
    return dict(zip(("elpd_kfold", "elpd_kfold_se"), total(found.values, found.counts), strict=True)) | errors


@public
def tune_penalty(
    model: Any,
    data: Any = None,
    *,
    penalties: Iterable[float],
    folds: Any = 10,
    split: str = "shuffled",
    split_by: Any = None,
    progress: bool | None = None,
    missing: str = "error",
    seed: int | None = None,
) -> Tuning:
    """Pick the L2 penalty of `fit_ml` with the highest held-out log density. All penalties get the same folds.

    Parameters
    ----------
    model : Model, pymc.Model or CustomModel
        The spec.
    data : sequence or table
        The observations. A ready ``pm.Model`` needs none, and takes any by the names of its ``pm.Data``.
    penalties : list of float
        The values of γ to try.
    folds, split, split_by, progress, missing, seed
        As for `compare`.

    Returns
    -------
    Tuning
        With ``table``, ``best`` and ``estimate``.

    Examples
    --------
    >>> data = {"x": range(8), "y": [0.1, 0.9, 2.2, 2.8, 4.1, 5.2, 5.8, 7.1]}
    >>> model = mi.Model("normal", "y ~ x", fixed={"sigma": 1})
    >>> mi.tune_penalty(model, data, penalties=[0, 100], folds=4, seed=1).estimate.status
    'ok'
    """
    if not isinstance(penalties, Iterable) or not (
        values := list(dict.fromkeys(amount(v, "A penalty") for v in penalties))
    ):
        raise SpecError(f"penalties must list the values to try, such as [0.1, 1, 10], not {penalties!r}.")
    seed, splitting = chosen_seed(seed), Splitting(folds, split=split, split_by=split_by)
    shared = assemble(model_space([model]), data, missing)
    splitter = shared.splitter(splitting, seed)
    splits, notes, found = splitter.kfold(), [*shared.notes, *splitter.notes], {}
    with Progress("Tuning", len(values), progress) as bar:
        for done, value in enumerate(values, 1):
            try:
                found[value] = validate(shared.first, splits, maximising(ml_target(value)), Sampling(), 0, seed)
                notes += [note.within(f"With the penalty {value:g}, ") for note in found[value].notes]
            except FitError as error:
                notes.append(diagnostic("penalty_failed", penalty=value, reason=error))
            bar.update(done)
    table = pd.DataFrame.from_dict({value: _row(own) for value, own in found.items()}, orient="index").reindex(values)
    if not found or not (table["elpd_kfold"] > -np.inf).any():
        raise FitError(f"No penalty has a finite score. {notes[-1]}")
    best = float(table["elpd_kfold"].idxmax())
    scores: dict[Any, np.ndarray] = {value: own.values for value, own in found.items()}
    table[["difference", "difference_se"]] = Pointwise(scores, found[best].counts).differences().reindex(values)
    if len(values) > 1 and best > 0 and best in (min(values), max(values)):
        notes.append(diagnostic("penalty_at_end", penalty=best))
    fit = estimate(shared.first, ml_target(best))
    return Tuning(
        best=best,
        estimate=fit,
        seed=seed,
        _table=table.rename_axis("penalty"),
        _diagnostics=(*notes, *fit._diagnostics),
    )
