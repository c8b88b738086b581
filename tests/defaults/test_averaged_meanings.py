"""An average has no number for a parameter whose meaning differs between its models; elpds share one divisor."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from oracles import close
from scipy import stats

import modinf_pymc as mi

RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"x": RNG.normal(size=40), "z": RNG.normal(size=40), "g": list("abcd") * 10})
ROWS["y"] = RNG.gamma(5, np.exp(0.3 * ROWS.x))
ROWS["count"] = RNG.poisson(ROWS.y)


def averaged(models, rows=ROWS):
    return mi.average(mi.compare(models, rows, criteria=["aic"]), by="aic")


def test_two_codings_of_a_category():
    rows = {"g": list("aabb"), "y": [10.0, 12, 20, 22]}
    average = averaged([mi.Model("normal", "y ~ g"), mi.Model("normal", "y ~ 0 + g")], rows)
    table = mi.intervals(average, seed=1)
    assert table.drop("sigma")[["estimate", "lower", "upper"]].isna().all(axis=None)
    assert "different ways" in table.loc["g[T.b]", "notes"]
    assert table.loc["sigma", "estimate"] == close(1)
    assert np.isnan(mi.intervals(average, "2 * `g[T.b]`", seed=1)["estimate"].item())
    assert mi.effects(average, seed=1)["estimate"].item() == close(10)


@pytest.mark.parametrize(
    ("first", "second", "without"),
    [
        (mi.Model("normal", "y ~ x + z"), mi.Model("normal", "y ~ offset(x) + z"), {"x"}),
        (mi.Model("normal", "y ~ x"), mi.Model("gamma", "y ~ x"), {"Intercept", "x"}),
        (mi.Model("gamma", "y ~ x"), mi.Model("weibull", "y ~ x"), {"Intercept", "alpha"}),
        (mi.Model("lognormal", "y ~ x"), mi.Model("gamma", "y ~ x"), {"Intercept"}),
        (mi.Model("normal", "y ~ x"), mi.Model("student_t", "y ~ x"), {"sigma"}),
        (mi.Model("poisson", "count ~ x"), mi.Model("negative_binomial", "count ~ x + z"), set()),
    ],
)
def test_only_what_changes_its_meaning_is_nan(first, second, without):
    estimates = mi.intervals(averaged([first, second]), seed=1)["estimate"]
    assert set(estimates.index[estimates.isna()]) == without


def test_a_search_over_nested_categories():
    rows = ROWS.assign(half=np.where(ROWS.g < "c", "first", "second"))
    result = mi.search(mi.Model("normal", "y ~ x + g + half"), rows)
    assert set(result.mean.index[result.mean.isna()]) == {"g[T.c]", "g[T.d]", "half[T.second]"}
    assert "stand in for one another" in " ".join(result.notes)


def test_a_difference_in_elpd_has_the_divisor_of_an_elpd():
    scores = {}
    for formula in ("y ~ x", "y ~ 1"):
        fit = smf.ols(formula, ROWS[:30]).fit()
        scores[formula] = stats.norm.logpdf(ROWS.y[30:], fit.predict(ROWS[30:]), np.sqrt(fit.ssr / 30))
    models = {formula: mi.Model("normal", formula) for formula in scores}
    result = mi.compare(models, ROWS, criteria=["holdout"], folds=[(range(30), range(30, 40))], refit="ml")
    assert result.table.loc["y ~ x", "elpd_holdout_se"] == close(10 * stats.sem(scores["y ~ x"]))
    assert result.differences("holdout")["se"].max() == close(10 * stats.sem(scores["y ~ x"] - scores["y ~ 1"]))
