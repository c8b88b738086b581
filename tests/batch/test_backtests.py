import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats

import modinf_pymc as mi
from modinf_pymc._batch.series.naive import seasonal_naive
from modinf_pymc._batch.series.tabulated import Tabulated, tabulate
from modinf_pymc._batch.series.times import read_times, step_of
from modinf_pymc._data.table import make_table

WHEN = {"time": "date", "horizon": 4, "origins": 3}
SCORES = ["log_score", "crps", "mae", "coverage", "n"]


def sales(days=(40, 33), seed=0):
    rng = np.random.default_rng(seed)
    frames = [
        pd.DataFrame({"store": f"s{i}", "date": pd.date_range("2025-01-01", periods=n)}) for i, n in enumerate(days)
    ]
    rows = pd.concat(frames, ignore_index=True)
    rows["x"] = rng.normal(size=len(rows)).round(3)
    rows["units"] = rng.poisson(rng.gamma(4, np.exp(2 + 0.3 * rows["x"]) / 4))
    rows["y"] = rng.gamma(3, np.exp(0.3 * rows["x"])).round(4)
    return rows.sample(frac=1, random_state=0, ignore_index=True)


def crps_by_definition(predictive, y, discrete):
    if discrete:
        grid = np.arange(400)[:, None]
        return ((predictive.cdf(grid) - (grid >= y)) ** 2).sum(axis=0)
    below = integrate.quad_vec(lambda t: predictive.cdf(y - t) ** 2, 0, 60, epsrel=1e-5)[0]
    return below + integrate.quad_vec(lambda t: predictive.sf(y + t) ** 2, 0, 200, epsrel=1e-5)[0]


def plain_loop(model, rows, response):
    found, dates = [], np.sort(rows["date"].unique())
    for start in (-12, -8, -4):
        test = rows[rows["date"].isin(dates[start:][:4])]
        fit, y = mi.fit_ml(model, rows[rows["date"] < dates[start]]), test[response].to_numpy()
        p = mi.predict(fit, test, uncertainty=True, seed=0)
        lower, upper = p.interval()
        crps = crps_by_definition(p, y, response == "units")
        found.append([p.logprob(y), crps, abs(y - p.quantile(0.5)), (lower <= y) & (y <= upper)])
    return [*np.mean(found, axis=(0, 2)), 12]


@pytest.mark.parametrize(
    ("family", "formula"),
    [
        ("negative_binomial", "units ~ scale(x) + days(date)"),
        ("poisson", "units"),
        ("normal", "y ~ x + weekday(date)"),
        pytest.param("gamma", "y ~ x", marks=pytest.mark.extended),
        pytest.param("zero_inflated_poisson", "units", marks=pytest.mark.extended),
    ],
)
def test_a_backtest_is_a_plain_loop_of_fits_and_predictions(family, formula):
    rows, model = sales(), mi.Model(family, formula)
    table = mi.backtest({"m": model}, rows, by="store", **WHEN).set_index(["model", "store"])
    for store, own in rows.groupby("store"):
        expected = plain_loop(model, own, formula.split()[0])
        # With a gamma's shape, the points of the importance sample turn with the last digits of the estimate.
        error = 3e-3 if family == "gamma" else 5e-4
        np.testing.assert_allclose(table.loc[("m", store), SCORES].astype(float), expected, rtol=error)


@pytest.mark.parametrize("share", [False, True])
def test_a_row_after_an_origin_changes_no_forecast_from_it(share, monkeypatch):
    from modinf_pymc._batch.backtests import scores

    forecasts, real = {}, scores.predict

    def recorded(fit, rows, **options):
        found = real(fit, rows, **options)
        forecasts[min(rows.columns["date"]), len(fit._bound.table)] = found.quantile(0.9), found.mean()
        return found

    monkeypatch.setattr(scores, "predict", recorded)
    rows = sales((40, 33, 38, 36))
    priors = {"Intercept": "Normal(m, s)", "scale(x)": "Normal(0, 1)"} if share else {}
    model = mi.Model("normal", "y ~ scale(x)", priors=priors, fixed={"sigma": 2})
    rows["y"] += 3 * rows["store"].str[1].astype(int)
    mi.backtest(model, rows, by="store", share=share, seed=1, **WHEN | {"origins": 2})
    before, changed_day = dict(forecasts), pd.Timestamp("2025-02-03")
    rows.loc[(rows["store"] == "s0") & (rows["date"] == changed_day), "y"] = 500
    rows.loc[(rows["store"] == "s0") & (rows["date"] == "2025-02-08"), "x"] = 30
    mi.backtest(model, rows, by="store", share=share, seed=1, **WHEN | {"origins": 2})
    same = {key: np.array_equal(own, forecasts[key]) for key, own in before.items()}
    assert sum(origin <= changed_day for origin, _ in same) >= 5
    assert all(own for (origin, _), own in same.items() if origin <= changed_day)
    assert not all(same.values())


def test_a_level_that_first_comes_after_the_origin_is_not_scored_and_is_named():
    rows = pd.DataFrame({"t": range(10), "k": list("ababababac"), "y": [3, 5, 4, 6, 2, 5, 3, 7, 4, 9]})
    row = mi.backtest(mi.Model("poisson", "y ~ k"), rows, time="t", horizon=2, origins=2).iloc[0]
    assert row["n"] == 3
    assert "1 of 4 rows" in row["notes"]
    assert "'c'" in row["notes"]


def test_short_and_bad_series_spoil_no_other():
    rows = sales((30, 3, 30, 7)).astype({"date": str})
    rows.loc[rows.index[rows["store"] == "s2"][3], "date"] = "soon"
    table = mi.backtest({"m": mi.Model("poisson", "units")}, rows, by="store", **WHEN).query("model == 'm'")
    assert table["n"].tolist() == [12, 0, 0, 4]
    assert table["status"].tolist() == ["ok", "failed", "failed", "ok"]
    for notes, cause in zip(table["notes"][1:], ["more than 4 times", "'soon'", "only 1 origin"], strict=True):
        assert cause in notes


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ([mi.Model("poisson", "units"), mi.Model("normal", "y")], {}, "one response"),
        (mi.Model("categorical", "units"), {}, "labels"),
        (mi.Model("poisson", "units"), {"horizon": 0}, "horizon"),
        (mi.Model("poisson", "units"), {"time": "day"}, "day"),
        (mi.Model("poisson", "units"), {"share": True}, "free names"),
        (mi.Model("poisson", "units", priors={"mu": "Gamma(a, b)"}), {"share": True, "method": "ml"}, "ignores priors"),
    ],
)
def test_refusals(models, options, message):
    with pytest.raises(mi.ModinfError, match=message):
        mi.backtest(models, sales(), by="store", **WHEN | options)


def test_the_naive_forecast_is_that_of_the_textbook():
    y = np.array([3.0, 8, 5, 4, 10, 5, 2, 7])
    naive = seasonal_naive(np.arange(8.0), y, np.arange(8.0, 12), 3, discrete=False)
    sigma = np.sqrt(np.mean((y[3:] - y[:-3]) ** 2))
    np.testing.assert_allclose([naive.centre, naive.sd], [[5, 2, 7, 5], sigma * np.sqrt([1, 1, 1, 2])])
    seen, first = np.full(4, 6.0), stats.norm(5, sigma)
    expected = integrate.quad(lambda x: (first.cdf(x) - (x >= 6)) ** 2, -30, 40, points=[6])[0]
    np.testing.assert_allclose([naive.crps(seen)[0], naive.logprob(seen)[0]], [expected, first.logpdf(6)])
    counts, k = seasonal_naive(np.arange(8.0), y, np.arange(8.0, 12), 3, discrete=True), np.arange(60)
    np.testing.assert_allclose(counts.crps(seen)[0], ((first.cdf(k + 0.5) - (k >= 6)) ** 2).sum(), rtol=1e-6)
    np.testing.assert_allclose(np.exp(counts.logprob(seen)[0]), first.cdf(6.5) - first.cdf(5.5))


@pytest.mark.parametrize(
    ("family", "fixed", "law"),
    [
        ("gamma", {"alpha": 0.4, "beta": 2}, stats.gamma(0.4, scale=0.5)),
        ("lognormal", {"mu": 0, "sigma": 1.5}, stats.lognorm(1.5)),
        ("student_t", {"mu": 1e6, "sigma": 2, "nu": 3}, stats.t(3, 1e6, 2)),
        ("poisson", {"mu": 5000}, stats.poisson(5000)),
        ("poisson", {"mu": 0.05}, stats.poisson(0.05)),
    ],
)
def test_a_kept_forecast_has_the_scores_of_its_distribution(family, fixed, law):
    fit = mi.fit_ml(mi.Model(family, fixed=fixed), [law.ppf(0.6)])
    kept = Tabulated.from_bytes(tabulate(mi.predict(fit, uncertainty=False)._weighted)[0].to_bytes())
    levels = special.ndtr(z := np.linspace(-7, 7, 20_001))
    quantiles = law.ppf(levels)
    for y in law.ppf([1e-4, 0.3, 0.9, 1 - 1e-5]):
        pinball = 2 * ((y < quantiles) - levels) * (quantiles - y)
        np.testing.assert_allclose(kept.crps(y), np.trapezoid(pinball * stats.norm.pdf(z), z), rtol=1e-2)
        middle = (law.cdf(y) + law.cdf(y - (family == "poisson"))) / 2
        np.testing.assert_allclose(kept.normal_score(y), special.ndtri(middle), atol=0.1)


def test_quantiles_by_recursion_are_those_of_the_cdf():
    fit = mi.fit_ml(mi.Model("negative_binomial", "units ~ x"), sales((25,)))
    predictive = mi.predict(fit, {"x": [-3, 0, 2]}, uncertainty=True, seed=0)
    table = predictive._weighted.cdf_table
    np.testing.assert_allclose(table, predictive.cdf(np.arange(len(table))[:, None]), atol=1e-11)
    quantile = predictive.quantile(0.975)
    assert (predictive.cdf(quantile - 1) < 0.975).all()
    assert (predictive.cdf(quantile) >= 0.975).all()


@pytest.mark.parametrize(
    ("frequency", "zone", "season"),
    [("D", None, 7), ("D", "Europe/Paris", 7), ("B", None, 7), ("h", "Europe/Paris", 24), ("W", None, 52)]
    + [(frequency, None, season) for frequency, season in {"MS": 12, "ME": 12, "QS": 4, "YE": 1, "15min": 96}.items()],
)
def test_the_next_times_follow_the_calendar(frequency, zone, season):
    dates = pd.date_range(end="2025-04-01", periods=45, freq=frequency, tz=zone)
    times = read_times(make_table(pd.DataFrame({"t": dates[:40].delete(9)})), "t").distinct()
    assert list(step_of(times).following(times, 5)) == list(dates[40:])
    assert step_of(times).season == season


def test_daily_text_keeps_its_step_across_a_change_of_the_clocks():
    dates = pd.date_range("2025-03-20", periods=20, tz="Europe/London")
    assert step_of(read_times(make_table({"t": [own.isoformat() for own in dates]}), "t")).season == 7


def test_months_as_six_digits_are_refused():
    rows = {"t": [202510, 202511, 202512, 202601], "y": [1, 2, 3, 4]}
    with pytest.raises(mi.DataError, match="2025-12"):
        mi.backtest(mi.Model("poisson", "y"), rows, time="t", horizon=1, origins=1)
