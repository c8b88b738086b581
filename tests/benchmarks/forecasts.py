"""Forecasting jobs: their cost, their error rates, and their accuracy on real series. The rows are as in cases.py."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import faster, in_process, peak_bytes, timed
from scipy import special

import modinf_pymc as mi

FORMULAS = {
    "flat": "1",
    "promo": "promo",
    "week": "promo + weekday(date)",
    "trend": "promo + weekday(date) + days(date)",
}
DAYS, HORIZON = 150, 14


def _sales(n_groups, days):
    rng = np.random.default_rng(0)
    index = pd.MultiIndex.from_product([range(n_groups), pd.date_range("2025-01-01", periods=days)])
    rows = index.to_frame(index=False, name=["store", "date"])
    rows["promo"] = rng.binomial(1, 0.2, len(rows))
    eta = rng.normal(2, 0.7, n_groups)[rows["store"]] + 0.3 * rows["promo"] + 0.3 * (rows["date"].dt.day_of_week > 4)
    return rows.assign(units=rng.poisson(rng.gamma(5, np.exp(eta) / 5)))


def _job(n_groups, origins=0):
    """Give the time of a job on one worker, the process's peak memory, the coverage, and the sum of the least AICs."""
    rows = _sales(n_groups, DAYS + HORIZON)
    is_past = rows.groupby("store").cumcount() < DAYS
    models = {name: {"family": "negative_binomial", "formula": f"units ~ {own}"} for name, own in FORMULAS.items()}
    with tempfile.TemporaryDirectory() as folder:
        rows[is_past].to_parquet(f"{folder}/past.parquet")
        rows[~is_past].to_parquet(f"{folder}/next.parquet")
        job = {"data": f"{folder}/past.parquet", "by": "store", "criteria": "aic", "seed": 1, "models": models}
        job["predict"] = {"data": f"{folder}/next.parquet", "criterion": "aic"}
        job |= {"backtest": {"time": "date", "horizon": HORIZON, "origins": origins}} if origins else {}
        seconds, result = timed(lambda: mi.run_job(job, out=f"{folder}/out", workers=1, progress=False))
        peak, found = peak_bytes(), result.predictions
        coverage = found["units"].between(found["q0.025"], found["q0.975"]).mean()
        return seconds, peak, coverage, result.scores.groupby("store")["aic"].min().sum()


def _statsmodels_loop(n_groups):
    import statsmodels.formula.api as smf

    rows = _sales(n_groups, DAYS + HORIZON).groupby("store").head(DAYS)
    rows = rows.assign(weekday=rows["date"].dt.day_of_week, days=rows.groupby("store").cumcount())
    sides = [own.replace("weekday(date)", "C(weekday)").replace("days(date)", "days") for own in FORMULAS.values()]

    def least_aic(own):
        return np.nanmin([smf.negativebinomial(f"units ~ {side}", own).fit(disp=0, maxiter=200).aic for side in sides])

    return timed(lambda: sum(least_aic(own) for _, own in rows.groupby("store")))


def forecast_job():
    seconds, peak, coverage, aic = in_process(_job, 200)
    peer, peer_aic = in_process(_statsmodels_loop, 200)
    tested, large = in_process(_job, 200, 8), in_process(_job, 2000)
    agree = bool(np.isclose(aic, peer_aic, rtol=1e-4) and coverage > 0.93)
    work = f"A job of 200 series, 4 negative binomial models and 2,800 forecasts that cover {coverage:.1%}"
    return [
        faster(f"{work}, against a statsmodels loop of the fits alone", seconds, peer, 3, agree),
        ("the same with a backtest of 8 origins", f"{tested[0]:.3g} s", tested[0] / seconds, "≤", 5, tested[3] == aic),
        ("the same with ten times the series", f"{large[0]:.3g} s", large[0] / seconds, "≤", 12, large[2] > 0.93),
        ("the same: memory", f"{large[1] / 1e9:.2f} GB against {peak / 1e9:.2f} GB", large[1] / peak, "≤", 1.5, True),
    ]


def _monthly(name, start):
    """Read one of the R package expsmooth's tables, without the series that have gaps."""
    wide = pd.read_csv(Path(os.environ["MODINF_EXPSMOOTH"], f"{name}.csv")).dropna(axis=1)
    wide = wide.set_axis(range(wide.shape[1]), axis=1)
    wide.index = pd.date_range(start, periods=len(wide), freq="MS", name="ds")
    return wide.melt(var_name="unique_id", value_name="y", ignore_index=False).reset_index()


def _statsforecast(rows, horizon, origins):
    """Score the peers' normal forecasts as counts: rounded, and cut off at 0. That lowers their CRPS."""
    from statsforecast import StatsForecast, models

    peers = StatsForecast([models.SeasonalNaive(12), models.AutoETS(12)], freq="MS")
    found = peers.cross_validation(horizon, rows, n_windows=origins, step_size=horizon, level=[95])
    y, counts, scores = found["y"].to_numpy(), np.arange(2 * rows["y"].max())[:, None], {}
    for name in ("SeasonalNaive", "AutoETS"):
        low, high = (found[f"{name}-{end}-95"].to_numpy() for end in ("lo", "hi"))
        centre, sd = (low + high) / 2, np.maximum((high - low) / (2 * 1.96), 1e-9)
        crps = sum((special.ndtr((k + 0.5 - centre) / sd) - (k >= y)) ** 2 for k in counts)
        scores[name] = crps.mean(), ((low.round() <= y) & (y <= high.round().clip(0))).mean()
    return scores


def _accuracy(title, rows, model, *, share):
    options = {"by": "unique_id", "time": "ds", "horizon": 6, "origins": 1}
    table = mi.backtest({"ours": model}, rows, share=share, seed=1, progress=False, **options)
    (crps, coverage, n), naive = table.groupby("model")[["crps", "coverage", "n"]].mean().to_numpy()
    peers = _statsforecast(rows, 6, 1)
    shown = "; ".join(
        f"{name} {own[0]:.3f}, {own[1]:.1%}" for name, own in ({"ours": (crps, coverage)} | peers).items()
    )
    work = f"{title}, {rows['unique_id'].nunique():,} series: CRPS and coverage; our CRPS over AutoETS's"
    agree = bool(n == 6 and np.isclose(naive[0], peers["SeasonalNaive"][0], rtol=0.01))
    return [
        (work, shown, crps / peers["AutoETS"][0], "≤", 1, agree),
        (
            "the same: points by which our coverage is off 94.5%",
            f"{coverage:.1%}",
            abs(100 * coverage - 94.5),
            "≤",
            2.5,
            agree,
        ),
    ]


def real_series():
    if "MODINF_EXPSMOOTH" not in os.environ:
        return []
    parts, patients = _monthly("carparts", "1998-01-01"), _monthly("hospital", "2000-01-01")
    counts = mi.Model("negative_binomial", "y", priors={"mu": "Gamma(a, b)"})
    seasonal = mi.Model("normal", "y ~ month(ds) + ar(ds, p=3)")
    return [
        *_accuracy("Sales of car parts", parts, counts, share=True),
        *_accuracy("Hospital patients", patients[patients["unique_id"] % 5 == 0], seasonal, share=False),
    ]
