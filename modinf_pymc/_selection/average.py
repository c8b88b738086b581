"""Average the models of a comparison."""

from modinf_pymc._calls import public
from modinf_pymc._diagnostics import diagnostic
from modinf_pymc._results.average import Average
from modinf_pymc._results.base import require
from modinf_pymc._selection.comparison import Comparison, weighting_criterion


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
    require(comparison, Comparison, "average takes the result of compare")
    weights, criterion, table = comparison.weights(by), weighting_criterion(comparison, by), comparison.table
    method, members, notes = comparison.refit if criterion.fit == "refit" else criterion.fit, {}, []
    for name, weight in weights[weights > 0].items():
        fits = comparison.fits[name]
        members[name] = weight, fits["exact" if method == "posterior" and "exact" in fits else method]
    if unscored := list(table.index[table[criterion.column].isna()]):
        notes.append(diagnostic("zero_weight", models=unscored, criterion=criterion.name))
    if flagged := [name for name in members if table.loc[name, "notes"]]:
        notes.append(diagnostic("members_have_notes", models=flagged))
    return Average(by=by, seed=comparison.seed, _weights=weights.to_dict(), _members=members, _diagnostics=tuple(notes))
