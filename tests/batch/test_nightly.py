"""Jobs that backtest, share priors, total their forecasts and monitor them."""

import shutil
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import modinf_pymc as mi
from modinf_pymc._batch.monitor import drift
from modinf_pymc._batch.running import monitoring
from modinf_pymc._batch.running.predict_saved import predict_saved
from modinf_pymc._batch.sharing import history
from modinf_pymc._data.files.options import Options

FLAT = {"family": "poisson", "formula": "units"}
SHARED = FLAT | {"priors": {"mu": "Gamma(a, b)"}}
NO_FLAGS = Options((), (), *[None] * 7)
TABLES = ["estimates", "failures", "predictions", "totals", "backtest", "priors", "monitor"]


def sales(rates, days, seed=0, start="2025-01-01"):
    days = np.broadcast_to(days, len(rates))
    dates = pd.date_range(start, periods=days.max()).strftime("%Y-%m-%d")
    store = np.repeat(np.arange(len(rates)), days)
    rows = pd.DataFrame({"store": [f"s{i:03}" for i in store], "date": np.concatenate([dates[-n:] for n in days])})
    return rows.assign(units=np.random.default_rng(seed).poisson(np.asarray(rates)[store]))


def run(folder, rows, out="out", **keys):
    rows.to_csv(folder / "sales.csv", index=False)
    job = {"data": folder / "sales.csv", "by": "store", "seed": 1, "models": {"m": FLAT}} | keys
    return mi.run_job(job, out=folder / out, update=True, workers=1)


def files(out):
    return {str(path): path.read_bytes() for path in out.rglob("*") if path.is_file()}


def test_a_jobs_backtest_is_that_of_the_function_and_chooses_the_model(tmp_path):
    rows = sales([8, 8, 8], [42, 42, 3])
    is_busy = (pd.to_datetime(rows["date"]).dt.day_of_week > 4) & (rows["store"] == "s001")
    rows["units"] *= 1 + 3 * is_busy
    models, when = {"flat": FLAT, "week": FLAT | {"formula": "units ~ weekday(date)"}}, {"horizon": 7, "origins": 2}
    predict = {"time": "date", "horizon": 2, "criterion": "backtest"}
    result = run(tmp_path, rows, models=models, backtest={"time": "date", **when}, predict=predict, keep=True)
    specs = {name: mi.Model.from_dict(own) for name, own in models.items()}
    expected = mi.backtest(specs, rows, by="store", time="date", **when)
    pd.testing.assert_frame_equal(result.backtest[list(expected)], expected)
    assert result.predictions["model"].tolist() == ["flat"] * 2 + ["week"] * 2 + ["flat"] * 2
    assert result.predictions["date"].astype(str).tolist() == ["2025-02-12", "2025-02-13"] * 3
    assert "unscored_choice" in result.predictions["codes"].iloc[-1]
    report = (result.out / "report.html").read_text()
    assert report.index("CRPS over naive") < report.index("The number of groups with each status")
    result.predictions[["store", "date"]].to_csv(tmp_path / "next.csv", index=False)
    again = predict_saved(str(result.out), str(tmp_path / "next.csv"), NO_FLAGS, {}, None)
    pd.testing.assert_frame_equal(again[["model", "mean", "q0.975"]], result.predictions[["model", "mean", "q0.975"]])
    averaged = run(
        tmp_path, rows, models=models, backtest={"time": "date", **when}, predict=predict | {"average": True}
    )
    assert averaged.backtest.groupby("store")["weight"].sum()[:2].tolist() == pytest.approx([1, 1])


def test_a_total_allows_for_the_parameters_that_its_rows_share(tmp_path):
    rows, model = sales([6], 5), FLAT | {"priors": {"mu": "Gamma(2, 1)"}}
    predict = {"time": "date", "horizon": 20, "total": True}
    total = run(tmp_path, rows, models={"m": model}, methods="exact", predict=predict).totals.iloc[0]
    law = stats.nbinom(2 + rows["units"].sum(), 6 / 26)
    assert total[["n", "mean"]].tolist() == pytest.approx([20, law.mean()])
    assert total[["sd", "q0.025", "q0.975"]].tolist() == pytest.approx([law.std(), *law.interval(0.95)], rel=0.04)


def test_a_total_of_a_linear_model_is_students_t(tmp_path):
    y = np.random.default_rng(0).normal(size=12)
    rows, models = pd.DataFrame({"store": "a", "t": range(12), "y": y}), {"m": {"family": "normal", "formula": "y"}}
    total = run(tmp_path, rows, models=models, predict={"time": "t", "horizon": 30, "total": True}).totals.iloc[0]
    law = stats.t(11, 30 * y.mean(), y.std(ddof=1) * np.sqrt(30 + 30**2 / 12))
    assert total[["q0.025", "q0.975"]].tolist() == pytest.approx(law.interval(0.95), abs=0.15 * law.std())


def test_a_total_of_an_autoregression_has_its_covariances(tmp_path):
    noise = np.random.default_rng(0).normal(size=300)
    rows = pd.DataFrame({"store": "a", "t": range(300), "y": pd.Series(noise).ewm(alpha=0.2, adjust=False).mean()})
    predict = {"time": "t", "horizon": 6, "total": True, "uncertainty": False}
    result = run(tmp_path, rows, models={"m": {"family": "normal", "formula": "y ~ ar(t)"}}, predict=predict)
    phi = result.estimates.set_index("parameter").loc["ar[1]", "estimate"]
    expected = result.predictions["sd"][0] * np.linalg.norm(np.cumsum(phi ** np.arange(6)))
    assert result.totals["sd"][0] == pytest.approx(expected, rel=0.04)


def test_a_horizon_needs_predictors_that_are_functions_of_the_time(tmp_path):
    rows, models = sales([5], 9).assign(promo=1), {"m": FLAT | {"formula": "units ~ promo"}}
    with pytest.raises(mi.SpecError, match="also reads 'promo'"):
        run(tmp_path, rows, models=models, predict={"time": "date", "horizon": 2})


@pytest.mark.parametrize("piece", [2000, 15])
def test_shared_priors_are_those_of_tune_prior_and_serve_a_new_group(tmp_path, monkeypatch, piece):
    monkeypatch.setattr(history, "PIECE_GROUPS", piece)
    rows = sales(np.r_[[8] * 15, np.random.default_rng(1).gamma(4, 2, 35)], 6)
    (tmp_path / "next.csv").write_text("store\ns020\nnew\n")
    with_bad_group = pd.concat([rows, pd.DataFrame({"store": ["bad"], "units": [-1]})])
    result = run(tmp_path, with_bad_group, models={"m": SHARED}, share=True, predict={"data": tmp_path / "next.csv"})
    a, b = result.priors["estimate"]
    assert [a, b] == pytest.approx(
        list(mi.tune_prior(mi.Model.from_dict(SHARED), rows, by="store").best.values()), 0.01
    )
    laws = [stats.nbinom(a + rows["units"][120:126].sum(), (b + 6) / (b + 7)), stats.nbinom(a, b / (b + 1))]
    expected = [[law.mean(), law.std(), law.ppf(0.975)] for law in laws]
    np.testing.assert_allclose(result.predictions[["mean", "sd", "q0.975"]], expected)
    assert result.failures["store"].tolist() == ["bad"]


@pytest.mark.extended
def test_a_shared_regression_predicts_levels_that_a_short_group_has_not_seen(tmp_path, monkeypatch):
    rows = sales(np.exp(np.random.default_rng(0).normal(2, 0.5, 12)), [20] * 11 + [1])
    rows["kind"] = np.where(rows.index % 2, "x", "y")
    rows["units"] *= np.where(rows["kind"] == "y", 2, 1)
    model = FLAT | {"formula": "units ~ kind", "priors": {"Intercept": "Normal(m, s)", "kind": "Normal(k, 0.1)"}}
    (tmp_path / "next.csv").write_text("store,kind\ns011,x\ns011,y\nnew,x\nnew,y\n")
    monkeypatch.setattr(history, "PIECE_GROUPS", 6)
    result = run(tmp_path, rows, models={"m": model}, share=True, predict={"data": tmp_path / "next.csv"}, keep=True)
    best = mi.tune_prior(mi.Model.from_dict(model), rows, by="store").best
    assert result.priors["estimate"].tolist() == pytest.approx(list(best.values()), abs=0.01)
    means = result.predictions["mean"].to_numpy()
    np.testing.assert_allclose(means[1::2] / means[::2], np.exp(best["k"]), rtol=0.03)
    assert means[2] == pytest.approx(np.exp(best["m"] + best["s"] ** 2 / 2), rel=0.02)
    again = predict_saved(str(result.out), str(tmp_path / "next.csv"), NO_FLAGS, {}, None)
    np.testing.assert_allclose(again["mean"], means)


def test_an_update_refits_the_rest_only_when_the_priors_have_moved(tmp_path):
    rows, keys = sales(np.random.default_rng(1).gamma(4, 2, 60), 10), {"models": {"m": SHARED}, "share": True}
    first = run(tmp_path, rows, **keys)
    rows = pd.concat([rows, rows[:1]])
    second = run(tmp_path, rows, **keys)
    assert second.n_kept == 59
    assert "have not moved enough" in " ".join(second.notes)
    assert second.priors["estimate"].equals(first.priors["estimate"])
    assert not second.priors["latest"].equals(first.priors["latest"])
    before = files(second.out)
    run(tmp_path, rows, **keys)
    assert files(second.out) == before
    rows = pd.concat([rows, rows[:200].assign(units=40)])
    third = run(tmp_path, rows, **keys)
    assert third.n_kept == 0
    assert "have moved" in " ".join(third.notes)
    pd.testing.assert_frame_equal(third.estimates, run(tmp_path, rows, "fresh", **keys).estimates)


def test_sharing_lowers_the_crps_of_short_series():
    rng = np.random.default_rng(0)
    days = rng.choice([4, 6, 9, 30], 120)
    rows, when = sales(rng.gamma(12, 0.5, 120), days), {"by": "store", "time": "date", "horizon": 3, "origins": 1}
    alone = mi.backtest(mi.Model.from_dict(FLAT), rows, **when)["crps"][::2]
    shared = mi.backtest(mi.Model.from_dict(SHARED), rows, share=True, **when)["crps"][::2]
    assert shared[days < 10].mean() < 0.97 * alone[days < 10].mean()


WATCH = {"predict": {"time": "date", "horizon": 3}}


def test_a_tripled_level_is_flagged_on_the_next_night_and_steady_groups_are_not(tmp_path, monkeypatch):
    monkeypatch.setattr(monitoring, "GROUPS_PER_PART", 40)
    rates = np.random.default_rng(0).uniform(20, 50, 150)
    rows = sales(rates, 30)
    first = run(tmp_path, rows, **WATCH)
    assert first.monitor.empty
    rates[[7, 99]] *= 3
    rows = pd.concat([rows, tonight := sales(rates, 1, 1, "2025-01-31")])
    second = run(tmp_path, rows, **WATCH)
    assert set(second.attention["store"][:2]) == {"s007", "s099"}
    assert 2 <= (second.attention["need"] == "drifted").sum() <= 3
    forecasts = first.predictions[::3]
    np.testing.assert_allclose(second.monitor[["mean", "lower", "upper"]], forecasts[["mean", "q0.025", "q0.975"]])
    np.testing.assert_array_equal(second.monitor["observed"], tonight["units"])
    before = files(second.out)
    again = run(tmp_path, rows, **WATCH)
    assert files(second.out) == before
    pd.testing.assert_frame_equal(again.attention, second.attention)


def test_each_forecast_waits_for_its_row_and_is_scored_once(tmp_path):
    whole = sales([10, 10], 24)
    nights = [whole[whole["date"] <= f"2025-01-{day}"] for day in (20, 21, 22, 24)]
    run(tmp_path, nights[0], **WATCH)
    run(tmp_path, nights[1][nights[1]["store"] == "s000"], **WATCH)  # the other's file is late
    kept = run(tmp_path, nights[2]).monitor  # without [predict], nothing is scored and nothing is lost
    assert len(kept) == 1
    revised = nights[3].assign(units=nights[3]["units"].where(nights[3]["date"] != "2025-01-21", 11))
    table = run(tmp_path, revised, **WATCH).monitor
    pd.testing.assert_frame_equal(table[:1], kept)
    found = set(zip(table["store"], table["origin"].dt.day, table["date"].dt.day, strict=True))
    origins = [("s000", 20), ("s000", 21), ("s001", 20)]
    assert found == {(store, day, day + ahead) for store, day in origins for ahead in (1, 2, 3)}
    assert len(table) == 9
    (tmp_path / "out/monitor.parquet").unlink()
    pd.testing.assert_frame_equal(run(tmp_path, revised, **WATCH).monitor, table)
    with pytest.raises(mi.SpecError, match="start the monitor afresh"):
        run(tmp_path, revised.assign(other=1), models={"m": FLAT | {"formula": "other"}}, **WATCH)
    next((tmp_path / "out/monitor").glob("scored-*")).write_bytes(b"damaged")
    with pytest.raises(mi.DataError, match="is damaged"):
        run(tmp_path, revised, **WATCH)


def test_the_drift_test_has_its_size_when_a_fits_errors_are_correlated():
    rng, origins = np.random.default_rng(0), np.repeat([0.0, 1.0], 7)
    z = np.sqrt(0.5) * (rng.normal(size=(4000, 14)) + rng.normal(size=(4000, 2)).repeat(7, axis=1))
    right = np.array([drift.p_value(origins, own, np.full(14, 4.0)) for own in z])
    wrong = np.array([drift.p_value(origins, own, np.ones(14)) for own in z])
    assert (right < 0.01).mean() <= 0.012 < (wrong < 0.01).mean()
    p = np.r_[right, [1e-7] * 5]
    assert (p <= drift.threshold(p)).sum() == (stats.false_discovery_control(p) <= 0.05).sum()


KILLED_AT = """
import os, signal, sys
from modinf_pymc._batch.jobs.ledger import Ledger
from modinf_pymc._batch.running import folder, monitor_store, schedule
from modinf_pymc._cli import main
from modinf_pymc._report import job
job.picture, schedule.QUICK_PIECE = lambda *arguments: "", (6, 200_000)
moments = {"backtest": (Ledger, "add"), "monitor": (monitor_store.Store, "write")}
owner, name = moments.get(sys.argv.pop(1), (folder.Folder, "_write_copy"))
real = getattr(owner, name)
setattr(owner, name, lambda *arguments: (real(*arguments), os.kill(os.getpid(), signal.SIGKILL)))
main()
"""
EVERYTHING = """
data = "sales.csv"
by = ["store"]
share = true
seed = 1
models.m = { family = "poisson", formula = "units", priors = { mu = "Gamma(a, b)" } }
backtest = { time = "date", horizon = 2, origins = 2 }
predict = { time = "date", horizon = 3, total = true, criterion = "backtest" }
"""


def test_kills_during_the_backtest_and_the_monitors_write_lose_nothing(tmp_path):
    (job := tmp_path / "job.toml").write_text(EVERYTHING)
    rows = sales(np.random.default_rng(0).gamma(4, 3, 8), 14)
    rows[rows["date"] < "2025-01-13"].to_csv(tmp_path / "sales.csv", index=False)
    mi.run_job(job, out=tmp_path / "calm", workers=1)
    shutil.copytree(tmp_path / "calm", out := tmp_path / "killed")
    rows.to_csv(tmp_path / "sales.csv", index=False)
    expected = mi.run_job(job, out=tmp_path / "calm", update=True, workers=1)
    for moment in ("backtest", "monitor", "move"):
        command = [sys.executable, "-c", KILLED_AT, moment, "run", job, "--out", out, "--update", "--workers", "1"]
        assert subprocess.run(command, capture_output=True).returncode == -signal.SIGKILL
    found = mi.run_job(job, out=out, update=True, workers=1)
    assert len(expected.monitor) == 16
    for name in TABLES:
        pd.testing.assert_frame_equal(getattr(found, name), getattr(expected, name), check_exact=True)
    assert sorted(path.name for path in out.glob("monitor/*")) == sorted(
        path.name for path in expected.out.glob("monitor/*")
    )


@pytest.mark.slow
def test_the_rates_of_alarms_and_the_gain_from_sharing(tmp_path):
    rng = np.random.default_rng(0)
    rates, days = rng.gamma(9, 3.5, 2000), rng.choice([5, 8, 30, 60], 2000)
    rows, keys = sales(rates, days), {"models": {"m": SHARED}, "share": True, "predict": {"time": "date", "horizon": 1}}
    when = {"by": "store", "time": "date", "horizon": 3, "origins": 1}
    is_short = rows.groupby("store").size().to_numpy() < 10
    alone = mi.backtest(mi.Model.from_dict(FLAT), rows, **when)["crps"][::2][is_short].mean()
    shared = mi.backtest(mi.Model.from_dict(SHARED), rows, share=True, **when)["crps"][::2][is_short].mean()
    run(tmp_path, rows, **keys)
    tripled = [f"s{i:03}" for i in range(40)]
    rates[:40] *= 3
    table = run(tmp_path, pd.concat([rows, sales(rates, 1, 1, "2025-03-02")]), **keys).monitor
    false, found = table.groupby(table["store"].isin(tripled))["drifted"].mean()
    print(f"CRPS of short series {alone:.3f} alone, {shared:.3f} shared; tripled {found:.1%}, steady {false:.2%}")
    assert shared < alone
    assert found >= 0.9
    assert false <= 0.01


def test_a_transform_of_the_time_puts_no_group_on_the_list_to_look_at(tmp_path):
    result = run(tmp_path, sales([9, 9], [20, 15]), models={"m": FLAT | {"formula": "units ~ days(date)"}})
    assert result.attention.empty
    assert "meaning of their own" in " ".join(result.notes)


@pytest.mark.parametrize(
    "times",
    [2020 + np.arange(27) / 12, (2020 + np.arange(27) / 12).round(4), 0.1 * np.arange(27)],
    ids=["twelfths", "rounded twelfths", "tenths"],
)
def test_the_monitor_scores_forecasts_of_fractional_times(tmp_path, times):
    rows = pd.DataFrame({"store": "a", "t": times, "units": np.arange(27) % 5 + 3})
    for size in (24, 25, 26):
        result = run(tmp_path, rows[:size], predict={"time": "t", "horizon": 2})
    assert result.monitor["t"].tolist() == pytest.approx(times[[24, 25, 25]], abs=1e-12)
    assert result.monitor["t"].nunique() == 2
    assert result.monitor["observed"].tolist() == [7, 3, 3]


def test_twelve_steps_of_a_twelfth_make_a_year(tmp_path):
    rows = pd.DataFrame({"store": "a", "t": 2020 + np.arange(25) / 12, "units": 3})
    assert run(tmp_path, rows, predict={"time": "t", "horizon": 12}).predictions["t"].iloc[-1] == 2023


def test_a_row_that_is_absent_for_a_night_is_not_scored_again(tmp_path):
    rows, predict = sales([9], 13), {"time": "date", "horizon": 1}
    for size in (10, 11, 12, 11, 12, 13):
        result = run(tmp_path, rows[:size], predict=predict)
    assert result.monitor["date"].astype(str).tolist() == ["2025-01-11", "2025-01-12", "2025-01-13"]


def test_the_monitor_tells_apart_groups_that_share_their_first_key(tmp_path):
    rows = sales([5, 30, 200], 23).assign(region="north")
    rows.loc[(rows["store"] == "s001") & (rows["date"] == "2025-01-23"), "units"] *= 4
    for day in (20, 21, 23):
        known = rows[rows["date"] <= f"2025-01-{day}"]
        result = run(tmp_path, known, by=["region", "store"], predict={"time": "date", "horizon": 3})
    table = result.monitor
    pairs = list(zip(table["store"], table["date"].astype(str), strict=True))
    expected = rows.set_index(["store", "date"])["units"].loc[pairs]
    assert len(table) == 3 * (3 + 2)
    assert table["observed"].tolist() == expected.tolist()
    assert set(table["store"][table["drifted"]]) == {"s001"}


def test_a_series_that_the_naive_forecast_gets_right_is_summed_up_without_a_ratio(tmp_path):
    result = run(tmp_path, sales([1], 12).assign(units=1), backtest={"time": "date", "horizon": 2, "origins": 1})
    counts = np.arange(30)
    crps = ((stats.poisson.cdf(counts, 1) - (counts >= 1)) ** 2).sum()
    line = next(line for line in str(result).splitlines() if "Backtest: m has a CRPS of" in line)
    assert float(line.split("CRPS of ")[1].split(",")[0]) == pytest.approx(crps, abs=0.02)


def test_a_monitor_without_its_manifest_is_not_deleted(tmp_path):
    shutil.copytree(run(tmp_path, sales([9], 5), **WATCH).out / "monitor", tmp_path / "other/monitor")
    with pytest.raises(mi.SpecError, match="holds a monitor"):
        run(tmp_path, sales([9], 6), "other", **WATCH)
