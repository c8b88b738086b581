"""Check a derivation done by hand."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.mixed.builder import integrated
from modinf_pymc._calls import choice, chosen_seed, public, whole
from modinf_pymc._derivation.inputs.cases import Case, Space
from modinf_pymc._derivation.judges.shapes import ORDERS
from modinf_pymc._derivation.language.definitions import Definitions
from modinf_pymc._derivation.language.forms import check_names, formulas, make_form, readable
from modinf_pymc._derivation.language.kinds import KINDS, Kind, kind_of
from modinf_pymc._derivation.outcome import ImpreciseError
from modinf_pymc._derivation.reference.truth import ESTIMATES, Effort, Truth, find_estimates
from modinf_pymc._derivation.search import COLUMNS, MONTE_CARLO, Trial, conclude, judge
from modinf_pymc._derivation.steps import first_wrong_steps, repair
from modinf_pymc._diagnostics import Diagnostic, diagnostic, listed, plural
from modinf_pymc._inference.verify import FALSE_ALARM
from modinf_pymc._progress import Progress
from modinf_pymc._results.report import Report
from modinf_pymc._spec.model import CustomModel, Model, as_spec
from modinf_pymc._spec.plan import SPREADS
from modinf_pymc._spec.settings import require_within_limits
from modinf_pymc.errors import SpecError

BATCH = 200  # trials whose estimates are found together
FEW = 8  # trials, for a claim that takes many fits in each
MORE_DRAWS = 6  # times as many, for a trial that Monte Carlo left undecided


def provenance(bound: BoundModel, *, with_data: bool) -> dict[str, Any]:
    """Give the spec, and the fingerprint of any data that the user gave."""
    return {key: value for key, value in bound.provenance().items() if with_data or key == "spec"}


def _forms(claims: Any, definitions: Definitions) -> dict[str, Any]:
    require_within_limits(claims, "claims")
    if not isinstance(claims, Mapping) or not claims:
        raise SpecError(f"claims must be a dict such as {{'ml': 'mean(x)'}}, not {claims!r}.")
    for key in claims:
        kind_of(key)
    return {key: definitions.apply(make_form(claim, key)) for key, claim in claims.items()}


def _effort(space: Space, cases: list[Case], n_claims: int, estimator: str) -> Effort:
    """Work few trials harder, and widen Monte Carlo tolerances for the number of comparisons."""
    points, draws = (24, 5000) if len(cases) < 5 else (3, 1000)
    comparisons = len(cases) * n_claims * max(ORDERS * len(space.template.names), points)
    critical = float(-special.ndtri(FALSE_ALARM / 2 / comparisons))
    return Effort(space.ranges, points, draws, critical, space.penalty, estimator)


def _check_names(forms: Mapping[str, Any], definitions: Definitions, first: Truth) -> None:
    definitions.check(readable(first.bound, first.scope, Kind(at_parameters=True, at_new_row=True)))
    for key, form in forms.items():
        bound = integrated(first.bound) if KINDS[kind_of(key)].integrated else first.bound
        check_names(form, key, bound, first.scope, definitions.names)


def _few(cases: list[Case]) -> set[Case]:
    """Choose trials for claims that take many fits: the smallest sizes, where n and n - 1 differ most, and others."""
    by_size = {case.bound.n_obs: case for case in cases}
    sizes = sorted(by_size)
    picks = [by_size[n] for n in sizes[: FEW // 2]]
    rest = [by_size[n] for n in sizes[FEW // 2 :]] if len(sizes) >= FEW else [own for own in cases if own not in picks]
    places = np.linspace(0, len(rest) - 1, min(len(rest), FEW - len(picks))).astype(int)
    return {*picks, *(rest[i] for i in places)}


def _estimate_together(truths: list[Truth], kinds: set[str]) -> None:
    with suppress(ImpreciseError):  # each trial then gives the reason
        for estimate in {ESTIMATES[kind] for kind in kinds & ESTIMATES.keys()}:
            find_estimates([truth.marginal for truth in truths], estimate)


def _run(forms: Mapping[str, Any], cases: list[Case], effort: Effort, show: bool | None) -> dict[str, list[Trial]]:
    trials: dict[str, list[Trial]] = {key: [] for key in forms}
    kinds, few = {key: kind_of(key) for key in forms}, _few(cases)
    with Progress("Checking", len(cases), show) as progress:
        for start in range(0, len(cases), BATCH):
            truths = [Truth(case, effort) for case in cases[start : start + BATCH]]
            _estimate_together(truths, set(kinds.values()))
            for done in range(start, start + len(truths)):
                truth = truths.pop(0)  # its grid or draws go with it
                longer = Truth(truth.case, replace(effort, draws=MORE_DRAWS * effort.draws))
                for key, kind in kinds.items():
                    if KINDS[kind].refits and truth.case not in few:
                        continue
                    outcome = judge(kind, forms[key], truth)
                    if outcome.verdict == "undecided" and outcome.method in MONTE_CARLO:
                        outcome = judge(kind, forms[key], longer)
                    trials[key].append((truth.case, outcome))
                progress.update(done + 1)
    return trials


def _never_varied(forms: Mapping[str, Any], space: Space, first: Truth) -> list[Diagnostic]:
    """Say which fixed values, hyperparameters and parameters a claim reads that had one value in every trial."""
    held = {name: low for name, (low, high) in space.ranges.items() if low == high}
    fixed = [name for name in [*first.bound.layout.fixed, *space.fixed] if name != "n" and name in first.scope]
    spreads = {"sigma", *SPREADS}  # each follows from any other
    for name in fixed:
        follows = name in spreads and spreads & space.ranges.keys()
        if name not in space.ranges and not follows and np.ndim(first.scope[name]) == 0:
            held[name] = first.scope[name]
    notes = []
    for name, value in held.items():
        if readers := [repr(key) for key, form in forms.items() if any(name in own.reads for own in formulas(form))]:
            notes.append(diagnostic("never_varied", name=name, value=value, claims=readers))
    return notes


def _notes(space: Space, table: pd.DataFrame, first: BoundModel, estimator: str) -> list[Diagnostic]:
    notes, kinds = list(space.template.notes), {kind_of(key) for key in table.index}
    estimators = {estimator} if kinds & {"bias", "sampling_variance"} else set()
    if (defaulted := first.defaulted()) and any(KINDS[kind].uses_prior for kind in kinds | estimators):
        priors = listed([f"{name} ~ {first.prior_texts[name]}" for name in defaulted], 3)
        notes.append(diagnostic("default_prior_claims", parameters=defaulted, priors=priors))
    if space.penalty and "ml" not in kinds | estimators:
        notes.append(diagnostic("unused_penalty"))
    if invalid := [error for error in space.refused if isinstance(error, SpecError)]:
        notes.append(diagnostic("invalid_variations", reason=invalid[0]))
    open_ = table.loc[table["verdict"] == "undecided", "detail"]
    return notes + [diagnostic("undecided_claim", claim=key, cause=detail) for key, detail in open_.items()]


def _plotted(trials: list[Trial]) -> dict[str, list[Any]]:
    compared = [outcome for _, outcome in trials if outcome.verdict != "skipped"]
    return {
        "claimed": [float(outcome.pairs[0, 0]) for outcome in compared],
        "true": [float(outcome.pairs[0, 1]) for outcome in compared],
        "failed": [outcome.verdict == "fail" for outcome in compared],
    }


@public
def check_derivation(
    model: Model | CustomModel,
    data: Any = None,
    *,
    claims: Mapping[str, Any],
    vary: Mapping[str, Any] | None = None,
    define: Mapping[str, Any] | None = None,
    q: Mapping[str, Any] | None = None,
    penalty: float | str | None = None,
    estimator: str = "ml",
    trials: int = 100,
    progress: bool | None = None,
    missing: str = "error",
    seed: int | None = None,
) -> Report:
    """Check formulas against the compiled PyMC model, and find a small input that breaks each wrong one.

    Parameters
    ----------
    model : Model or CustomModel
        The spec. Its priors may read free hyperparameters, as in ``"Beta(a, b)"``.
    data : sequence or table, optional
        Check on this data. Without it, data sets are made up, corners included.
    claims : dict
        Formulas under the keys ``loglik``, ``loglik_kernel``, ``gradient``, ``hessian``, ``fisher``, ``ml``, ``map``,
        ``bias``, ``sampling_variance``, ``mean``, ``variance``, ``prior``, ``posterior``, ``log_kernel``,
        ``conditional``, ``log_evidence``, ``predictive``, ``prior_predictive``, ``aic``, ``bic``, ``exact_loo``,
        ``cov``, ``laplace``, ``em_step``, ``elbo`` and ``mean_field``.
        A key may carry a label, as in ``"log_kernel: step 2"``; the notes then name the first step that is wrong.
        Each formula is text, a SymPy expression, or a function whose arguments are filled by name: ``x`` (the data),
        ``n``, hyperparameters, parameters and ``x_new``. With several parameters it gives a dict by name, or a matrix.
        ``prior``, ``posterior`` and ``conditional`` give a frozen SciPy distribution, text or a density.
    vary : dict, optional
        A range ``(low, high)``, or one number, for each hyperparameter. Optionally also for ``n`` (1 to 50 unless
        there is data), for fixed values, for parameters and for ``x_new``.
    define : dict, optional
        Further names that claims may read, each with its formula, as in ``{"N1": "sum(x)"}``.
    q : dict, optional
        For ``elbo`` and ``mean_field``: a distribution for each parameter, as in ``{"mu": "Normal(m, s)"}``. Its own
        names get their ranges in `vary`.
    penalty : float or str, optional
        The L2 penalty of the ML estimate, as in `fit_ml`: a number, or a name in `vary`.
    estimator : {"ml", "map", "mean"}
        What ``bias`` and ``sampling_variance`` are of.
    trials : int
        The number of inputs to try, where anything varies.
    progress : bool, optional
        Whether to show a progress bar. By default one appears after two seconds.
    missing : {"error", "drop"}
        What to do with rows that have missing values.
    seed : int, optional
        Equal seeds give equal reports. The report records the one that was used.

    Returns
    -------
    Report
        Each claim's ``verdict`` is ``pass``, ``fail`` or ``undecided``. ``error`` and ``tolerance`` are relative.
        ``skipped`` counts the inputs on which the claimed quantity does not exist.

    Examples
    --------
    >>> report = mi.check_derivation(
    ...     mi.Model("bernoulli", priors={"p": "Beta(a, b)"}),
    ...     vary={"a": (0.2, 10), "b": (0.2, 10), "n": (1, 200)},
    ...     claims={
    ...         "map": lambda x, n, a, b: (x.sum() + a - 1) / (n + a + b - 2),
    ...         "posterior": "Beta(a + sum(x), b + n - sum(x))",
    ...     },
    ...     trials=20,
    ...     seed=1,
    ... )
    >>> report.table["verdict"].to_dict()
    {'map': 'fail', 'posterior': 'pass'}
    >>> report.counterexamples["map"]["n"]
    1
    """
    model, definitions = as_spec(model), Definitions(define)
    forms, trials, seed = _forms(claims, definitions), whole(trials, "trials"), chosen_seed(seed)
    choice(estimator, "estimator", ("ml", "map", "mean"))
    factors = None if q is None else definitions.apply(make_form(q, "mean_field"))
    space = Space(model, data, vary, missing, penalty, {name for own in formulas(factors) for name in own.reads})
    cases = space.cases(trials, seed)
    effort = replace(_effort(space, cases, len(forms), estimator), q=factors)
    first = Truth(cases[0], effort)
    _check_names(forms | ({"mean_field: q": factors} if factors else {}), definitions, first)
    found = _run(forms, cases, effort, progress)
    ends = {}
    for key, form in forms.items():
        fault = repair(key, claims[key], definitions, found[key], effort) if ":" in key else ""
        ends[key] = conclude(kind_of(key), form, found[key], space, effort, fault)
    table = pd.DataFrame([row for row, _ in ends.values()], index=pd.Index(list(ends), name="claim"), columns=COLUMNS)
    notes = first_wrong_steps(table["verdict"]) + _notes(space, table, first.bound, estimator)
    plotted = {key: _plotted(own) for key, own in found.items()}
    where = plural(len(cases), "trial") if space.varies else plural(space.template.n_obs, "observation")
    return Report(
        kind="check_derivation",
        seed=seed,
        _subject=f"{model!r}, {where}, seed {seed}",
        _table=table,
        _counterexamples={kind: example for kind, (_, example) in ends.items() if example},
        _diagnostics=(*notes, *_never_varied(forms, space, first)),
        _details=provenance(space.template, with_data=space.has_data) | {"trials": plotted},
    )
