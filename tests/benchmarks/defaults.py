"""What intervals that cover cost, against the release whose defaults were plug-in and Wald intervals."""

import numpy as np
import pandas as pd
from harness import in_process, released, timed

import modinf_pymc as mi

PLUG_IN_RELEASE = "f494b53"


def _forecast():
    rng = np.random.default_rng(0)
    rows, new = (pd.DataFrame({"g": np.repeat(range(2000), n), "x": rng.normal(size=n * 2000)}) for n in (30, 7))
    rows["y"] = rng.poisson(np.exp(1.5 + 0.3 * rows["x"]))
    model = mi.Model("poisson", "y ~ x")
    mi.predict_many(model, rows[:60], new[:14], by="g")
    seconds, table = timed(lambda: mi.predict_many(model, rows, new, by="g"))
    return seconds, table["mean"].to_numpy()


def _printing(family, with_fit):
    """Each print is the first of its fit, since a fit keeps its table."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(200, 4)), columns=list("abcd"))
    rows["y"] = (rng.logistic(size=200) < rows["a"]) * 1
    model = mi.Model(family, "y ~ a + b + c + d")
    fits = [mi.fit_ml(model, rows) for _ in range(51)]
    seconds, _ = timed(lambda: repr(mi.fit_ml(model, rows) if with_fit else fits.pop()), 50)
    return seconds, fits[0].params.to_numpy()


def covering_defaults():
    cases = {
        "`predict_many`, 2,000 Poisson regressions of 30 rows, 7 new rows each": (_forecast,),
        "printing a normal regression, 200 rows × 4 columns": (_printing, "normal", False),
        "printing a logistic regression of that size": (_printing, "bernoulli", False),
        "fitting and printing it": (_printing, "bernoulli", True),
    }
    rows = []
    with released(PLUG_IN_RELEASE) as folder:
        for work, call in cases.items():
            (ours, found), (peer, expected) = in_process(*call), in_process(*call, env={"PYTHONPATH": folder})
            agree = bool(np.allclose(found, expected, rtol=1e-6))
            measured = f"{ours:.3g} s against {peer:.3g} s"
            rows.append((f"{work}, over commit {PLUG_IN_RELEASE}", measured, ours / peer, "≤", 2, agree))
    return rows
