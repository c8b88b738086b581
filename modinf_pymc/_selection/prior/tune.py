"""`tune_prior`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize

from modinf_pymc._backend.bind import bind, gaps_for
from modinf_pymc._backend.bound import BoundModel
from modinf_pymc._backend.mixed.builder import integrated
from modinf_pymc._backend.objective import Objective
from modinf_pymc._backend.problem import ML
from modinf_pymc._calls import public
from modinf_pymc._data.design import Design
from modinf_pymc._data.table import Table, gaps, make_table, without_gaps
from modinf_pymc._diagnostics import Diagnostics, diagnostic
from modinf_pymc._reference.pooled import pooled_evidence
from modinf_pymc._results.tuning import PriorTuning
from modinf_pymc._selection.prior.closed_form import LogEvidence, maximise, moved, to_limits
from modinf_pymc._selection.prior.unknowns import Unknowns
from modinf_pymc._spec.model import CustomModel, Model, for_columns
from modinf_pymc.errors import FitError, ModinfError, SpecError

CURVE = np.linspace(-2, 2, 21)  # distances on the unbounded scale
LEVEL, NEARLY_LEVEL = 1e-6, 1e-2  # slopes of the log evidence, over a standard error

type Found = tuple[dict[str, float], LogEvidence, str, Diagnostics]  # the numbers, and how the evidence was computed


def _in_closed_form(unknowns: Unknowns, groups: np.ndarray) -> LogEvidence | None:
    if (pooled := pooled_evidence(unknowns.design_at(unknowns.start), groups)) is None:
        return None

    def evidence(values: Mapping[str, float]) -> float:
        try:
            found = pooled(unknowns.design_at(values))
        except ModinfError:  # these numbers make no prior
            return -np.inf
        return found if np.isfinite(found) else -np.inf

    return evidence


def _hierarchy(unknowns: Unknowns, groups: np.ndarray) -> BoundModel:
    """Give the hierarchical model, with the groups' parameters as its latent variables."""
    from modinf_pymc._backend.spec.hierarchy import hierarchical_model

    model, latent = hierarchical_model(unknowns.design, groups, unknowns.supports, unknowns.pooled_start())
    return integrated(bind(CustomModel(model, integrate=latent), None))


def _likelihood_of(bound: BoundModel) -> LogEvidence:
    return lambda values: float(bound.log_likelihood(np.array([[values[name] for name in bound.names]]))[0])


def log_evidence(unknowns: Unknowns, groups: np.ndarray) -> LogEvidence:
    """Give the sum of the groups' log evidences, as a function of the numbers. `groups` numbers the rows."""
    return _in_closed_form(unknowns, groups) or _likelihood_of(_hierarchy(unknowns, groups))


def _by_integration(unknowns: Unknowns, groups: np.ndarray) -> Found:
    """Climb by BFGS, in units of the curvature at the start. Complete pooling lies at infinity, where it levels off."""
    bound = _hierarchy(unknowns, groups)
    problem = bound.builder.problem(bound, ML).in_own_units()
    objective, start = Objective([problem]), problem.starts[0]
    unit = np.abs(np.diag(objective.information(start[None])[0])) ** -0.5
    unit = np.where(np.isfinite(unit), np.where(problem.transformed, np.minimum(unit, 1.0), unit), 1.0)

    def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
        (value,), (gradient,) = objective.gradient((start + unit * x)[None])
        return (-value, -unit * gradient) if np.isfinite(value + gradient.sum()) else (np.inf, np.zeros(len(x)))

    found = optimize.minimize(loss, np.zeros(len(start)), jac=True, method="BFGS", options={"gtol": LEVEL})
    best = dict(zip(bound.names, problem.constrain(start + unit * found.x).tolist(), strict=True))
    evidence = _likelihood_of(bound)
    notes: Diagnostics = () if np.abs(found.jac).max() < NEARLY_LEVEL else (diagnostic("prior_not_converged"),)
    if pooled := to_limits(evidence, unknowns.supports, best):
        notes += (diagnostic("prior_at_boundary", parameters=pooled),)
    return best, evidence, str(bound.builder.integration), notes


def best_numbers(unknowns: Unknowns, groups: np.ndarray) -> Found:
    """Maximise that sum."""
    if evidence := _in_closed_form(unknowns, groups):
        guesses = [0.0, *(float(own) for own in unknowns.design.guesses.values.values() if not np.ndim(own))]
        best, notes = maximise(evidence, unknowns.supports, unknowns.start, guesses)
        how = "closed form"
    else:
        best, evidence, how, notes = _by_integration(unknowns, groups)
    if not np.isfinite(list(best.values())).all() or not np.isfinite(evidence(best)):
        raise FitError(f"The evidence has no finite maximum. {' '.join(map(str, notes))}")
    return best, evidence, how, notes


def numbered_groups(design: Design, table: Table, codes: np.ndarray) -> np.ndarray:
    """Number the groups of a design's rows from 0, given the `codes` of the rows of the table that it was made of."""
    return pd.factorize(codes if len(codes) == len(design.table) else codes[_kept_rows(design.model, table)])[0]


def _curves(unknowns: Unknowns, best: Mapping[str, float], evidence: LogEvidence) -> pd.DataFrame:
    rows = []
    for name, support in unknowns.supports.items():
        unit = max(abs(best[name]), 1.0) / 2 if support == "real" else 1.0
        values = [moved(best[name], support, unit * distance) for distance in CURVE]
        rows += [(unknowns.aliases.get(name, name), support, own, evidence({**best, name: own})) for own in values]
    return pd.DataFrame(rows, columns=["name", "support", "value", "log_evidence"])


def _kept_rows(model: Model, table: Any) -> np.ndarray:
    """Mark the rows that have no gap, and no weight of 0."""
    dropped = [*gaps_for(model, table).values(), *([table.numbers(model.weights) == 0] if model.weights else [])]
    return ~np.any(dropped, axis=0)


def _with_groups(data: Any, by: Sequence[str], missing: str) -> tuple[Any, np.ndarray | None, Diagnostics]:
    """Give the rows that have their keys, and each one's group."""
    if not by:
        return data, None, ()
    table = make_table(data)
    table, notes = without_gaps(table, gaps(make_table(table, by)), missing)
    return table, table.group_codes(by, table.groups(by)), notes


@public
def tune_prior(
    model: Model, data: Any, *, by: str | Sequence[str] | None = None, missing: str = "error"
) -> PriorTuning:
    """Choose the free names in the priors by the evidence: type II maximum likelihood, or empirical Bayes.

    A spread or shape that has no prior is chosen with them. Any other parameter without one gets its default.

    Parameters
    ----------
    model : Model
        A spec with names in its priors, such as ``"Beta(a, b)"`` or ``"Normal(0, t)"``.
    data : sequence or table
        The observations.
    by : str or list of str, optional
        The columns whose groups have their own parameters, and share the prior.
    missing : {"error", "drop"}
        What to do with rows that have missing values.

    Returns
    -------
    Tuning
        With ``best``, ``log_evidence``, and the ``model`` with the numbers filled in.

    Examples
    --------
    >>> shots = {"player": list("abcdef"), "hits": [1, 9, 4, 12, 6, 16]}
    >>> model = mi.Model("binomial", "hits", fixed={"n": 20}, priors={"p": "Beta(a, b)"})
    >>> {name: round(value, 1) for name, value in mi.tune_prior(model, shots, by="player").best.items()}
    {'a': 1.5, 'b': 2.3}
    """
    if not isinstance(model, Model):
        raise SpecError(
            f"tune_prior takes a Model, not {model!r}. In a PyMC model, make the prior's numbers variables: "
            "fit_ml then maximises the evidence."
        )
    keys = [by] if isinstance(by, str) else list(by or ())
    data, codes, notes = _with_groups(data, keys, missing)
    model = for_columns(model, list(data.columns), besides=keys) if keys else model
    unknowns = Unknowns(model, data, missing)
    design = unknowns.design
    groups = np.zeros(len(design.table), int) if codes is None else numbered_groups(design, data, codes)
    best, evidence, how, remarks = best_numbers(unknowns, groups)
    notes += design.notes + remarks
    notes += (diagnostic("default_prior_evidence", parameters=unknowns.defaulted),) if unknowns.defaulted else ()
    return PriorTuning(
        model=unknowns.model_at(best),
        log_evidence=evidence(best),
        n_groups=int(groups.max()) + 1,
        integration=how,
        _table=pd.DataFrame({"estimate": {unknowns.aliases.get(name, name): best[name] for name in unknowns.supports}}),
        _curves=_curves(unknowns, best, evidence),
        _provenance={"fingerprint": design.table.fingerprint()},
        _diagnostics=notes,
    )
