"""Check a derivation done by hand."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd
from scipy import special

from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._calls import chosen_seed, public, whole
from modinf_pymc._derivation.cases import Case, Space
from modinf_pymc._derivation.claims import KINDS, check_names, make_form
from modinf_pymc._derivation.names import data_names
from modinf_pymc._derivation.search import COLUMNS, MONTE_CARLO, Trial, conclude, judge
from modinf_pymc._derivation.shapes import ORDERS
from modinf_pymc._derivation.truth import GOALS, Effort, Truth, find_estimates
from modinf_pymc._inference.verify import FALSE_ALARM
from modinf_pymc._progress import Progress
from modinf_pymc._results.base import listed, plural
from modinf_pymc._results.report import Report
from modinf_pymc._spec.model import CustomModel, Model
from modinf_pymc._spec.settings import require_within_limits
from modinf_pymc.errors import SpecError, suggest

BATCH = 200  # trials whose estimates are found together
MORE_DRAWS = 6  # times as many, for a trial that Monte Carlo left undecided


def provenance(bound: BoundModel, *, with_data: bool) -> dict[str, Any]:
    """Give the spec, and the fingerprint of any data that the user gave."""
    return {key: value for key, value in bound.provenance().items() if with_data or key == "spec"}


def _forms(claims: Any) -> dict[str, Any]:
    require_within_limits(claims, "claims")
    if not isinstance(claims, Mapping) or not claims:
        raise SpecError(f"claims must be a dict such as {{'ml': 'mean(x)'}}, not {claims!r}.")
    for kind in claims:
        if kind not in KINDS:
            raise SpecError(f"There is no claim {kind!r}. {suggest(kind, KINDS)}")
    return {kind: make_form(claim, kind) for kind, claim in claims.items()}


def _effort(space: Space, cases: list[Case], n_claims: int) -> Effort:
    """Work few trials harder, and widen Monte Carlo tolerances for the number of comparisons."""
    points, draws = (24, 5000) if len(cases) < 5 else (3, 1000)
    comparisons = len(cases) * n_claims * max(ORDERS * len(space.template.names), points)
    return Effort(space.ranges, points, draws, float(-special.ndtri(FALSE_ALARM / 2 / comparisons)))


def _run(forms: Mapping[str, Any], cases: list[Case], effort: Effort, show: bool | None) -> dict[str, list[Trial]]:
    trials: dict[str, list[Trial]] = {kind: [] for kind in forms}
    with Progress("Checking", len(cases), show) as progress:
        for start in range(0, len(cases), BATCH):
            truths = [Truth(case, effort) for case in cases[start : start + BATCH]]
            for kind in forms.keys() & GOALS.keys():
                find_estimates(truths, kind)
            for done in range(start, start + len(truths)):
                truth = truths.pop(0)  # its grid or draws go with it
                longer = Truth(truth.case, replace(effort, draws=MORE_DRAWS * effort.draws))
                for kind, form in forms.items():
                    outcome = judge(kind, form, truth)
                    if outcome.verdict == "undecided" and outcome.method in MONTE_CARLO:
                        outcome = judge(kind, form, longer)
                    trials[kind].append((truth.case, outcome))
                progress.update(done + 1)
    return trials


def _notes(space: Space, table: pd.DataFrame, first: BoundModel) -> tuple[str, ...]:
    notes = list(space.template.notes)
    if (defaulted := first.defaulted()) and not set(table.index) <= {"loglik", "gradient", "ml"}:
        priors = listed([f"{name} ~ {first.prior_texts[name]}" for name in defaulted], 3)
        notes.append(
            f"The model has no prior for {listed(defaulted)}, so the claims were checked under defaults, which may "
            f"depend on the data: {priors}. Give the priors that the derivation assumes."
        )
    if invalid := [error for error in space.refused if isinstance(error, SpecError)]:
        notes.append(f"Some values in vary make no valid model, and were left out. {invalid[0]}")
    open_ = table.loc[table["verdict"] == "undecided", "detail"]
    return (*notes, *(f"The claim {kind!r} is undecided: {detail}." for kind, detail in open_.items()))


@public
def check_derivation(
    model: Model | CustomModel,
    data: Any = None,
    *,
    claims: Mapping[str, Any],
    vary: Mapping[str, Any] | None = None,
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
        Formulas under the keys ``loglik``, ``gradient``, ``ml``, ``map``, ``mean``, ``variance``, ``prior``,
        ``posterior``, ``log_evidence`` and ``predictive``. Each is text, or a function whose arguments are filled
        by name: ``x`` (the data), ``n``, hyperparameters, parameters and ``x_new``. With several parameters it
        gives a dict by name. ``prior`` and ``posterior`` give a frozen SciPy distribution, text or a density.
    vary : dict, optional
        A range ``(low, high)``, or one number, for each hyperparameter. Optionally also for ``n`` (1 to 50 unless
        there is data), for parameters and for ``x_new``.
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
    forms, trials, seed = _forms(claims), whole(trials, "trials"), chosen_seed(seed)
    space = Space(model, data, vary, missing)
    cases = space.cases(trials, seed)
    for kind, form in forms.items():
        check_names(form, kind, cases[0].bound, data_names(cases[0].bound))
    effort = _effort(space, cases, len(forms))
    found = _run(forms, cases, effort, progress)
    ends = {kind: conclude(kind, form, found[kind], space, effort) for kind, form in forms.items()}
    table = pd.DataFrame([row for row, _ in ends.values()], index=pd.Index(list(ends), name="claim"), columns=COLUMNS)
    plotted = {}
    for kind, own in found.items():
        compared = [outcome for _, outcome in own if outcome.verdict != "skipped"]
        plotted[kind] = {
            "claimed": [float(outcome.pairs[0, 0]) for outcome in compared],
            "true": [float(outcome.pairs[0, 1]) for outcome in compared],
            "failed": [outcome.verdict == "fail" for outcome in compared],
        }
    where = plural(len(cases), "trial") if space.varies else plural(space.template.n_obs, "observation")
    return Report(
        kind="check_derivation",
        seed=seed,
        _subject=f"{model!r}, {where}, seed {seed}",
        _table=table,
        _counterexamples={kind: example for kind, (_, example) in ends.items() if example},
        _notes=_notes(space, table, cases[0].bound),
        _details=provenance(space.template, with_data=space.has_data) | {"trials": plotted},
    )
