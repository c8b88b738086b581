"""Predictions for many groups: in memory, in a job, and from the command line."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import special, stats

import modinf_pymc as mi
from modinf_pymc._batch.jobs import work
from modinf_pymc._cli import main

SALES = pd.DataFrame(
    {
        "store": ["007"] * 6 + ["b"] * 6 + ["broken"] * 2,
        "day": ["Mon", "Sat"] * 7,
        "units": [1, 19, 3, 21, 2, 20, 5, 6, 6, 4, 4, 8, -1, 2],
    }
)
NEW = pd.DataFrame(
    {
        "store": ["b", "007", "new", "007", "broken", None, "007", "b"],
        "day": [*["Sat", "Sat", "Mon", "Sun", "Mon", "Mon", "Mon"], None],
    }
)
STATUSES = ["ok", "ok", "failed", "failed", "failed", "failed", "ok", "failed"]
MODELS = {"flat": {"family": "poisson", "formula": "units"}, "daily": {"family": "poisson", "formula": "units ~ day"}}
JOB = {"data": "sales.csv", "by": "store", "seed": 1, "models": MODELS, "criteria": ["aic"]}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SALES.to_csv("sales.csv", index=False)
    NEW.to_csv("new.csv", index=False)


def job(predict=None, **keys):
    asked = {} if predict is None else {"predict": {"data": "new.csv"} | predict}
    return mi.run_job(JOB | asked | keys, out="out", workers=1, update=True)


def modinf(command, code=0):
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def test_predict_many_says_why_a_row_has_no_prediction():
    table = mi.predict_many(mi.Model("poisson", "units ~ day"), SALES, NEW, by="store", quantiles=[0.1, 0.9])
    assert list(table) == ["store", "day", "model", "mean", "sd", "q0.1", "q0.9", "status", "notes"]
    assert table.status.tolist() == STATUSES
    means, sound = np.array([6, 20, 2]), table[table.status == "ok"]
    new_count = stats.nbinom(3 * means, 3 / 4)  # after three days, with the rate's uncertainty
    expected = np.transpose([means, *new_count.ppf([[0.1], [0.9]])])
    np.testing.assert_allclose(sound[["mean", "q0.1", "q0.9"]], expected, rtol=1e-6)
    np.testing.assert_allclose(sound["sd"], new_count.std(), rtol=0.002)
    for row, text in {2: "no group", 3: "'Sun'", 4: "has no fit", 5: "empty group key", 7: "missing value"}.items():
        assert text in table.notes[row]
    assert table["mean"].isna().sum() == 5


def test_predict_many_from_closed_forms():
    model = mi.Model("poisson", "units", priors={"mu": "Gamma(2, 1)"})
    table = mi.predict_many(model, SALES, {"store": ["b", "b"]}, by="store", method="exact", quantiles=0.9)
    truth = stats.nbinom(35, 7 / 8)
    np.testing.assert_allclose(table[["mean", "sd", "q0.9"]], [[truth.mean(), truth.std(), truth.ppf(0.9)]] * 2)


def test_labels_get_their_probabilities():
    data = {"g": list("aaaabb"), "y": list("uuuvuw")}
    table = mi.predict_many(mi.Model("categorical", "y"), data, {"g": ["a", "b"]}, by="g")
    np.testing.assert_allclose(table[["p[u]", "p[v]", "p[w]"]], [[0.75, 0.25, 0], [0.5, 0, 0.5]], rtol=1e-6)


def test_new_rows_that_cannot_be_used_at_all():
    model = mi.Model("poisson", "units ~ day")
    with pytest.raises(mi.DataError, match="no column 'day'"):
        mi.predict_many(model, SALES, {"store": ["b"]}, by="store")
    with pytest.raises(mi.SpecError, match="own column 'mean'"):
        mi.predict_many(model, SALES, NEW.assign(mean=1), by="store")


def test_every_model_the_best_one_and_their_average():
    every = job({}).predictions
    assert every.model.tolist() == ["flat", "daily"] * 8
    assert every.status[1::2].tolist() == STATUSES
    np.testing.assert_allclose(every["mean"][:4], [5.5, 6, 11, 20], rtol=1e-6)
    best = job({"criterion": "aic"})
    assert best.predictions.model[:2].tolist() == ["flat", "daily"]
    assert best.scores.best_aic.tolist() == ["daily", "daily", "flat", "flat"]
    np.testing.assert_allclose(best.predictions["mean"][:2], [5.5, 20], rtol=1e-6)
    y = SALES.units[6:12]
    weights = special.softmax([stats.poisson.logpmf(y, 5.5).sum() - 1, stats.poisson.logpmf(y, [5, 6] * 3).sum() - 2])
    row = job({"criterion": "aic", "average": True, "uncertainty": False}).predictions.iloc[0]
    mean = weights @ [5.5, 6]
    assert row.model == "average"
    assert (row["mean"], row.sd**2) == pytest.approx((mean, mean + weights @ (np.array([5.5, 6]) - mean) ** 2))
    assert job().predictions is None
    assert not Path("out/predictions.parquet").exists()


def test_kept_fits_and_the_command():
    with pytest.raises(mi.SpecError, match="keep = true"):
        job().fit("b", model="flat")
    assert "kept no fits" in modinf("predict out new.csv", 2).stderr
    result = job({"criterion": "aic", "average": True}, keep=True)
    assert result.fit("b").params["mu"] == pytest.approx(5.5)
    assert result.fit({"store": "007"}, model="daily", method="ml").params["day[T.Sat]"] == pytest.approx(np.log(10))
    with pytest.raises(mi.FitError, match="-1"):
        result.fit("broken", model="flat")
    with pytest.raises(mi.SpecError, match="no group"):
        result.fit(7)
    modinf("predict out new.csv --out again.parquet", 1)
    pd.testing.assert_frame_equal(pd.read_parquet("again.parquet"), result.predictions)
    printed = pd.read_csv(
        io.StringIO(modinf("predict out new.csv --no-average --no-uncertainty --quantiles 0.9", 1).stdout)
    )
    assert printed["q0.9"][:2].tolist() == stats.poisson.ppf(0.9, [5.5, 20]).tolist()


def test_a_saved_fit_predicts_and_text_stays_text():
    Path("line.csv").write_text("x,y\n0,1\n1,3\n2,2\n3,5\n4,4\n")
    Path("rows.csv").write_text('=id,x,code\n=1+1,10,007\n@a,-5,12\n"-2+3\nb",high,x1\n')
    modinf("fit line.csv --family normal --formula y~x --save fit.json")
    result = modinf("predict fit.json rows.csv", 1)
    table = pd.read_csv(io.StringIO(result.stdout), dtype={"code": str})
    assert table["'=id"].tolist() == ["'=1+1", "'@a", "'-2+3\nb"]
    assert table.code.tolist() == ["007", "12", "x1"]
    np.testing.assert_allclose(table[["x", "mean"]][:2], [[10, 9.4], [-5, -2.6]])
    assert "'high' in line 4" in table.notes[2]
    assert "1 of 3 predictions could not be made" in result.stderr
    assert "must end in" in modinf("predict fit.json rows.csv --out a.doc", 2).stderr


def test_intervals_quantities_and_penalty():
    estimates = job(quantities={"ratio": "exp(`day[T.Sat]`)"}).estimates.query("store == '007'").set_index("parameter")
    assert estimates.model.tolist() == ["flat", "daily", "daily", "daily"]
    assert estimates.n_obs.tolist() == [6] * 4
    ends = np.log(10) + stats.norm.ppf([0.025, 0.975]) * np.sqrt(1 / 6 + 1 / 60)
    np.testing.assert_allclose(estimates.loc["ratio", ["lower", "upper"]].tolist(), np.exp(ends), 1e-5)
    shares = special.expit(estimates.loc["day[T.Sat]", ["lower", "upper"]].tolist())
    drops = stats.binom.logpmf(60, 66, 60 / 66) - stats.binom.logpmf(60, 66, shares)
    np.testing.assert_allclose(2 * drops, stats.chi2.ppf(0.95, 1), 1e-5)
    shrunk = job(criteria=[], penalty=2).estimates.query("store == '007' and model == 'daily'")
    np.testing.assert_allclose(
        shrunk.estimate, mi.fit_ml(mi.Model(**MODELS["daily"]), SALES[:6], penalty=2).params, 1e-6
    )
    assert shrunk.lower.isna().all()


def test_broken_groups_come_before_harmless_limits():
    groups = {"calm1": [4, 5, 4, 5], "calm2": [7, 7, 8, 7], "closed": [0, 0, 0, 0], "wrong": [1, -2, 3, 1]}
    pd.DataFrame(groups).melt(var_name="store", value_name="units").to_csv("sales.csv", index=False)
    result = job(models={"nb": {"family": "negative_binomial", "formula": "units"}})
    assert result.attention.store.tolist() == ["wrong", "closed"]
    assert "Harmless: in 2 groups, nb has alpha = inf" in repr(result)
    assert any("The estimates of 1 group need care" in note for note in result.notes)
    report = Path("out/report.html").read_text(encoding="utf-8")
    assert report.index("wrong") < report.index("closed") < report.index("Harmless limits") < report.index("calm1")


def test_a_forecast_at_the_poisson_limit_allows_for_more_spread():
    calm = {"store": "a", "units": [4, 5, 4, 5]}
    row = mi.predict_many(mi.Model("negative_binomial", "units"), calm, {"store": ["a"]}, by="store").iloc[0]
    assert (row["status"], row["mean"]) == ("boundary", pytest.approx(4.5))
    assert row["sd"] > stats.nbinom.std(18, 4 / 5)  # what the uncertainty of a Poisson rate alone gives
    assert "harmless" not in row["notes"]


def test_a_fit_without_spread_is_no_harmless_limit():
    Path("sales.csv").write_text("store,a,b\nb,1,6\nb,2,7\nb,3,8\n")
    result = job({}, models={"life": {"family": "weibull", "formula": "interval(a, b)"}}, criteria=[])
    assert "alpha = inf" in result.predictions.notes[0]
    assert result.attention.query("store == 'b'").need.tolist() == ["boundary"]
    assert "harmless" not in (repr(result) + Path("out/report.html").read_text(encoding="utf-8")).lower()


def test_a_label_that_a_group_lacks_has_the_probability_0():
    stars = pd.DataFrame({"store": list("aaaabbbb"), "stars": [2, 2, 2, 10, 1.5, 1.5, 2, 2]})
    model, new = mi.Model("ordinal", "stars"), pd.DataFrame({"store": ["a", "b", "c"]})
    stars.to_csv("sales.csv", index=False)
    new.assign(id=1).to_csv("new.csv", index=False)
    for table in mi.predict_many(model, stars, new, by="store"), job({}, models={"m": model}).predictions:
        shares = table.filter(like="p[")
        assert list(shares) == ["p[1.5]", "p[2]", "p[10]"]
        np.testing.assert_allclose(shares, [[0, 0.75, 0.25], [0.5, 0.5, 0], [np.nan] * 3], 1e-6)
        assert "probability 0 to '1.5'" in table.notes[0]
    with pytest.raises(mi.SpecError, match=r"own column 'p\[2\]'"):
        mi.predict_many(model, stars, new.assign(**{"p[2]": 0}), by="store")


@pytest.mark.parametrize("levels", [["no", "yes"], ["1", "4+"], ["None", "some"]])
def test_a_response_is_read_as_its_levels_are_written(levels):
    cells = [levels[0]] * 3 + [levels[1], "NA", "N/A"]
    pd.DataFrame({"store": "b", "y": cells}).to_csv("sales.csv", index=False)
    models = {"m": {"family": "ordinal", "formula": "y", "levels": levels}}
    assert job(models=models, missing="drop").estimates.estimate.tolist() == pytest.approx([special.logit(0.75)])
    modinf(f"fit sales.csv --family ordinal --column y --levels {','.join(levels)} --missing drop --save fit.json")
    assert mi.load("fit.json").params.tolist() == pytest.approx([special.logit(0.75)])


def test_new_rows_are_found_by_the_columns_that_are_needed():
    Path("new.csv").write_text("store\nb\n007\n")
    assert job({}, models={"flat": MODELS["flat"]}).predictions["mean"].tolist() == pytest.approx([5.5, 11])
    with pd.ExcelWriter("new.xlsx") as book:
        pd.DataFrame({"id": [8, 9], "owner": ["x", "y"]}).to_excel(book, sheet_name="About", index=False)
        NEW[:2].assign(id=[1, 2]).to_excel(book, sheet_name="Rows", index=False)
    table = job({"data": "new.xlsx"}, models={"daily": MODELS["daily"]}).predictions
    assert table.iloc[:, :3].to_dict("list") == NEW[:2].assign(id=[1, 2]).to_dict("list")
    assert table["mean"].tolist() == pytest.approx([6, 20])


def test_a_quantity_of_a_vector_has_a_row_for_each_column():
    Path("sales.csv").write_text("store,a,b\ns,1,10\ns,2,40\ns,3,20\ns,6,30\n")
    models = {"v": {"family": "multivariate_normal", "formula": "columns(a, b)"}}
    found = job(models=models, quantities={"m": "mean()", "r": "`mu[b]` / `mu[a]`"}).estimates.set_index("parameter")
    assert found.estimate[-3:].to_dict() == pytest.approx({"m[a]": 3, "m[b]": 25, "r": 25 / 3})


def custom(rate):
    def build(data):
        import pymc as pm

        with pm.Model() as model:
            pm.Poisson("units", pm.Gamma("mu", 2, rate), observed=data["units"])
        return model

    return {"own": mi.CustomModel(build)}


def test_a_custom_model_is_fitted_again_only_when_it_changes():
    SALES[6:12].drop(columns="day").to_csv("sales.csv", index=False)
    keys = {"methods": "map", "criteria": [], "keep": True}
    assert job({}, models=custom(1), **keys).predictions["mean"][0] == pytest.approx(34 / 7)
    assert job({}, models=custom(1), **keys).n_kept == 1
    assert job(models=custom(2), **keys).fit("b").params["mu"] == pytest.approx(34 / 8)


@pytest.mark.slow
def test_kept_posteriors_predict_other_rows_without_new_draws(monkeypatch):
    keys = {"methods": "sample", "criteria": "loo", "keep": True}
    asked = {"criterion": "loo", "average": True}
    first = job(asked, **keys).predictions
    NEW[:2].to_csv("new.csv", index=False)
    monkeypatch.setattr("modinf_pymc._inference.methods.sample._sample_until_sound", None)
    pd.testing.assert_frame_equal(job(asked, **keys).predictions[["mean", "q0.5"]], first[["mean", "q0.5"]][:2])


def test_forecasts_are_made_again_with_scores_that_failed_unexpectedly(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(work, "compare_bound", lambda *arguments: 1 / 0)
        assert (job({"criterion": "aic"}).predictions["status"] == "failed").all()
    assert job({"criterion": "aic"}).predictions["mean"][:2].tolist() == pytest.approx([5.5, 20])


def test_a_prediction_says_what_is_wrong_with_its_fit():
    zeros = {"store": ["a"] * 2 + ["z"] * 2, "units": [1, 2, 0, 0]}
    table = mi.predict_many(mi.Model("poisson", "units"), zeros, {"store": ["a", "z"]}, by="store")
    assert "at the boundary, mu = 0" in table["notes"][1]
    assert "at the boundary, mu = 0" in table.attrs["notes"][0]
