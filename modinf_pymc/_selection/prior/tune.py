"""`tune_prior`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from modinf_pymc._backend.bind import bind, gaps_for
from modinf_pymc._backend.problem import ML
from modinf_pymc._calls import public
from modinf_pymc._data.table import gaps, make_table, without_gaps
from modinf_pymc._diagnostics import Diagnostics, diagnostic
from modinf_pymc._inference.methods.estimate import estimate
from modinf_pymc._reference.pooled import pooled_evidence
from modinf_pymc._results.tuning import PriorTuning
from modinf_pymc._selection.prior.closed_form import LogEvidence, maximise, moved
from modinf_pymc._selection.prior.unknowns import Unknowns
from modinf_pymc._spec.model import CustomModel, Model, for_columns
from modinf_pymc.errors import FitError, ModinfError, SpecError

CURVE = np.linspace(-2, 2, 21)  # distances on the unbounded scale

type Found = tuple[dict[str, float], LogEvidence, str, Diagnostics]  # the numbers, and how the evidence was computed


def _in_closed_form(unknowns: Unknowns, groups: np.ndarray) -> Found | None:
    if (pooled := pooled_evidence(unknowns.design_at(unknowns.start), groups)) is None:
        return None

    def evidence(values: Mapping[str, float]) -> float:
        try:
            found = pooled(unknowns.design_at(values))
        except ModinfError:  # these numbers make no prior
            return -np.inf
        return found if np.isfinite(found) else -np.inf

    guesses = [0.0, *(float(own) for own in unknowns.design.guesses.values.values() if not np.ndim(own))]
    best, notes = maximise(evidence, unknowns.supports, unknowns.start, guesses)
    return best, evidence, "closed form", notes


def _by_integration(unknowns: Unknowns, groups: np.ndarray) -> Found:
    """Fit the hierarchical model by maximum likelihood, with the groups' parameters as its latent variables."""
    from modinf_pymc._backend.spec.hierarchy import hierarchical_model

    model, latent = hierarchical_model(unknowns.design, groups, unknowns.supports, unknowns.start)
    fit = estimate(bind(CustomModel(model, integrate=latent), None), ML)
    names = fit._bound.names

    def evidence(values: Mapping[str, float]) -> float:
        return float(fit._bound.log_likelihood(np.array([[values[name] for name in names]]))[0])

    best = {
        name: float(
            np.clip(value, 1e-12, 1e12) if fit.status == "boundary" and unknowns.supports[name] != "real" else value
        )
        for name, value in zip(names, fit._point, strict=True)
    }
    return best, evidence, str(fit.integration), fit._diagnostics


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
    groups = np.zeros(len(design.table), int)
    if codes is not None:
        is_whole = len(codes) == len(groups)
        groups = pd.factorize(codes if is_whole else codes[_kept_rows(design.model, data)])[0]
    best, evidence, how, remarks = _in_closed_form(unknowns, groups) or _by_integration(unknowns, groups)
    if not np.isfinite(list(best.values())).all() or not np.isfinite(top := evidence(best)):
        raise FitError(f"The evidence has no finite maximum. {' '.join(map(str, remarks))}")
    notes += design.notes + remarks
    notes += (diagnostic("default_prior_evidence", parameters=unknowns.defaulted),) if unknowns.defaulted else ()
    return PriorTuning(
        model=unknowns.model_at(best),
        log_evidence=top,
        n_groups=int(groups.max()) + 1,
        integration=how,
        _table=pd.DataFrame({"estimate": {unknowns.aliases.get(name, name): best[name] for name in unknowns.supports}}),
        _curves=_curves(unknowns, best, evidence),
        _provenance={"fingerprint": design.table.fingerprint()},
        _diagnostics=notes,
    )
