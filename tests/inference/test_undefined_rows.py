"""Rows whose predicted parameter is outside its range give NaN, and harm no other row or picture."""

import io
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import optimize, stats

import modinf_pymc as mi
from modinf_pymc._data.distribution import ResponseDistribution
from modinf_pymc._results.weighted import WeightedDistributions

FALLING = {"x": [0, 1, 2, 3, 4], "y": [12, 9, 8, 4, 3]}
FAMILIES = {"poisson": stats.poisson, "gamma": stats.gamma, "cauchy": lambda scale: stats.cauchy(scale=scale)}


@dataclass(frozen=True, eq=False, kw_only=True)
class StandIn(ResponseDistribution):
    """A distribution with one positive parameter, draws by rows. It gives NaN wherever that is negative."""

    family: Any
    rows: np.ndarray
    n_rows = property(lambda self: len(self.rows))

    def with_rows(self, index):
        return replace(self, rows=self.rows[index])

    def observed(self, index):
        return self.logpdf(np.array(FALLING["y"])[self.rows[index]], index)

    def _at(self, index):
        return self.family(self.values[:, self.rows[index]])

    def logpdf(self, x, index):
        return self._at(index).logpmf(x) if self.discrete else self._at(index).logpdf(x)

    def cdf(self, x, index):
        return self._at(index).cdf(x)

    def sf(self, x, index):
        return self._at(index).sf(x)

    def quantile(self, q, index):
        return self._at(index).ppf(q)

    def mean(self, index):
        return self._at(index).mean()

    def variance(self, index):
        return self._at(index).var()

    def support(self, index):
        return np.full(len(index), self.family(1).ppf(0) + self.discrete), np.full(len(index), np.inf)

    def bracket(self, q, index):
        first = self._at(index).ppf(q)[0]
        return first, first

    def draw(self, picks, rng):
        return self.family(self.values[picks][:, self.rows]).ppf(rng.random((len(picks), self.n_rows)))


def predictive_of(family, *models, new_rows=True):
    """Put stand-ins of equal weight in the place of a real prediction's distribution."""
    tables = [np.atleast_2d(values).astype(float) for values in models]
    rows = np.arange(tables[0].shape[1])
    fit = mi.fit_ml(mi.Model("poisson" if family == "poisson" else "gamma", "y ~ x"), FALLING)
    shared = {"family": FAMILIES[family], "rows": rows, "discrete": family == "poisson"}
    members = tuple((1 / len(tables), StandIn(values=values, **shared)) for values in tables)
    return replace(mi.predict(fit, {"x": rows} if new_rows else None, seed=1), _weighted=WeightedDistributions(members))


def drawn(result, **options):
    ax = mi.plot(result, ax=Figure().add_subplot(), **options)
    ax.figure.savefig(io.BytesIO(), format="raw", dpi=30)
    return ax


def curve(ax, label):
    (line,) = (line for line in ax.lines if line.get_label().startswith(label))
    return np.asarray(line.get_xydata()).T


def heading(ax):
    return ax.get_title().replace("\n", " ")


def mixture_quantile(mixture, q):
    """Give the quantile of equally likely components, which a frozen distribution holds."""
    if mixture.dist.name == "poisson":
        return next(k for k in range(100) if mixture.cdf(k).mean() >= q)
    return optimize.brentq(lambda x: mixture.cdf(x).mean() - q, -1e3, 1e3)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "models",
    [
        pytest.param([[3, -1, 9]], id="an estimate"),
        pytest.param([[[3, -1, 9], [4, -2, 7]]], id="every draw"),
        pytest.param([[[3, 1, 9], [4, -2, 7]]], id="a draw that the bracket misses"),
        pytest.param([[3, 1, 9], [4, -2, 7]], id="one model of an average"),
    ],
)
def test_only_the_undefined_row_is_nan(family, models):
    found = predictive_of(family, *models)
    values = np.vstack(models)[:, [0, 2]]
    truth = FAMILIES[family](values)
    density = (truth.pmf(2) if family == "poisson" else truth.pdf(2)).mean(axis=0)
    low, high = ([mixture_quantile(FAMILIES[family](row), q) for row in values.T] for q in (0.025, 0.975))
    for result, (first, last) in [
        (found.mean(), truth.mean().mean(axis=0)),
        (found.prob(2), density),
        (found.logprob(2), np.log(density)),
        (found.cdf(2), truth.cdf(2).mean(axis=0)),
        (found.interval().lower, low),
        (found.interval().upper, high),
        (found.summary()["97.5%"], high),
    ]:
        assert_allclose(result, [first, np.nan, last], rtol=1e-8)
    draws = found.draws(4000)
    assert (np.isnan(draws) == [False, True, False]).all()
    assert_allclose((draws[:, [0, 2]] <= 2).mean(axis=0), truth.cdf(2).mean(axis=0), atol=0.04)
    assert "NaN" in repr(found)


def test_a_single_draw_from_an_average_is_nan_whichever_model_it_picks():
    found = predictive_of("poisson", [3, 1], [4, -2])
    assert all(np.isnan(replace(found, seed=seed).draws(1)[0, 1]) for seed in range(10))


@pytest.mark.parametrize(
    ("family", "fixed", "truth"),
    [("poisson", {}, stats.poisson(7)), ("gamma", {"alpha": 2}, stats.gamma(2, scale=3.5))],
)
def test_the_interval_past_an_identity_links_wall(family, fixed, truth):
    model = mi.Model(family, "y ~ x", link="identity", fixed={"Intercept": 11, "x": -2, **fixed})
    found = mi.predict(mi.fit_ml(model, FALLING), {"x": [2, 9]}).interval()
    assert_allclose(np.transpose(found), [truth.interval(0.95), [np.nan, np.nan]])


def test_a_quantile_that_scipy_cannot_give_is_searched_for():
    mean = 1e13
    found = mi.predict(mi.exact(mi.Model("poisson", fixed={"mu": mean}), [1])).interval()
    assert_allclose((np.array(found) - mean) / mean**0.5, stats.norm.interval(0.95), atol=1e-3)


@pytest.mark.parametrize("kind", ["band", "rows"])
@pytest.mark.parametrize(
    ("family", "centre", "expected"),
    [("poisson", "mean", [9, 6, 3, 1]), ("gamma", "mean", [9, 6, 3, 1]), ("cauchy", "median", [0, 0, 0, 0])],
)
def test_undefined_rows_are_marked_gaps(kind, family, centre, expected):
    ax = drawn(predictive_of(family, [9, 6, 3, 1, -1, -3]), kind=kind)
    assert_allclose(curve(ax, centre)[1], [*expected, np.nan, np.nan], atol=1e-9)
    assert_allclose(curve(ax, "no prediction")[0], [4, 5])
    assert ax.get_xlim()[1] >= 5


@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_fit_and_qq_leave_undefined_rows_out(family):
    found = predictive_of(family, [12, 9, 6, -1, 3], new_rows=False)
    truth = FAMILIES[family]([12, 9, 6, 3])
    ax = drawn(found, kind="fit")
    x, y = curve(ax, "fitted")
    assert y.max() > 0.05
    assert_allclose(y, (truth.pmf if family == "poisson" else truth.pdf)(x[:, None]).mean(axis=1))
    assert "out of range" in heading(ax)
    ax = drawn(found, kind="qq")
    levels, seen = stats.norm.cdf(curve(ax, "data")[1]), np.array([12, 9, 8, 3])
    assert (levels <= np.sort(truth.cdf(seen)) + 1e-9).all()
    assert (levels >= np.sort(truth.cdf(seen - 1 if family == "poisson" else seen)) - 1e-9).all()
    assert "out of range" in heading(ax)


@pytest.mark.parametrize("family", ["poisson", "gamma"])
def test_every_row_undefined(family):
    new, training = predictive_of(family, [-1, -2]), predictive_of(family, [-1] * 5, new_rows=False)
    assert np.isnan(new.summary()).all(axis=None)
    assert_allclose(curve(drawn(new), "no prediction")[0], [0, 1])
    assert np.isnan(curve(drawn(training, kind="fit"), "fitted")[1]).all()
    for result, kind in [(new, "fit"), (training, "qq")]:
        with pytest.raises(mi.SpecError, match="in every row a parameter is out of range"):
            drawn(result, kind=kind)
