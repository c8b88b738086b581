"""`search`."""

from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._calls import amount, child_seed, choice, chosen_seed, public, whole
from modinf_pymc._data.design import make_design
from modinf_pymc._data.survey import NO_LIKELIHOOD
from modinf_pymc._progress import Progress
from modinf_pymc._reference.linear import is_linear_model
from modinf_pymc._selection.search.chains import run_chains
from modinf_pymc._selection.search.linear import LinearScorer
from modinf_pymc._selection.search.notes import outcome_notes, unranked
from modinf_pymc._selection.search.refits import LaplaceScorer, LikelihoodScorer
from modinf_pymc._selection.search.result import Members, Search
from modinf_pymc._selection.search.scores import OK, Scorer
from modinf_pymc._selection.search.space import Space, log_prior_by_size
from modinf_pymc._selection.search.tally import Findings, Leaders, Tally
from modinf_pymc._spec.model import Model, as_spec
from modinf_pymc._terms._base import term_name
from modinf_pymc.errors import FitError, SpecError

CRITERIA = ("aic", "aicc", "bic", "evidence")
METHODS = ("auto", "enumerate", "mcmc")
LINEAR_SPEC = {"family", "formula", "link", "weights", "priors"}  # all that the closed forms allow for
MAX_TOP = 2**16
LEAST_STEPS, DEFAULT_STEPS, STEPS_A_TERM = 30, 50_000, 1000


def make_scorer(space: Space, by: str, g: float | None) -> Scorer:
    """Choose the way of scoring that suits the spec."""
    given = space.design.model.to_dict().keys()
    closed_form = (
        is_linear_model(space.design) and given <= LINEAR_SPEC and not (by == "evidence" and "priors" in given)
    )
    if g is not None and not (closed_form and by == "evidence"):
        raise SpecError("g acts only with by='evidence', on a normal linear model with no priors or fixed values.")
    if closed_form:
        return LinearScorer(space, by, g)
    return LaplaceScorer(space, by) if by == "evidence" else LikelihoodScorer(space, by)


def _count_to_enumerate(scorer: Scorer, method: str) -> int | None:
    """Give the number of models, or None where chains are to run."""
    if method == "mcmc":
        return None
    count = scorer.space.size(scorer.quick_enumeration if method == "auto" else scorer.most_enumerated)
    if method == "enumerate" and np.isinf(count):
        raise SpecError(
            f"These terms allow more than {scorer.most_enumerated:,} models, the limit for method='enumerate' with "
            "this spec. Use method='mcmc'."
        )
    return None if np.isinf(count) else int(count)


def _enumerate(scorer: Scorer, leaders: Leaders, count: int, progress: bool | None) -> Findings:
    tally = Tally(scorer.dtype)
    with Progress(f"Scoring {count:,} models", count, progress) as bar:
        for records in scorer.score_all():
            tally.add(records, leaders.log_posterior(records))
            leaders.add(records)
            bar.update(leaders.counts.sum())
    return Findings(tally, tally.log_total, np.zeros(len(scorer.space.terms)))


def _model_table(scorer: Scorer, leaders: Leaders, log_total: float) -> pd.DataFrame:
    records = leaders.records
    scores = {"log_evidence": records["log_weight"]}
    if scorer.by != "evidence":
        scores = {scorer.by: -2 * records["log_weight"], "loglik": records["loglik"]}
    columns = {
        "probability": np.exp(leaders.log_posterior(records) - log_total),
        **scores,
        "n_params": records["n_params"],
        "status": np.where(records["outcome"] == OK, "ok", "boundary"),
    }
    return pd.DataFrame(columns, pd.Index([scorer.space.formula(own) for own in records["included"]], name="model"))


def _term_table(space: Space, found: Findings) -> pd.DataFrame:
    names = pd.Index([term_name(term) for term in space.all_terms if term], name="term")
    columns = {"inclusion": found.tally.inclusion, "inclusion_se": found.inclusion_se}
    optional = pd.DataFrame(columns, [term_name(term) for term in space.terms])
    return optional.reindex(names).fillna({"inclusion": 1.0, "inclusion_se": 0.0})


def _check_limits(g: Any, top: Any, steps: Any) -> None:
    if g is not None and not amount(g, "g"):
        raise SpecError("g must be above 0.")
    if whole(top, "top") > MAX_TOP:
        raise SpecError(f"top is {top:,}; the limit is {MAX_TOP:,}.")
    if steps is not None:
        whole(steps, "steps", LEAST_STEPS)


@public
def search(
    model: Model,
    data: Any,
    *,
    by: str = "bic",
    keep: Any = (),
    model_prior: str | float = "beta-binomial",
    g: float | None = None,
    method: str = "auto",
    top: int = 500,
    steps: int | None = None,
    missing: str = "error",
    progress: bool | None = None,
    seed: int | None = None,
) -> Search:
    """Give each subset of a formula's terms its posterior probability, and average over them.

    A term enters with all its columns, and an interaction only with its lower terms. The intercept, offsets, group
    effects and the formulas of other parameters are always in.

    Parameters
    ----------
    model : Model
        The largest model.
    data : table
        The observations. All models use the same rows.
    by : {"bic", "aic", "aicc", "evidence"}
        A criterion weights a model by exp(-score / 2). The evidence is under Zellner's g-prior for a normal linear
        model with no priors given, and otherwise by Laplace's approximation under the spec's priors.
    keep : str or list of str, optional
        Terms that are always in.
    model_prior : {"beta-binomial", "uniform"} or float
        Uniform on the number of terms, uniform on models, or the probability that each term is in.
    g : float, optional
        The g-prior's g. By default, the number of observations.
    method : {"auto", "enumerate", "mcmc"}
        By default every model is scored where that is quick, and otherwise Markov chains run over the models.
    top : int, default 500
        The most models that the table lists. Predictions average these, and a random sample of the others.
    steps : int, optional
        The most steps of each chain. Chains stop sooner once every Monte Carlo error is at most 0.01.
    missing : {"error", "drop"}
        What to do with rows that have a missing value in any column of the largest model.
    progress : bool, optional
        Whether to show a progress bar. By default, on terminals and in notebooks, once the work takes a while.
    seed : int, optional
        Equal seeds give equal chains.

    Returns
    -------
    Search

    Examples
    --------
    >>> data = {"x": [0, 1, 2, 3, 4, 5], "z": [1, 0, 0, 1, 1, 0], "y": [0.1, 1.2, 1.9, 3.2, 3.8, 5.1]}
    >>> mi.search(mi.Model("normal", "y ~ x + z"), data, by="evidence").inclusion.round(2).to_dict()
    {'x': 0.97, 'z': 0.42}
    """
    if not isinstance(as_spec(model), Model):
        raise SpecError("search needs a Model with a formula. A CustomModel has no terms: write each out for compare.")
    if model.sampling:
        raise SpecError(f"{NO_LIKELIHOOD} So models cannot be scored by it. Test terms with anova.")
    by, method, seed = choice(by, "by", CRITERIA), choice(method, "method", METHODS), chosen_seed(seed)
    _check_limits(g, top, steps)
    design = make_design(model, data, missing)
    model, space = design.model, Space(design, keep)
    log_prior = log_prior_by_size(model_prior, len(space.terms))
    scorer = make_scorer(space, by, None if g is None else float(g))
    leaders = Leaders(scorer.dtype, log_prior, top)
    if count := _count_to_enumerate(scorer, method):
        found = _enumerate(scorer, leaders, count, progress)
    else:
        found = run_chains(
            scorer,
            leaders,
            steps or max(STEPS_A_TERM * len(space.terms), DEFAULT_STEPS),
            child_seed(seed, "chains"),
            progress,
        )
    if not len(leaders.records):
        raise FitError(f"No model can be ranked: {unranked(leaders)}. Fit the smallest model to see why.")

    table, included = _model_table(scorer, leaders, found.log_total), leaders.records["included"].copy()
    mean, sd = found.tally.moments()
    coefficients = pd.DataFrame({"mean": mean, "sd": sd}, pd.Index(list(space.coefficients), dtype=str))
    coefficients.loc[space.aliased] = np.nan
    return Search(
        by=by,
        method="enumerate" if count else "mcmc",
        model_prior=model_prior if isinstance(model_prior, str) else float(model_prior),
        g=scorer.g,
        n_models=int(leaders.counts.sum()),
        steps=found.steps,
        seed=seed,
        _diagnostics=(*space.design.notes, *found.notes, *scorer.notes, *outcome_notes(scorer, leaders, found.tally)),
        _weights=table["probability"].to_dict(),
        _members=Members(scorer, included, table["probability"], found.tally.sample),
        _table=table,
        _included=included,
        _terms=_term_table(space, found),
        _coefficients=coefficients,
    )
