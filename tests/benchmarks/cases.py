"""The benchmarks. Each gives rows of: work, what was measured, ratio, relation, goal, and whether answers agree."""

import contextlib
import io
import sys
import tempfile

import numpy as np
import pandas as pd
from answers import bootstrap, slow_questions
from defaults import covering_defaults
from files import reading
from forecasts import forecast_job, real_series
from group_effects import crossed, mixed
from harness import faster, in_process, peak_bytes, same_means, summarise, timed
from large import command, loo, many_columns, million_rows
from latent import by_hand, random_walk
from models import clusters, regressions
from nightly import larger_than_memory, nightly_update, workers
from scipy import special
from searches import search_chains, search_linear, search_logistic
from terms import autoregression, curves, smooths
from workflow import laplace, lasso, tune_prior

import modinf_pymc as mi

PRIORS = {"alpha": "HalfNormal(5)", "beta": "HalfNormal(5)"}
RNG = np.random.default_rng(0)


def grouped(values):
    return pd.DataFrame({"g": np.repeat(np.arange(len(values)), values.shape[1]), "y": values.ravel()})


def regression_data(n, columns):
    frame = pd.DataFrame(RNG.normal(size=(n, len(columns))), columns=list(columns))
    return frame.assign(y=1 + 0.5 * frame.sum(axis=1) + RNG.normal(size=n))


def effective_draws(work, model, peer, datasets, goal):
    """Compare the smallest bulk ESS a second. The first data set only warms both up."""
    rates, agree = [], True
    for data in datasets:
        (ours, posterior), (theirs, idata) = (
            timed(lambda d=data: mi.sample(model, d, cores=2, seed=1)),
            timed(lambda d=data: peer(d)),
        )
        mine, other = posterior.summary(), summarise(idata, posterior.mean.index)
        rates.append([mine["ess_bulk"].min() / ours, other["ess_bulk"].min() / theirs])
        agree &= same_means(mine, other) and posterior.status == "ok"
    ours, theirs = np.median(rates[1:], axis=0)
    return [(work, f"{ours:,.0f} against {theirs:,.0f} effective draws/s", ours / theirs, "≥", goal, agree)]


def resample():
    import peers

    datasets = [4 * RNG.weibull(2, n) for n in (150, 180, 200, 220, 250, 300)]
    model = mi.Model("weibull", priors=PRIORS)
    work = "`sample` again, Weibull, against `pm.sample`"
    early = effective_draws(f"{work}: the first calls", model, peers.sample_weibull, datasets, 1)
    mi.sample(model, datasets[0], draws=100_000, seed=1)  # so long a run compiles nutpie's wrapper
    return early + effective_draws(f"{work}: once compiled", model, peers.sample_weibull, datasets, 30)


def bambi():
    import peers

    priors = {"Intercept": "Normal(0, 10)", "coefficients": "Normal(0, 10)", "sigma": "HalfNormal(5)"}
    datasets = [regression_data(n, "abc") for n in (400, 500, 600, 700)]
    model = mi.Model("normal", "y ~ a + b + c", priors=priors)
    mi.sample(model, datasets[0], draws=100_000, seed=1)  # so long a run compiles nutpie's wrapper
    return effective_draws(
        "`sample` again, regression, against Bambi",
        model,
        peers.bambi_regression,
        datasets,
        10,
    )


def logistic_validation(side):
    import peers

    x, labels = RNG.normal(size=(300, 3)), np.arange(300) % 10
    y = (RNG.random(300) < special.expit(x @ [1, -0.5, 0])).astype(int)
    if side == "peer":
        return [timed(lambda: peers.logistic_folds(x, y, labels)) for _ in range(2)]
    model = mi.Model(
        "bernoulli", "y ~ a + b + c", priors={"Intercept": "Normal(0, 2.5)", "coefficients": "Normal(0, 2.5)"}
    )
    frame = pd.DataFrame(x, columns=list("abc")).assign(y=y)

    def validate():
        return mi.compare([model], frame, criteria=["kfold"], folds=labels, cores=2, seed=1).table["elpd_kfold"].item()

    first = timed(validate)
    mi.sample(model, frame, draws=100_000, seed=1)  # so long a run compiles nutpie's wrapper
    return first, timed(validate)


def folds():
    # Each side runs twice in new processes, so that the timed run finds the same state of the cache on disk.
    sides = ([in_process(logistic_validation, side) for _ in range(2)][1] for side in ("ours", "peer"))
    goals = {"the first call": 1, "once compiled": 3}
    return [
        faster(f"10-fold logistic regression by NUTS, {call}", ours, peer, goal, abs(mine - theirs) < 0.3)
        for (call, goal), (ours, mine), (peer, theirs) in zip(goals.items(), *sides, strict=True)
    ]


def many_ml():
    import peers

    values = RNG.weibull(RNG.uniform(0.8, 4, (2000, 1)), (2000, 50)) * RNG.uniform(1, 10, (2000, 1))
    model, frame, find = mi.Model("weibull", "y"), grouped(values), peers.weibull_finder()
    mi.fit_many(model, frame[:100], by="g"), find(values[0])
    ours, table = timed(lambda: mi.fit_many(model, frame, by="g"), 3)
    scipy, fits = timed(lambda: np.array([peers.weibull_by_scipy(y) for y in values]))
    plain, found = timed(lambda: [find(y) for y in values[:40]])
    estimates, errors = (table[name].to_numpy().reshape(-1, 2) for name in ("estimate", "stderr"))
    exact = np.allclose(estimates, [peers.weibull_root(y) for y in values], rtol=1e-6, atol=0)
    work = "`fit_many`, ML, 2,000 Weibull groups, against "
    return [
        faster(work + "a SciPy loop", ours, scipy, 15, exact and np.allclose(errors, fits[:, 1], rtol=1e-3)),
        faster(
            work + "a `find_MAP` loop (40 groups, scaled)",
            ours,
            plain * 50,
            200,
            exact and np.allclose(estimates[:40], found, rtol=1e-3),
        ),
    ]


def many_nuts():
    import peers

    values, model, sample = (
        RNG.gamma(2, 2, (200, 50)),
        mi.Model("gamma", "y", priors=PRIORS),
        peers.sample_gamma,
    )
    sample(values[0])
    ours, table = timed(lambda: mi.fit_many(model, grouped(values), by="g", method="sample", seed=1))
    peer, traces = timed(lambda: [sample(y) for y in values[:8]])
    theirs = pd.concat([summarise(trace, PRIORS) for trace in traces])
    agree = (
        same_means(theirs.assign(mean=table["estimate"].to_numpy()[:16]), theirs) and (table["status"] == "ok").all()
    )
    return [
        faster(
            "`fit_many`, NUTS, 200 groups, against a `pm.sample` loop (8 groups, scaled)", ours, peer * 25, 10, agree
        )
    ]


def first_fit(side):
    import peers

    y = RNG.weibull(2, 200)
    return timed(
        lambda: peers.weibull_finder()(y) if side == "peer" else mi.fit_ml(mi.Model("weibull"), y).params.tolist()
    )


def cold():
    found = []
    for side in ("ours", "peer"):
        with tempfile.TemporaryDirectory() as empty:
            found.append(
                in_process(
                    first_fit, side, env={"PYTENSOR_FLAGS": f"base_compiledir={empty}", "NUMBA_CACHE_DIR": empty}
                )
            )
    (ours, mine), (peer, theirs) = found
    return [
        faster(
            "first `fit_ml` on an empty compile cache, against `find_MAP`",
            ours,
            peer,
            1,
            np.allclose(mine, theirs, rtol=1e-3),
        )
    ]


def newton_steps(mode):
    """Make the gradient and Hessian of a Weibull fit in one mode, and evaluate both ten times for 200 groups."""
    import pytensor

    from modinf_pymc._backend.bind import bind
    from modinf_pymc._backend.compiled import batched
    from modinf_pymc._backend.objective import Objective
    from modinf_pymc._backend.problem import ML
    from modinf_pymc._inference.optimise.scaling import make_problem

    compiler = pytensor.config.cxx
    problems = [make_problem(bind(mi.Model("weibull"), y), ML) for y in RNG.weibull(2, (200, 50))]
    objective, u = Objective(problems), np.vstack([problem.starts for problem in problems])

    def compiled(inputs, outputs):
        with pytensor.config.change_flags(cxx=compiler):
            return pytensor.function(inputs, outputs, mode=mode, on_unused_input="ignore")

    if mode != "ours":
        batched.interpret = compiled
    return timed(lambda: [(objective.gradient(u), objective.information(u).sum()) for _ in range(10)][-1][1])


def linkers():
    found = {}
    for mode in ("ours", "FAST_COMPILE", "CVM", "NUMBA"):
        with tempfile.TemporaryDirectory() as empty:
            flags = {"PYTENSOR_FLAGS": f"base_compiledir={empty}", "NUMBA_CACHE_DIR": empty}
            found[mode] = in_process(newton_steps, mode, env=flags)
    ours, mine = found.pop("ours")
    return [
        faster(
            f"ten first Newton steps, interpreted, against PyTensor's `{mode}`", ours, peer, 2, np.isclose(mine, its)
        )
        for mode, (peer, its) in found.items()
    ]


def wide_fit():
    frame = pd.DataFrame({"g": pd.Categorical(np.arange(10_000) % 2000), "y": 1 + RNG.poisson(20, 10_000)})
    seconds, fit = timed(lambda: mi.fit_ml(mi.Model("poisson", "y ~ 0 + g"), frame))
    return seconds, peak_bytes(), bool(np.allclose(fit.params, np.log(frame.groupby("g").y.mean()), rtol=1e-6))


def wide():
    seconds, memory, agree = in_process(wide_fit)
    measured = f"{memory / 1e9:.2f} GB, in {seconds:.0f} s"
    return [("`fit_ml`, Poisson, 10,000 rows × 2,000 columns: peak GB", measured, memory / 1e9, "≤", 2, agree)]


def imports():
    from modinf_pymc._cli import main

    with contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()):
        main(["--help"])
    with contextlib.suppress(mi.SpecError):
        mi.Model("poison")
    mean = mi.exact(mi.Model("bernoulli"), [1, 0]).mean["p"]
    loaded = len({"pymc", "pytensor"} & set(sys.modules))
    return [
        (
            "import, `--help`, a spec error, `exact`",
            f"PyMC is {'' if loaded else 'not '}imported",
            loaded,
            "≤",
            0,
            mean == 0.5,
        )
    ]


def many_rows():
    rows = []
    for family, y in (
        ("bernoulli", RNG.binomial(1, 0.3, 10**7)),
        ("poisson", RNG.poisson(3, 10**7)),
        ("normal", RNG.normal(3, 2, 10**7)),
    ):
        model = mi.Model(family)
        mi.sample(model, y[:1000], draws=100_000, seed=1)  # so long a run compiles nutpie's wrapper
        (small, _), (large, posterior) = (
            timed(lambda d=data, m=model: mi.sample(m, d, seed=1), 5) for data in (y[:1000], y)
        )
        one_pass, _ = timed(lambda d=y: (d.mean(), d.var()), 5)
        agree = posterior.status == "ok" and abs(posterior.mean.iloc[0] - y.mean()) < 0.2 * posterior.sd.iloc[0]
        measured = f"{large:.3g} s; 1,000 rows {small:.3g} s; NumPy's mean and variance {one_pass:.2g} s"
        rows.append(
            (
                f"`sample`, 10 million {family} rows, less one pass, over 1,000 rows",
                measured,
                (large - one_pass) / small,
                "≤",
                3,
                agree,
            )
        )
    return rows


def large_comparison(n):
    frame = regression_data(n, "abcdefghij")
    model = mi.Model("normal", "y ~ " + " + ".join("abcdefghij"))
    mi.compare([model], frame[:2000], seed=1)
    seconds, table = timed(lambda: mi.compare([model], frame, seed=1).table.iloc[0])
    # With this many rows, LOO, WAIC and AIC all estimate the same thing.
    return (
        seconds,
        peak_bytes(),
        bool(np.allclose(table[["elpd_loo", "elpd_waic"]].astype(float), -table["aic"] / 2, rtol=0, atol=1.5)),
    )


def growth(work, small, large):
    (time_1, memory_1, agree_1), (time_10, memory_10, agree_10) = small, large
    measured = f"{time_10:.3g} s against {time_1:.3g} s; {memory_10 / 1e9:.2f} GB against {memory_1 / 1e9:.2f} GB"
    return work, measured, max(time_10 / time_1, memory_10 / memory_1), "≤", 12, agree_1 and agree_10


def loo_memory():
    small, large = in_process(large_comparison, 20_000), in_process(large_comparison, 200_000)
    return [
        (
            "`compare` with LOO and WAIC, 200,000 rows × 10 columns: peak GB",
            f"{large[1] / 1e9:.2f} GB",
            large[1] / 1e9,
            "≤",
            2,
            large[2],
        ),
        growth("the same, over 20,000 rows", small, large),
    ]


def many_groups(n):
    values, model = RNG.lognormal(size=(n, 50)), mi.Model("lognormal", "y")
    frame = grouped(values)
    mi.fit_many(model, frame[:100], by="g")
    seconds, table = timed(lambda: mi.fit_many(model, frame, by="g"), 3)
    return seconds, peak_bytes(), bool(np.allclose(table["estimate"][1::2], np.log(values).std(axis=1), rtol=1e-6))


def groups():
    return [
        growth("`fit_many`, 20,000 groups over 2,000", in_process(many_groups, 2000), in_process(many_groups, 20_000))
    ]


def derivation():
    from derivation import run

    found = run()
    return [
        faster(
            "100 trials of `check_derivation`, against 40 `find_MAP` calls",
            found["ours"],
            found["peer"],
            1,
            found["agree"],
        )
    ]


CASES = {
    case.__name__: case
    for case in (
        many_columns,
        million_rows,
        loo,
        reading,
        command,
        resample,
        bambi,
        folds,
        many_ml,
        many_nuts,
        covering_defaults,
        workers,
        cold,
        linkers,
        wide,
        imports,
        many_rows,
        loo_memory,
        groups,
        derivation,
        search_linear,
        search_logistic,
        search_chains,
        bootstrap,
        slow_questions,
        regressions,
        clusters,
        mixed,
        crossed,
        by_hand,
        random_walk,
        autoregression,
        smooths,
        lasso,
        laplace,
        tune_prior,
        curves,
        forecast_job,
        real_series,
        nightly_update,
        larger_than_memory,
    )
}
