"""Default prediction intervals allow for the uncertainty of an estimate, against closed forms and true coverage."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from oracles import close
from scipy import stats

import modinf_pymc as mi
from modinf_pymc._cli import main

D = {"x": [0, 1, 2, 3, 4], "y": [1, 3, 2, 5, 4]}
LINE = mi.Model("normal", "y ~ x")
AT_10 = stats.t(3, 9.4, np.sqrt(1.2 * (1 + 1 / 5 + 64 / 10)))  # R's predict.lm gives -0.21 to 19.01
PLUG_IN = stats.norm(9.4, np.sqrt(0.72))
ENDS = ["q0.025", "q0.975"]


def test_only_the_interval_of_a_line_is_widened():
    fit = mi.fit_ml(LINE, D)
    found = mi.predict(fit, {"x": [10]})
    assert np.ravel(found.interval()) == close(AT_10.interval(0.95))
    assert found.summary().to_numpy()[0] == close([9.4, *AT_10.interval(0.95)])
    assert np.ravel([found.sd(), found.quantile(0.9), found.logprob(8)]) == close(
        [PLUG_IN.std(), PLUG_IN.ppf(0.9), PLUG_IN.logpdf(8)]
    )
    assert found.notes == []
    assert np.ravel(mi.predict(fit, {"x": [10]}, uncertainty=False).interval()) == close(PLUG_IN.interval(0.95))


def test_many_groups_and_the_command_have_the_same_interval(tmp_path):
    table = mi.predict_many(LINE, D | {"g": "a"}, {"g": ["a"], "x": [10]}, by="g")
    assert table[["mean", "sd", *ENDS]].to_numpy()[0] == close([9.4, AT_10.std(), *AT_10.interval(0.95)])
    mi.save(mi.fit_ml(LINE, D), tmp_path / "fit.json")
    (tmp_path / "new.csv").write_text("x\n10\n")
    for flags, expected in (([], AT_10), (["--no-uncertainty"], PLUG_IN)):
        names = [str(tmp_path / name) for name in ("fit.json", "new.csv", "out.parquet")]
        CliRunner().invoke(main, ["predict", *names[:2], "--out", names[2], *flags])
        assert pd.read_parquet(names[2])[ENDS].to_numpy()[0] == close(expected.interval(0.95))


def test_a_spread_that_does_not_exist_is_nan():
    four = {"g": "a", "x": [0, 1, 2, 3], "y": [1, 3, 2, 5]}  # Student's t on 2 df
    row = mi.predict_many(LINE, four, {"g": ["a"], "x": [1]}, by="g").iloc[0]
    assert (np.isnan(row["sd"]), np.isfinite(row["q0.975"]), row["status"]) == (True, True, "ok")


def test_the_band_of_a_plot_is_the_prediction_interval():
    mi.plot(mi.fit_ml(LINE, D), kind="band")
    (band,) = [own for own in plt.gcf().axes[0].collections if own.get_label() == "95% of new values"]
    assert band.get_paths()[0].vertices[:, 1].max() == close(stats.t(3, 4.6, np.sqrt(1.2 * 1.6)).ppf(0.975))
    plt.close("all")


def test_an_average_mixes_the_models_t_distributions():
    average = mi.average(mi.compare({"line": LINE, "flat": mi.Model("normal", "y ~ 1")}, D, criteria=["aic"]), by="aic")
    ends = np.ravel(mi.predict(average, {"x": [2]}).interval())
    each = stats.t([[3], [4]], 3, np.sqrt([[1.2 * 1.2], [2.5 * 1.2]]))
    assert average.weights[["line", "flat"]].to_numpy() @ each.cdf(ends) == close([0.025, 0.975])


def test_known_and_new_groups_have_their_effects_variance():
    rng, g = np.random.default_rng(0), np.repeat(range(200), 2)
    fit = mi.fit_ml(
        mi.Model("normal", "y ~ 1 + (1 | g)"), {"g": g, "y": 2 * rng.normal(size=200)[g] + rng.normal(size=400)}
    )
    _, sigma, sd = fit.params
    lower, upper = mi.predict(fit, {"g": [0, 999]}).interval()
    expected = np.sqrt(sigma**2 + np.array([1 / (2 / sigma**2 + 1 / sd**2), sd**2]))
    assert (upper - lower) / (2 * 1.96) == close(expected, 0.02)  # the parameters add about 1%


@pytest.mark.parametrize(
    ("model", "y", "expected"),
    [
        (mi.Model("exponential"), [0.2, 0.5, 0.9, 1.4, 2.3, 3.9], stats.lomax(6, scale=9.2)),
        (mi.Model("gamma", fixed={"alpha": 2}), [1.0, 2.0, 4.0], stats.betaprime(2, 6, scale=7)),
    ],
)
def test_a_scale_family_has_its_exact_interval(model, y, expected):
    assert expected.cdf(mi.predict(mi.fit_ml(model, y)).interval()) == close([0.025, 0.975], 0, 0.002)


def test_a_map_estimate_has_the_posteriors_interval():
    fit = mi.fit_map(mi.Model("poisson", priors={"mu": "Gamma(3, 1)"}), [14, 9])
    assert mi.predict(fit).interval() == stats.nbinom(26, 3 / 4).interval(0.95)


def test_a_ridge_penalty_counts_as_a_normal_prior():
    model, data = mi.Model("normal", "y ~ 0 + x", fixed={"sigma": 1}), {"x": [1.0, 2.0], "y": [1.0, 3.0]}
    expected = stats.norm(4 * 7 / 8, np.sqrt(1 + 16 / 8))
    ends = np.ravel(mi.predict(mi.fit_ml(model, data, penalty=3), {"x": [4]}).interval())
    assert expected.cdf(ends) == close([0.025, 0.975], 0, 0.002)


def test_a_rate_of_zero_is_still_uncertain():
    fit = mi.fit_ml(mi.Model("poisson"), [0, 0, 0])
    assert (fit.status, mi.predict(fit).mean()) == ("boundary", 0)
    assert mi.predict(fit).interval().upper in (1, 2)  # Jeffreys' prior gives P(y > 1) = 2.6%


def test_ten_days_of_counts_cover_even_where_alpha_is_infinite():
    truth, rng, covered = stats.nbinom(10, 10 / 18), np.random.default_rng(1), {"ok": [], "boundary": []}
    for _ in range(60):
        fit = mi.fit_ml(mi.Model("negative_binomial"), truth.rvs(10, random_state=rng))
        ends = [mi.predict(fit, uncertainty=own).interval() for own in (None, False)]
        covered[fit.status].append([truth.cdf(upper) - truth.cdf(lower - 1) for lower, upper in ends])
    default, plug_in = np.mean(covered["boundary"], axis=0)
    assert plug_in < 0.9 < 0.93 < default
    assert np.mean(covered["ok"], axis=0)[0] > 0.93


@pytest.mark.parametrize("family", ["poisson", "normal", "negative_binomial"])
def test_a_forecast_that_rests_on_an_unidentified_coefficient_is_nan(family):
    found = mi.predict(mi.fit_ml(mi.Model(family, "y ~ promo"), {"y": [4, 6, 5, 7], "promo": 0}), {"promo": [0, 1]})
    answers = np.array([found.mean(), *found.interval(), found.prob(5), found.cdf(5), found.sd(), found.draws(1)[0]])
    assert (np.isnan(answers) == [False, True]).all()
    assert found.mean()[0] == close(5.5)
    assert "row 1 are NaN: they rest on promo" in found.notes[0]


def test_collinear_columns_keep_the_forecasts_that_they_determine():
    fit = mi.fit_ml(mi.Model("normal", "y ~ x + z"), D | {"z": [0, 2, 4, 6, 8]})
    lower, upper = mi.predict(fit, {"x": [10, 10], "z": [20, 0]}).interval()
    assert ([lower[0], upper[0]], np.isnan(upper[1])) == (close(AT_10.interval(0.95)), True)


@pytest.mark.parametrize("average", [False, True])
def test_a_job_falls_back_to_the_best_model_that_can_predict_a_row(tmp_path, average):
    (tmp_path / "sales.csv").write_text("store,day,y\na,2024-01-01,2\na,2024-01-02,40\na,2024-01-03,9\n")
    (tmp_path / "next.csv").write_text("store,day\na,2024-01-04\na,2024-01-09\n")
    (tmp_path / "job.toml").write_text(
        'data = "sales.csv"\nby = ["store"]\ncriteria = ["aic"]\nkeep = true\n'
        '[models.flat]\nfamily = "poisson"\nformula = "y ~ 1"\n'
        '[models.weekday]\nfamily = "poisson"\nformula = "y ~ weekday(day)"\n'
        f'[predict]\ndata = "next.csv"\ncriterion = "aic"\naverage = {str(average).lower()}\n'
    )
    table = mi.run_job(tmp_path / "job.toml", out=tmp_path / "out", workers=1).predictions
    assert table["mean"].tolist() == close([17, 40], 1e-4)
    assert table["model"].tolist() == (["average"] * 2 if average else ["flat", "weekday"])
    assert "predict this row" in table["notes"][0]
    names = [str(tmp_path / name) for name in ("out", "next.csv", "again.parquet")]
    CliRunner().invoke(main, ["predict", *names[:2], "--out", names[2]])
    assert pd.read_parquet(names[2])["mean"].tolist() == close([17, 40], 1e-4)
    (tmp_path / "next.csv").write_text("store,day\na,2024-01-05\n")  # the scores are kept, and only one fit is at hand
    updated = mi.run_job(tmp_path / "job.toml", out=tmp_path / "out", update=True, workers=1)
    assert updated.predictions["mean"].tolist() == close([17])
