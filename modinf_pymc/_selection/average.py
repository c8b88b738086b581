"""Average the models of a comparison."""

from modinf_pymc._calls import public
from modinf_pymc._results.average import Average
from modinf_pymc._results.base import listed
from modinf_pymc._results.comparison import COLUMNS, INFORMATION, Comparison
from modinf_pymc.errors import SpecError


@public
def average(comparison: Comparison, *, by: str = "evidence") -> Average:
    """Weight the models of a comparison, for `predict`.

    Parameters
    ----------
    comparison : Comparison
        It must hold the criterion that the weights need.
    by : {"evidence", "stacking", "aic", "aicc", "bic"}
        ``evidence`` weights posterior predictives by the models' probabilities. ``stacking`` finds the weights with
        the best held-out score, from ``loo`` or else another predictive criterion. The others weight the plug-in
        predictives of maximum likelihood by exp(-score / 2).

    Returns
    -------
    Average

    Examples
    --------
    >>> models = {"fair": mi.Model("bernoulli", fixed={"p": 0.5})}
    >>> models["free"] = mi.Model("bernoulli", priors={"p": "Beta(1, 1)"})
    >>> result = mi.compare(models, [1, 1, 0, 1, 1, 1, 0, 1, 0, 1], criteria=["evidence"])
    >>> round(mi.predict(mi.average(result)).prob(1), 6)
    0.57281
    """
    if not isinstance(comparison, Comparison):
        raise SpecError(f"average takes the result of compare, not {type(comparison).__name__}.")
    weights = comparison.weights(by)
    criterion = comparison._stacked_on() if by == "stacking" else by
    method = (
        "ml" if by in INFORMATION else "posterior" if criterion in ("evidence", "loo", "waic") else comparison.refit
    )
    members = {}
    for name, weight in weights[weights > 0].items():
        fits = comparison._fits[name]
        members[name] = weight, fits["exact" if method == "posterior" and "exact" in fits else method]
    table = comparison._table
    unscored, flagged = (
        list(table.index[table[COLUMNS[criterion]].isna()]),
        [name for name in members if table.loc[name, "notes"]],
    )
    notes = [f"{listed(unscored)} had no score on {criterion}, and so got weight 0."] * bool(unscored)
    notes += [f"The comparison has notes on {listed(flagged)}, which this average draws on."] * bool(flagged)
    return Average(by=by, seed=comparison.seed, _weights=weights.to_dict(), _members=members, _notes=tuple(notes))
