"""Compare models on every criterion in one table."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from modinf_pymc._calls import child_seed, chosen_seed, public
from modinf_pymc._inference.sample import Sampling
from modinf_pymc._progress import Progress
from modinf_pymc._results.base import listed
from modinf_pymc._results.comparison import INFORMATION, PREDICTIVE, Comparison
from modinf_pymc._results.scores import Pointwise
from modinf_pymc._selection.data import assemble
from modinf_pymc._selection.model_scores import ModelScores
from modinf_pymc._selection.options import DEFAULT_CRITERIA, MAX_REFITS, CompareOptions
from modinf_pymc._selection.splits import Splitting
from modinf_pymc._selection.validate import FOLD_COLUMNS
from modinf_pymc._spec.model import CustomModel, Model
from modinf_pymc._spec.model_space import model_space, prior_probabilities

_EXTRA = {"loo": ["p_loo", "pareto_k", "loo_repaired", "loo_flagged"], "waic": ["p_waic"]}


def _columns(criteria: Sequence[str]) -> list[str]:
    columns = ["n_params", "loglik"] if set(criteria) & set(INFORMATION) else []
    for name in criteria:
        if name in PREDICTIVE:
            columns += [f"elpd_{name}", f"elpd_{name}_se", *_EXTRA.get(name, [])]
        else:
            columns += (
                ["log_evidence", "log_evidence_se", "probability", "evidence_method"] if name == "evidence" else [name]
            )
    return [*columns, "status", "notes"]


def _probabilities(log_evidence: pd.Series, priors: Mapping[str, float]) -> pd.Series:
    logs = (log_evidence + np.log(pd.Series(priors))).dropna()
    return np.exp(logs - special.logsumexp(logs.to_numpy())) if len(logs) else log_evidence


def run_comparison(
    models: Mapping[str, Model | CustomModel],
    data: Any,
    options: CompareOptions,
    seed: int,
    ready: Mapping[str, Mapping[str, Any]] | None = None,
) -> Comparison:
    """Compare models without raising warnings. A model's seed comes from its name, so their order does not matter.

    `ready` holds fits to `data` by model and method. They are used unless another model's gaps take rows away.
    """
    priors = prior_probabilities(list(models), options.model_priors)
    field = assemble(models, data, options.missing)
    splitter = field.splitter(options.splitting, seed)
    splits: dict[str, Any] = {
        name: getattr(splitter, name)() for name in ("holdout", "kfold") if name in options.criteria
    }
    entrants: dict[str, ModelScores] = {}
    with Progress("Comparing", len(field.bounds), options.sampling.progress if len(field.bounds) > 1 else False) as bar:
        for name, bound in field.bounds.items():
            entrants[name] = ModelScores(
                bound, options, splits, child_seed(seed, str(name)), (ready or {}).get(name, {})
            )
            bar.update(len(entrants))
    remarks = {
        name: entrants[name].notes if name in entrants else [f"It failed: {field.failures[name]}"] for name in models
    }
    rows = [
        (entrants[name].cells if name in entrants else {"status": "failed"}) | {"notes": " ".join(remarks[name])}
        for name in models
    ]
    table = pd.DataFrame(rows, index=pd.Index(list(models), name="model", tupleize_cols=False)).reindex(
        columns=_columns(options.criteria)
    )
    notes = [*field.notes, *(splitter.notes if splits else [])]
    notes += [f"{name}: {note}" for name in models for note in remarks[name]]
    if "evidence" in options.criteria:
        table["probability"] = _probabilities(table["log_evidence"], priors)
        table["evidence_method"] = table["evidence_method"].astype(object).fillna("").astype(str)
        if 0 < len(absent := list(table.index[table["log_evidence"].isna()])) < len(table):
            notes.append(f"The model probabilities leave out {listed(absent)}, for want of an evidence.")
    pointwise = {}
    for criterion in (name for name in options.criteria if name in PREDICTIVE):
        found = {
            name: entrant.pointwise[criterion] for name, entrant in entrants.items() if criterion in entrant.pointwise
        }
        counts = next((own for _, own in found.values()), field.first.counts)
        pointwise[criterion] = Pointwise({name: values for name, (values, _) in found.items()}, counts)
    folds = [{"model": name} | fold for name, entrant in entrants.items() for fold in entrant.folds]
    return Comparison(
        criteria=options.criteria,
        refit=options.refit,
        n_obs=field.first.n_obs,
        seed=seed,
        _models=dict(models),
        _model_priors=priors,
        _table=table,
        _folds=pd.DataFrame(folds, columns=["model", "criterion", *FOLD_COLUMNS]),
        _fits={name: entrants[name].fits if name in entrants else {} for name in models},
        _pointwise=pointwise,
        _pareto_k={name: entrant.pareto_k for name, entrant in entrants.items() if entrant.pareto_k is not None},
        _notes=tuple(notes),
    )


@public
def compare(
    models: Mapping[str, Model | CustomModel] | Sequence[Model | CustomModel],
    data: Any,
    *,
    criteria: Sequence[str] = DEFAULT_CRITERIA,
    model_priors: Mapping[str, float] | None = None,
    folds: Any = 10,
    test_size: float = 0.2,
    refit: str = "posterior",
    split: str = "shuffled",
    split_by: Any = None,
    evidence_method: str = "auto",
    max_refits: int = MAX_REFITS,
    draws: int = 1000,
    chains: int = 4,
    cores: int | None = None,
    progress: bool | None = None,
    missing: str = "error",
    seed: int | None = None,
) -> Comparison:
    """Score models on the same rows, by information criteria, validation and evidence.

    Parameters
    ----------
    models : dict or list of Model or CustomModel
        The models by name. In a list they are named by family, or by formula where formulas differ.
    data : sequence or table
        The observations.
    criteria : list of str
        Any of ``aic``, ``aicc``, ``bic``, ``loo``, ``waic``, ``holdout``, ``kfold``, ``exact_loo`` and ``evidence``.
    model_priors : dict, optional
        Each model's prior probability, by name, for ``evidence``. By default they are equal.
    folds : int, splitter, labels or pairs
        For ``kfold``: a number, a scikit-learn splitter, a fold label for each row, or (train, test) pairs of row
        positions. Where you give the splits, ``holdout`` takes the first.
    test_size : float or int
        For ``holdout``: the share, or the number, of rows to hold out.
    refit : {"posterior", "ml", "map"}
        How ``holdout``, ``kfold`` and ``exact_loo`` fit their training rows.
    split : {"shuffled", "stratified", "grouped", "time"}
        How rows are split. ``time`` trains on earlier rows alone.
    split_by : str or sequence, optional
        The column of strata (by default the response), groups, or times (by default the order of the rows).
    evidence_method : {"auto", "exact", "bridge", "smc", "laplace"}
        As for `evidence`.
    max_refits : int
        For each model and criterion, the most refits to spend on rows whose density the draws cannot give.
    draws, chains, cores, progress
        As for `sample`.
    missing : {"error", "drop"}
        What to do with rows that have a missing value in a column that any model uses.
    seed : int, optional
        Fixes the splits and the draws.

    Returns
    -------
    Comparison
        A model that fails leaves a row with the reason.

    Raises
    ------
    SpecError
        If the models differ in their response or weights, or one gives a mass and another a density.

    Examples
    --------
    >>> models = {"fair": mi.Model("bernoulli", fixed={"p": 0.5})}
    >>> models["free"] = mi.Model("bernoulli", priors={"p": "Beta(1, 1)"})
    >>> result = mi.compare(models, [1, 1, 0, 1, 1, 1, 0, 1, 0, 1], criteria=["aic", "evidence"])
    >>> result.table["probability"].round(4).to_dict()
    {'fair': 0.5631, 'free': 0.4369}
    """
    splitting, sampling = (
        Splitting(folds, test_size, split, split_by),
        Sampling(draws, chains=chains, cores=cores, progress=progress),
    )
    options = CompareOptions(
        tuple([criteria] if isinstance(criteria, str) else criteria or ()),
        model_priors,
        refit,
        evidence_method,
        max_refits,
        missing,
        splitting,
        sampling,
    )
    return run_comparison(model_space(models), data, options, chosen_seed(seed))
