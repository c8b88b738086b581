"""What the pictures show, against SciPy."""

import io

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import special, stats

import modinf_pymc as mi

FLIPS = [1, 1, 0, 1, 1, 1, 0, 1, 0, 1]
COIN = mi.Model("bernoulli", priors={"p": "Beta(2, 3)"})
Y = np.random.default_rng(1).normal(5, 2, 40)
X = np.linspace(0, 10, 40)
LINE = pd.DataFrame({"x": X, "y": 100 + 3 * X + Y, "z": np.cos(X), "g": ["a", "b"] * 20})


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def draws():
    return mi.sample(COIN, FLIPS, seed=1)


@pytest.fixture(scope="module")
def comparison():
    models = {f"mu {mu}": mi.Model("normal", fixed={"mu": mu, "sigma": 2}) for mu in (5, 6)}
    models["wrong"] = mi.Model("beta", fixed={"alpha": 1, "beta": 1})
    priors = {"mu 5": 0.1, "mu 6": 0.8, "wrong": 0.1}
    return mi.compare(models, Y, criteria=["aic", "loo", "evidence"], model_priors=priors, seed=1)


def drawn(result, **options):
    """Plot, and render too, since that is when matplotlib reads labels and lays them out."""
    axes = mi.plot(result, **options)
    np.ravel(axes)[0].figure.savefig(io.BytesIO(), format="raw", dpi=30)
    return axes


def artist(ax, label):
    (found,) = (own for own, text in zip(*ax.get_legend_handles_labels(), strict=True) if text.startswith(label))
    return found


def curve(ax, label):
    return np.asarray(artist(ax, label).get_xydata()).T


def edges(band):
    """Give the x values of a filled band, and its lower and upper edges."""
    ends = pd.DataFrame(band.get_paths()[0].vertices).groupby(0)[1].agg(["min", "max"])
    return ends.index.to_numpy(), ends["min"].to_numpy(), ends["max"].to_numpy()


def heights(ax, label="data"):
    return [bar.get_height() for bar in artist(ax, label)]


def names(ax):
    return [text.get_text() for text in ax.get_yticklabels()]


def test_prior_likelihood_and_posterior(draws):
    ax = drawn(draws)
    for label, distribution in [("prior", stats.beta(2, 3)), ("exact posterior", stats.beta(9, 6))]:
        x, y = curve(ax, label)
        assert_allclose(y, distribution.pdf(x), atol=1e-9)
    x, y = curve(ax, "likelihood")
    assert_allclose(y / y.max(), stats.binom.pmf(7, 10, x) / stats.binom.pmf(7, 10, 0.7), atol=1e-4)
    assert_allclose([curve(ax, name)[0, 0] for name in ("ML", "MAP")], [0.7, 8 / 13], rtol=1e-6)
    assert curve(ax, "mean")[0, 0] == pytest.approx(0.6, abs=0.01)
    density, bins, _ = artist(ax, "posterior draws").get_data()
    assert_allclose(np.cumsum(density * np.diff(bins)), stats.beta(9, 6).cdf(bins[1:]), atol=0.04)


def test_profile_likelihood_of_two_parameters():
    model = mi.Model("normal", priors={"mu": "Normal(0, 10 * sigma)", "variance": "InverseGamma(2, 2)"})
    of_mu, of_variance, of_sigma = drawn(mi.exact(model, Y))
    x, y = curve(of_mu, "profile")
    assert_allclose(y / y.max(), (1 + (x - Y.mean()) ** 2 / Y.var()) ** -20, atol=2e-3)
    x, y = curve(of_sigma, "profile")
    expected = stats.norm.logpdf(Y[:, None], Y.mean(), x).sum(axis=0)
    assert_allclose(y / y.max(), np.exp(expected - expected.max()), atol=2e-3)
    x, y = curve(of_variance, "prior")
    assert_allclose(y, stats.invgamma(2, scale=2).pdf(x))


def test_a_likelihood_far_from_the_posterior_is_not_blown_up():
    ax = drawn(mi.exact(mi.Model("poisson", priors={"mu": "Gamma(100, 100)"}), [30, 40]))
    assert curve(ax, "likelihood")[1].max() < 1e-9
    assert "35, is off the scale" in ax.get_title().replace("\n", " ")


def test_trace_draws_every_chain_on_the_callers_axes(draws):
    ax = Figure().add_subplot()
    assert drawn(draws, kind="trace", ax=ax) is ax
    assert_allclose([line.get_ydata() for line in ax.lines], draws.idata["posterior"]["p"])
    assert not plt.get_fignums()


def test_weighted_counts():
    counts = np.array([109, 65, 22, 3, 1])
    ax = drawn(mi.fit_ml(mi.Model("poisson", "k", weights="n"), {"k": range(5), "n": counts}))
    x, y = curve(ax, "fitted")
    assert_allclose(y, stats.poisson.pmf(x, 0.61), rtol=1e-6)
    assert_allclose(heights(ax)[:5], counts / 200)


def test_masses_lie_on_whole_numbers_where_the_model_is_wider_than_the_data():
    x, y = curve(drawn(mi.fit_ml(mi.Model("poisson"), [20, 22, 25, 29])), "fitted")
    assert {20, 29} < set(x)
    assert_allclose(y, stats.poisson.pmf(x, 24), rtol=1e-6)


def test_large_counts_are_binned():
    ax = drawn(mi.exact(mi.Model("poisson", fixed={"mu": 1e6}), stats.poisson.rvs(1e6, size=99, random_state=1)))
    x, y = curve(ax, "posterior predictive")
    half = (x[1] - x[0]) / 2
    assert_allclose(y, stats.poisson.cdf(x + half, 1e6) - stats.poisson.cdf(x - half, 1e6), atol=1e-9)
    assert sum(heights(ax)) == pytest.approx(1)


@pytest.mark.parametrize(("shift", "unit"), [(0, 1), (0, 1e-9), (1e9, 1e-2)])
def test_density_and_quantiles_at_any_scale(shift, unit):
    data = shift + unit * Y
    fit, distribution = mi.fit_ml(mi.Model("normal"), data), stats.norm(data.mean(), data.std())
    ax = drawn(fit)
    x, y = curve(ax, "fitted")
    assert_allclose(y * unit, distribution.pdf(x) * unit, atol=1e-4)
    density, bins, _ = artist(ax, "data").get_data()
    assert density @ np.diff(bins) == pytest.approx(1)
    assert np.ptp(ax.get_xlim()) < 2 * np.ptp(data)
    x, y = curve(drawn(fit, kind="qq"), "data")
    assert_allclose(y, np.sort(data), rtol=0)
    assert_allclose(distribution.cdf(x), (np.arange(40) + 0.5) / 40, atol=1e-4)


def test_an_outlier_off_the_scale_is_counted():
    ax = drawn(mi.fit_ml(mi.Model("normal", fixed={"mu": 5, "sigma": 2}), [*Y, 1e6]))
    assert ax.get_xlim()[1] < 20
    assert "1 of 41 values" in ax.get_title()


def test_a_transformed_response_is_drawn_on_its_own_scale():
    fit = mi.fit_ml(mi.Model("normal", "log(y)", fixed={"mu": 1, "sigma": 0.5}), {"y": np.exp(Y / 4)})
    x, y = curve(drawn(fit), "fitted")
    assert_allclose(y, stats.lognorm(0.5, scale=np.e).pdf(x), atol=1e-12)


def test_labels_are_drawn_as_text():
    ax = drawn(mi.exact(mi.Model("categorical", priors={"p": "Dirichlet([1, 1])"}), ["$x^$", "_b", "_b"]), kind="fit")
    assert [text.get_text() for text in ax.get_xticklabels()] == [r"\$x^\$", "_b"]
    assert_allclose(heights(ax), [1 / 3, 2 / 3])
    assert_allclose(curve(ax, "posterior predictive")[1], [2 / 5, 3 / 5])


def test_censored_data_gets_kaplan_meier():
    data = {"t": [1, 2, 2, 3, 5, 8, 8, 9], "e": [1, 1, 0, 0, 1, 1, 1, 0]}
    ax = drawn(mi.fit_ml(mi.Model("exponential", "censored(t, e)", fixed={"lam": 0.2}), data))
    expected = stats.ecdf(stats.CensoredData.right_censored(data["t"], np.equal(data["e"], 0))).sf
    x, y = curve(ax, "data (Kaplan")
    assert_allclose(y, expected.evaluate(x))
    x, y = curve(ax, "fitted")
    assert_allclose(y, stats.expon(scale=5).sf(x))


def test_a_band_matches_least_squares():
    fit, line = mi.fit_ml(mi.Model("normal", "y ~ x"), LINE), stats.linregress(X, LINE["y"])
    residuals = (LINE["y"] - line.intercept - line.slope * X).to_numpy()
    ax = drawn(fit)
    x, low, high = edges(artist(ax, "95% of new"))
    leverage = (1 + (x - X.mean()) ** 2 / X.var()) / len(X)
    new_row = stats.t(len(X) - 2, line.intercept + line.slope * x, residuals.std(ddof=2) * np.sqrt(1 + leverage))
    assert_allclose([low, high], new_row.interval(0.95), 1e-6)
    assert_allclose(artist(ax, "data").get_offsets(), LINE[["x", "y"]])
    assert_allclose(curve(drawn(fit, kind="qq"), "data")[1], np.sort(residuals / residuals.std()), atol=1e-5)
    x, y = curve(drawn(fit, kind="fit"), "fitted")
    assert_allclose(y, stats.norm.pdf(x[:, None], LINE["y"] - residuals, residuals.std()).mean(axis=1), atol=1e-7)
    x, y = curve(drawn(mi.predict(fit, {"x": [30, 20]})), "mean")
    assert_allclose([x, y], [[20, 30], line.intercept + line.slope * np.array([20, 30])], rtol=1e-6)


def test_a_band_holds_other_columns_and_splits_by_level():
    fixed = {"Intercept": 1, "x": 2, "z": 5, "g[T.b]": 10, "sigma": 1}
    fit = mi.fit_ml(mi.Model("normal", "y ~ x + z + g", fixed=fixed), LINE)
    ax = drawn(fit, x="x")
    x, y = curve(ax, "g = b")
    assert_allclose(y, 11 + 2 * x + 5 * np.sort(LINE["z"])[19])
    assert "z = " in ax.get_title().replace("\n", " ")
    with pytest.raises(mi.SpecError, match="x=: one of x, z and g"):
        mi.plot(fit, kind="band")


def test_successes_are_drawn_as_shares_of_their_trials():
    model = mi.Model("binomial", "k ~ x", fixed={"n": "n", "Intercept": -1, "x": 0.5})
    ax = drawn(mi.fit_ml(model, {"x": [0, 2, 4], "n": [10, 20, 50], "k": [3, 10, 35]}))
    x, low, high = edges(artist(ax, "95% of new"))
    assert_allclose([low * 20, high * 20], stats.binom.interval(0.95, 20, special.expit(x / 2 - 1)))
    assert_allclose(artist(ax, "data").get_offsets()[:, 1], [0.3, 0.5, 0.7])


def test_a_band_along_the_number_of_trials():
    model = mi.Model("binomial", "k", fixed={"n": "n", "p": 0.3})
    x, y = curve(drawn(mi.fit_ml(model, {"n": [10, 20, 50], "k": [3, 5, 16]}), x="n"), "mean")
    assert_allclose([x, y], np.outer([1, 0.3], range(10, 51)))


def test_coefficients_leave_a_large_intercept_off_the_scale():
    ax, line = drawn(mi.fit_ml(mi.Model("normal", "y ~ x"), LINE), kind="coefficients"), stats.linregress(X, LINE["y"])
    assert names(ax) == ["Intercept", "x", "sigma"]
    expected = stats.t.interval(0.95, 38, line.slope, line.stderr)
    assert_allclose(ax.collections[0].get_segments()[1][:, 0], expected, rtol=1e-5)
    assert ax.get_xlim()[1] < 10
    assert names(ax.child_axes[0])[0].startswith(f"{line.intercept:.1f}")


def test_infinite_and_unbounded_estimates():
    ax = drawn(mi.fit_ml(mi.Model("negative_binomial"), [2, 3, 2, 3, 2]), kind="coefficients")
    lower = mi.intervals(mi.fit_ml(mi.Model("negative_binomial"), [2, 3, 2, 3, 2])).loc["alpha", "lower"]
    assert names(ax.child_axes[0])[1] == f"∞ [{lower:.4g}, ∞]"
    assert "boundary" in ax.get_title()
    constant = mi.fit_ml(mi.Model("normal"), [3.0, 3.0, 3.0])
    assert "unbounded" in drawn(constant).get_title()
    with pytest.raises(mi.SpecError, match="cannot predict"):
        mi.plot(constant, kind="fit")


def test_criteria_with_paired_errors(comparison):
    gaps = stats.norm.logpdf(Y, 5, 2) - stats.norm.logpdf(Y, 6, 2)
    axes = drawn(comparison)
    for ax, factor in zip(axes, [2, 1, 1], strict=True):
        assert_allclose(ax.containers[0][0].get_xdata().astype(float), [0, factor * gaps.sum(), np.nan], atol=1e-9)
        assert names(ax.child_axes[0])[2] == "no score"
    assert np.ptp(axes[1].containers[0][2][0].get_segments()[1][:, 0]) / 2 == pytest.approx(gaps.std() * 40**0.5, 0.02)
    ax = drawn(comparison, ax=Figure().add_subplot())
    assert_allclose([own[0].get_xdata()[1] for own in ax.containers], gaps.sum())
    assert names(ax) == ["mu 5", "mu 6", "wrong (failed)"]


def test_probabilities_and_the_averaged_density(comparison):
    expected = special.softmax([stats.norm.logpdf(Y, mu, 2).sum() + np.log(p) for mu, p in [(5, 0.1), (6, 0.8)]])
    ax = drawn(comparison, kind="probabilities")
    assert_allclose([bar.get_width() for bar in ax.patches], [*expected, 0])
    x, y = curve(drawn(mi.average(comparison)), "averaged")
    assert_allclose(y, stats.norm.pdf(x[:, None], [5, 6], 2) @ expected)
    x, y = curve(drawn(comparison, kind="fit"), "mu 6")
    assert_allclose(y, stats.norm.pdf(x, 6, 2))


def test_validation_curve():
    tuning = mi.tune_penalty(mi.Model("normal", fixed={"sigma": 2}), Y[:8], penalties=[1, 0, 0.01], folds=8, seed=1)
    x, y = np.asarray(artist(drawn(tuning), "±1")[0].get_xydata()).T
    means = (Y[:8].sum() - Y[:8, None]) / (7 + 4 * x)
    assert list(x) == [0, 0.01, 1]
    assert_allclose(y, stats.norm.logpdf(Y[:8, None], means, 2).sum(axis=0), rtol=1e-6)


def test_claimed_against_true():
    claims = {"ml": "sum(x) / n", "mean": "(sum(x) + 2) / (n + 5) + 0.25"}
    wrong, right = drawn(mi.check_derivation(COIN, claims=claims, trials=8, seed=1))
    true, claimed = curve(wrong, "trial fails")
    assert_allclose(claimed - true, 0.25, atol=1e-5)
    assert_allclose(*curve(right, "trial agrees"), atol=1e-5)
    assert wrong.get_title().startswith("mean: fail")


def test_calibration_ranks():
    report = mi.calibrate(COIN, n=5, posterior="Beta(1000, 1)", trials=40, seed=1)
    ax = drawn(report, parameter="p")
    assert heights(ax, "trials") == [40, 0, 0, 0]
    band = artist(ax, "99%").get_data()
    assert (band.baseline[0], band.values[0]) == stats.binom.interval(0.99, 40, 0.25)


def test_checks_show_failures(draws):
    report = mi.verify(draws, against=mi.exact(COIN, [0] * 10))
    ax = drawn(report)
    assert [bar.get_width() > 1 for bar in ax.patches] == list(report.table["verdict"] == "fail")
    assert names(ax)[0] == "p mean"


def test_a_custom_model():
    import pymc as pm

    def build(data):
        with pm.Model() as model:
            pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=data)
        return model

    x, y = curve(drawn(mi.fit_ml(mi.CustomModel(build), [1, 2, 6])), "fitted")
    assert_allclose(y, stats.poisson.pmf(x, 3), rtol=1e-5)


def test_a_prior_predictive_needs_no_data():
    x, y = curve(drawn(mi.prior_predictive(mi.Model("poisson", priors={"mu": "Gamma(2, 1)"}))), "prior")
    assert_allclose(y, stats.nbinom.pmf(x, 2, 0.5))
    ax = drawn(mi.prior_predictive(mi.Model("categorical", priors={"p": "Dirichlet([1, 3])"})))
    assert_allclose(curve(ax, "prior")[1], [0.25, 0.75])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "band"}, "kinds are 'posterior', 'coefficients', 'trace', 'fit', 'qq'"),
        ({"kind": ["fit"]}, "no picture"),
        ({"parameter": "q"}, "no parameter 'q'"),
        ({"kind": "fit", "parameter": "p"}, "parameter= acts only on"),
        ({"kind": "trace", "x": "t"}, "x= acts only on"),
        ({"x": "t"}, "no predictor"),
        ({"ax": "left"}, "ax must be"),
    ],
)
def test_bad_options(draws, options, message):
    with pytest.raises(mi.SpecError, match=message):
        mi.plot(draws, **options)
    assert not plt.get_fignums()


def test_only_results_are_drawn():
    with pytest.raises(mi.SpecError, match="not a Model"):
        mi.plot(COIN)


def test_nothing_global_changes(draws):
    plt.figure()  # pyplot settles on its backend here
    style, state = dict(mpl.rcParams), np.random.get_state()[1].copy()
    for kind in ("posterior", "coefficients", "trace", "fit", "qq"):
        ax = Figure().add_subplot()
        assert mi.plot(draws, kind=kind, ax=ax) is ax
        assert ax.get_xlabel()
    assert dict(mpl.rcParams) == style
    assert (np.random.get_state()[1] == state).all()
    assert len(plt.get_fignums()) == 1
