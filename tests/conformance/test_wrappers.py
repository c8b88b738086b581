"""Every family under every wrapper, against SciPy. A seeded sample of the pairs runs by default."""

import itertools
import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from oracles import EVERY_FAMILY as FAMILIES
from oracles import close, log_density
from scipy import integrate, stats

import modinf_pymc as mi

WITHOUT_TAILS = ("bernoulli", "categorical", "uniform")
WRAPPERS = ("below", "above", "between", "by row", "censored", "mixture", "hurdle", "inflated", "hurdle above")
SAMPLED = 4


def plain(family):
    truth, make, _ = FAMILIES[family]
    return make(**truth)


def is_discrete(family):
    return hasattr(plain(family), "logpmf")


def suits(family, wrapper):
    if family in WITHOUT_TAILS:
        return False
    if family == "zero_inflated_poisson":
        return wrapper in WRAPPERS[:5]
    if wrapper == "mixture":
        return family not in ("gev", "generalized_pareto", "pareto")
    if wrapper == "inflated":
        return is_discrete(family)
    return not wrapper.startswith("hurdle") or (plain(family).support()[0] >= 0 and family != "gev")


PAIRS = [(family, wrapper) for family in FAMILIES for wrapper in WRAPPERS if suits(family, wrapper)]
QUICK = np.random.default_rng(14).choice(len(PAIRS), SAMPLED, replace=False)
pairs = pytest.mark.parametrize(
    ("family", "wrapper"),
    [pytest.param(*pair, marks=() if i in QUICK else pytest.mark.slow) for i, pair in enumerate(PAIRS)],
)


@dataclass
class Oracle:
    """A spec's options and true values, and its distribution, put together from SciPy's by the definitions."""

    family: str
    options: dict
    truth: dict
    parts: list  # shares and SciPy distributions
    lower: float = -np.inf
    upper: float = np.inf
    extra_zeros: float = 0.0

    @property
    def discrete(self):
        return is_discrete(self.family)

    def whole_cdf(self, y):
        return self.extra_zeros * (y >= 0) + sum(share * part.cdf(y) for share, part in self.parts)

    def mass(self, lower=None):
        lower = self.lower if lower is None else lower
        return self.whole_cdf(np.float64(self.upper)) - self.whole_cdf(lower - np.float64(self.discrete))

    def cdf(self, y):
        return (self.whole_cdf(np.minimum(y, self.upper)) - self.whole_cdf(self.lower - self.discrete)) / self.mass()

    def density(self, y, lower=None):
        with np.errstate(divide="ignore", over="ignore"):
            own = sum(share * np.exp(log_density(part, y)) for share, part in self.parts)
        if self.extra_zeros:
            own = (
                np.where(y == 0, self.extra_zeros + own * self.discrete, own)
                if self.discrete
                else np.where(y == 0, self.extra_zeros, own)
            )
        return own / self.mass(lower)

    def expectation(self, function):
        if self.discrete:
            y = np.arange(max(self.lower, 0), min(self.upper, 500) + 1)
            return function(y) @ self.density(y)
        ends = np.concatenate([part.ppf([0, 0.01, 0.2, 0.5, 0.8, 0.99, 1]) for _, part in self.parts])
        ends = np.unique(np.clip(ends, self.lower, self.upper))
        pieces = [
            integrate.quad(lambda y: function(y) * self.density(y), a, b, epsabs=1e-11)[0]
            for a, b in itertools.pairwise(ends)
        ]
        return sum(pieces) + function(0.0) * self.extra_zeros / self.mass()

    def simulate(self, n, seed=0):
        """Draw from the whole, and keep what could be seen."""
        rng = np.random.default_rng(seed)
        if self.options.get("zeros"):
            y = self.parts[0][1].rvs(size=8 * n, random_state=rng)
            y = y[y > 0] if self.options["zeros"] == "hurdle" else y
            y = y * (rng.random(len(y)) < self.truth["psi"])
        else:
            each = [part.rvs(size=round(8 * n * share), random_state=rng) for share, part in self.parts]
            y = rng.permutation(np.concatenate(each))
        return y[(y >= self.lower) & (y <= self.upper)][:n].astype(float)

    def model(self, formula="y", *, fixed=False, **changes):
        known = self.truth if fixed else {name: value for name, value in self.truth.items() if name == "n"}
        return mi.Model(self.family, formula, fixed=known, **self.options | changes)


def oracle(family, wrapper):
    (truth, make, _), twin = FAMILIES[family], plain(family)
    sample = twin.rvs(size=2000, random_state=np.random.default_rng(0))
    lower, upper = map(float, np.quantile(sample, [0.2, 0.9], method="lower"))
    if is_discrete(family):
        lower = max(lower, sample.min() + 1.0)
    bounds = {"above": {"upper": upper}, "below": {"lower": lower}, "hurdle above": {"upper": upper}}
    bounds |= {"by row": {"lower": lower}, "hurdle": {}, "inflated": {}}
    bounds = bounds.get(wrapper, {"lower": lower, "upper": upper})
    options = {"truncate": bounds}
    if wrapper == "mixture":
        components = [truth, {name: value if name == "n" else 1.5 * value for name, value in truth.items()}]
        components.sort(key=lambda own: own.get("mu", make(**own).mean()))
        values = {f"{name}[{j}]": own[name] for j, own in enumerate(components) for name in own if name != "n"}
        values |= {"w": [0.3, 0.7]} | {name: value for name, value in truth.items() if name == "n"}
        parts = [(share, make(**own)) for share, own in zip([0.3, 0.7], components, strict=True)]
        return Oracle(family, options | {"components": 2}, values, parts, **bounds)
    if wrapper in WRAPPERS[:5]:
        return Oracle(family, options, truth, [(1.0, twin)], **bounds)
    kind = wrapper.split()[0]
    share = 0.7 / (twin.sf(0) if kind == "hurdle" else 1)
    return Oracle(
        family, options | {"zeros": kind}, truth | {"psi": 0.7}, [(share, twin)], **bounds, extra_zeros=1 - share
    )


def rows(own, wrapper, n):
    """Give a formula, further options, data, and each row's likelihood."""
    y = own.simulate(n)
    if wrapper == "by row":
        entry = np.where(np.arange(n) % 3, own.lower, np.nan)
        y = np.where(np.isnan(entry), plain(own.family).rvs(size=n, random_state=np.random.default_rng(1)), y)
        likelihood = own.density(y, np.nan_to_num(entry, nan=-np.inf))
        return "y", {"truncate": {"lower": "entry"}}, pd.DataFrame({"y": y, "entry": entry}), likelihood
    if wrapper in ("censored", "hurdle above"):
        stop = np.where(np.arange(n) % 2, np.quantile(y[y < own.upper], 0.7, method="lower"), np.inf)
        seen, y = y <= stop, np.minimum(y, stop)
        likelihood = np.where(seen, own.density(y), 1 - own.cdf(y))
        return "censored(y, seen)", {}, pd.DataFrame({"y": y, "seen": seen}), likelihood
    return "y", {}, pd.DataFrame({"y": y}), own.density(y)


@pairs
def test_density_draws_and_round_trip(family, wrapper):
    own = oracle(family, wrapper)
    formula, changes, frame, likelihood = rows(own, wrapper, 40)
    model = own.model(formula, fixed=True, **changes)
    assert mi.Model.from_dict(json.loads(json.dumps(model.to_dict()))) == model
    assert mi.fit_ml(model, frame).loglik == close(np.log(likelihood).sum(), 1e-8)

    predictive, y = mi.prior_predictive(own.model(fixed=True), seed=1), own.simulate(40)
    assert predictive.prob(y) == close(own.density(y), 1e-9)
    assert predictive.cdf(y) == close(own.cdf(y), 1e-9, 1e-13)
    assert predictive.sf(y) == close(1 - own.cdf(y), 1e-9, 1e-13)
    assert own.expectation(np.ones_like) == close(1, 1e-7)
    assert predictive.cdf([own.lower - 1, own.upper]).tolist() == [0, 1]
    assert predictive.prob([own.lower - 1, own.upper + 1]).tolist() == [0, 0]
    mean = own.expectation(lambda y: y)
    assert predictive.mean() == close(mean, 1e-5)
    assert predictive.sd() ** 2 == close(own.expectation(lambda y: (y - mean) ** 2), 1e-4)
    for q in (0.02, 0.45, 0.99):
        found = predictive.quantile(q)
        assert own.cdf(found - (1 if own.discrete else 1e-7)) < q <= own.cdf(found) + 1e-9
    draws = np.sort(mi.predict(mi.fit_ml(own.model(fixed=True), {"y": y}), seed=1).draws(1000))
    assert own.lower <= draws[0] <= draws[-1] <= own.upper
    shares = np.searchsorted(draws, draws, side="right") / len(draws)
    assert np.abs(shares - own.cdf(draws)).max() < stats.kstwo(len(draws)).isf(1e-5)


def recoverable(own):
    """Give what truncation hides: the lower end of a Pareto, and the share of zeros."""
    return {name: own.truth[name] for name in ("m", "psi") if name in own.truth and own.lower > 0}


def free_fit(own, wrapper, n, method, **options):
    formula, changes, frame, likelihood = rows(own, wrapper, n)
    spec = own.model(formula, **changes).to_dict()
    known = recoverable(own)
    if wrapper == "mixture":  # such overlapping components would need far more rows
        known = {name: value for name, value in own.truth.items() if name != "w"}
    model = mi.Model.from_dict(spec | {"fixed": spec.get("fixed", {}) | known})
    truth = own.truth | {"w[0]": 0.3, "w[1]": 0.7}
    return method(model, frame, **options), truth, np.log(likelihood).sum()


@pairs
def test_recovery_by_maximum_likelihood(family, wrapper):
    fit, truth, at_truth = free_fit(oracle(family, wrapper), wrapper, 3000, mi.fit_ml)
    assert fit.status == "ok" or (wrapper, fit.status) == ("mixture", "boundary"), fit.notes
    assert -1e-6 < 2 * (fit.loglik - at_truth) < stats.chi2(fit.n_params + 1).isf(1e-5)
    errors = (fit.params - pd.Series(truth)[fit.params.index].astype(float)) / fit.stderr
    assert (errors.dropna().abs() < 5).all()


@pytest.mark.slow
@pytest.mark.parametrize(("family", "wrapper"), PAIRS)
def test_recovery_by_nuts(family, wrapper):
    # A window on the middle of a GEV barely tells its three parameters apart, so its chains mix slowly.
    draws = 3000 if (family, wrapper) == ("gev", "between") else 1000
    posterior, truth, _ = free_fit(oracle(family, wrapper), wrapper, 600, mi.sample, draws=draws, chains=2, seed=1)
    assert posterior.status == "ok", posterior.notes
    errors = (posterior.mean - pd.Series(truth)[posterior.mean.index].astype(float)) / posterior.sd
    assert (errors.abs() < 5).all()
