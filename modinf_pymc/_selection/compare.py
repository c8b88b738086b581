"""Compare models on every criterion in one table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._calls import child_seed, chosen_seed, public
from modinf_pymc._diagnostics import Diagnostic, as_text, diagnostic, gravest
from modinf_pymc._inference.methods import Sampling
from modinf_pymc._progress import Progress
from modinf_pymc._results.fit import ModelFit
from modinf_pymc._selection.comparison import Comparison
from modinf_pymc._selection.criteria import Score, criteria_named, table_columns
from modinf_pymc._selection.data import ComparisonData, assemble
from modinf_pymc._selection.model_fits import MAX_REFITS, ModelFits
from modinf_pymc._selection.options import DEFAULT_CRITERIA, CompareOptions
from modinf_pymc._selection.pointwise import Pointwise
from modinf_pymc._selection.splits import Split, Splitting
from modinf_pymc._selection.validate import FOLD_COLUMNS
from modinf_pymc._spec.model import CustomModel, Model
from modinf_pymc._spec.model_space import model_space, prior_probabilities
from modinf_pymc.errors import ModinfError


@dataclass(frozen=True)
class ModelScores:
    """One model's part of a comparison."""

    status: str
    notes: list[Diagnostic]
    scores: dict[str, Score] = field(default_factory=dict)
    fits: dict[str, ModelFit] = field(default_factory=dict)

    def row(self) -> dict[str, Any]:
        """Give its row of the table."""
        cells = {column: value for score in self.scores.values() for column, value in score.cells.items()}
        return cells | {"status": self.status, "notes": as_text(self.notes)}


def _score_model(fits: ModelFits, splits: Mapping[str, list[Split]], shared: ComparisonData) -> ModelScores:
    """A criterion that fails leaves its cells empty, and its reason in the notes."""
    scores: dict[str, Score] = {}
    failed: dict[str, list[str]] = {}
    for criterion in criteria_named(fits.options.criteria):
        try:
            if not criterion.is_pointwise:
                shared.require_same_data(criterion.title)
            score = criterion.score(fits, splits[criterion.name])
        except OSError:  # such as a full disk, which says nothing of the model
            raise
        except Exception as error:  # whatever befalls one model, the others go on
            score = Score(
                {}, failure=str(error) if isinstance(error, ModinfError) else f"{type(error).__name__}: {error}"
            )
        scores[criterion.name] = score
        fits.notes += score.notes
        if score.failure:
            failed.setdefault(score.failure, []).append(criterion.name)
    notes = fits.notes + [
        diagnostic("no_score", criteria=criteria, reason=reason) for reason, criteria in failed.items()
    ]
    status = gravest(fit.status for fit in fits.made.values())
    if status == "ok" and all(score.failure for score in scores.values()):
        status = "failed"
    return ModelScores(status, notes, scores, fits.made)


def _pointwise(name: str, results: Mapping[str, ModelScores], data: ComparisonData) -> Pointwise:
    values, counts = {}, data.first.counts
    for model, result in results.items():
        if name in result.scores and (found := result.scores[name].pointwise):
            values[model], counts = found
    return Pointwise(values, counts)


def _details(results: Mapping[str, ModelScores]) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """Give the table of folds, and each model's Pareto k."""
    folds, pareto_k = [], {}
    for model, result in results.items():
        for name, score in result.scores.items():
            folds += [{"model": model, "criterion": name} | fold for fold in score.folds]
            if score.pareto_k is not None:
                pareto_k[model] = score.pareto_k
    return pd.DataFrame(folds, columns=["model", "criterion", *FOLD_COLUMNS]), pareto_k


def _integration_notes(results: Mapping[str, ModelScores]) -> list[Diagnostic]:
    """Say so where the error of Laplace's approximation is in some likelihoods, and so does not cancel."""
    methods = {name: getattr(own.fits.get("ml"), "integration", None) for name, own in results.items()}
    approximate = [name for name, method in methods.items() if method == "laplace"]
    if not approximate or not {"quadrature", "partial quadrature"} & set(methods.values()):
        return []
    return [diagnostic("mixed_integration", models=approximate)]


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
    prior_probabilities(list(models), options.model_priors)  # bad ones are refused before any work
    return compare_bound(models, assemble(models, data, options.missing), options, seed, ready)


def compare_bound(
    models: Mapping[str, Model | CustomModel],
    shared: ComparisonData,
    options: CompareOptions,
    seed: int,
    ready: Mapping[str, Mapping[str, Any]] | None = None,
) -> Comparison:
    """Do the same for models that are bound to their rows."""
    criteria, priors = criteria_named(options.criteria), prior_probabilities(list(models), options.model_priors)
    splitter = shared.splitter(options.splitting, seed)
    splits = {criterion.name: criterion.splits(splitter) for criterion in criteria}
    results = {
        name: ModelScores("failed", [diagnostic("model_failed", reason=shared.failures.get(name))]) for name in models
    }
    with Progress("Comparing", len(shared.bounds), len(shared.bounds) > 1 and options.sampling.progress) as bar:
        for done, (name, bound) in enumerate(shared.bounds.items(), 1):
            fits = ModelFits(bound, options, child_seed(seed, str(name)), (ready or {}).get(name, {}))
            results[name] = _score_model(fits, splits, shared)
            bar.update(done)
    index = pd.Index(list(models), name="model", tupleize_cols=False)
    table = pd.DataFrame([own.row() for own in results.values()], index, list(table_columns(options.criteria)))
    notes = [*shared.notes, *(splitter.notes if any(splits.values()) else [])]
    for name, own in results.items():
        notes += [replace(note, model=str(name)) for note in own.notes]
    notes += _integration_notes(results)
    for criterion in criteria:
        notes += criterion.complete(table, priors)
    folds, pareto_k = _details(results)
    return Comparison(
        criteria=options.criteria,
        refit=options.refit,
        n_obs=shared.first.n_obs,
        seed=seed,
        _models=dict(models),
        _model_priors=priors,
        _table=table,
        _folds=folds,
        _fits={name: own.fits for name, own in results.items()},
        _pointwise={own.name: _pointwise(own.name, results, shared) for own in criteria if own.is_pointwise},
        _pareto_k=pareto_k,
        _settings=options.settings,
        _diagnostics=tuple(notes),
    )


@public
def compare(
    models: Mapping[str, Any] | Sequence[Any],
    data: Any = None,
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
    models : dict or list of Model, pymc.Model or CustomModel
        The models by name. In a list they are named by family, or by formula where formulas differ.
    data : sequence or table
        The observations. Ready PyMC models need none.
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
    options = CompareOptions(
        criteria=tuple([criteria] if isinstance(criteria, str) else criteria or ()),
        refit=refit,
        evidence_method=evidence_method,
        max_refits=max_refits,
        model_priors=model_priors,
        missing=missing,
        splitting=Splitting(folds, test_size, split, split_by),
        sampling=Sampling(draws, chains=chains, cores=cores, progress=progress),
    )
    return run_comparison(model_space(models), data, options, chosen_seed(seed))
