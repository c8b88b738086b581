"""Priors of several numbers together: a multivariate normal, and a Wishart for a vector response's precision."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from modinf_pymc._data.layout import NO_GROUP, Layout
from modinf_pymc._spec.expression import Expression, number
from modinf_pymc._spec.prior import Prior, make_prior
from modinf_pymc.errors import SpecError

MAX_SIZE = 60


def _operation(name: str, *arguments: Expression) -> Expression:
    return Expression("operator", name, arguments)


def _argument(prior: Prior, name: str, at: float = 1.0) -> np.ndarray:
    try:
        return np.asarray(dict(prior.arguments)[name].evaluate(dict.fromkeys(prior.names, np.float64(at))), float)
    except ValueError:
        raise SpecError(f"In the prior {prior.text!r}, the lists of {name} differ in length.") from None


def _root(prior: Prior, name: str, covered: list[str]) -> np.ndarray:
    """Give the Cholesky factor of an argument that must be a covariance matrix."""
    matrix, size = _argument(prior, name), len(covered)
    if matrix.shape != (size, size) or size > MAX_SIZE:
        raise SpecError(
            f"The prior {prior.text!r} covers {covered[:12]}, so {name} must be a {size} by {size} matrix, of up to "
            f"{MAX_SIZE} rows. The key 'coef' includes an intercept, and 'coefficients' does not."
        )
    if not np.isfinite(matrix).all() or not np.allclose(matrix, matrix.T, atol=0) or np.linalg.eigvalsh(matrix)[0] <= 0:
        raise SpecError(f"In the prior {prior.text!r}, {name} must be symmetric and positive definite.")
    return np.linalg.cholesky(matrix)


def _factor(prior: Prior) -> Expression:
    """Give what multiplies the standard deviations, where the covariance is a power of one parameter times numbers."""
    if not prior.names:
        return number(1)
    power = np.log2(_argument(prior, "cov", 2.0)[0, 0] / _argument(prior, "cov")[0, 0])
    is_power = np.allclose(_argument(prior, "cov", 0.37), 0.37**power * _argument(prior, "cov"), rtol=1e-12, atol=0)
    if len(prior.names) > 1 or dict(prior.arguments)["mu"].names or not is_power:
        raise SpecError(f"The prior {prior.text!r} may read a parameter only as a factor of cov, such as sigma ** 2.")
    return _operation("Pow", Expression("name", min(prior.names)), number(power / 2))


def _as_chain(prior: Prior, names: list[str]) -> dict[str, Prior]:
    """Write a multivariate normal as each number's normal distribution, given those before it."""
    root, mu, factor = _root(prior, "cov", names), _argument(prior, "mu"), _factor(prior)
    if mu.shape not in ((), (len(names),)) or not np.isfinite(mu).all():
        raise SpecError(f"The prior {prior.text!r} needs mu to be one finite number, or one for each of {names[:12]}.")
    mu, sds = np.broadcast_to(mu, len(names)), root.diagonal()
    slopes, found = np.tril(-sds[:, None] * np.linalg.inv(root), -1), {}
    for j, name in enumerate(names):
        mean = number(mu[j] - slopes[j] @ mu)
        for k in np.flatnonzero(slopes[j]):
            mean = _operation("Add", mean, _operation("Mult", number(slopes[j, k]), Expression("name", names[k])))
        found[name] = Prior("Normal", (("mu", mean), ("sigma", _operation("Mult", number(sds[j]), factor))), prior.text)
    return found


def _as_flat(prior: Prior, names: list[str], layout: Layout) -> dict[str, Prior]:
    spreads = [name for name in names if layout.free[name].group != NO_GROUP]
    size = sum(name.startswith("sigma[") for name in layout.slots[0])
    if prior.names or layout.shares or len(spreads) != size or len(names) != size + 1:
        raise SpecError(
            f"The prior {prior.text!r} covers every sigma and cor of one multivariate normal, so none of them can have "
            "a prior, formula or fixed value of its own, and it can read no parameter."
        )
    _root(prior, "V", spreads)
    if _argument(prior, "nu").ndim or not size - 1 < _argument(prior, "nu") < np.inf:
        raise SpecError(f"The prior {prior.text!r} needs nu to be one number above {size - 1}.")
    flat = {name: make_prior("HalfFlat") if name in spreads else make_prior("LKJCorr", 1) for name in names}
    return {name: replace(own, text=prior.text, joint=prior) for name, own in flat.items()}


def taken_apart(priors: Mapping[str, Prior], layout: Layout) -> dict[str, Prior]:
    """Give each number under a joint prior one of its own. Together they have the same density."""
    sharing: dict[tuple[int, str], list[str]] = {}
    for name, item in layout.free.items():
        if priors[name].is_joint:
            owner = item.parameter.partition("[")[0] if priors[name].distribution == "MvNormal" else "precision"
            sharing.setdefault((item.component, owner + priors[name].text), []).append(name)
    found = dict(priors)
    for names in sharing.values():
        prior = priors[names[0]]
        found |= _as_chain(prior, names) if prior.distribution == "MvNormal" else _as_flat(prior, names, layout)
    return found
