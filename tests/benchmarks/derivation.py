"""100 trials of a derivation check, against 40 plain calls of `pm.find_MAP`, in a warm process."""

import time
import warnings

import pymc as pm

import modinf_pymc as mi


def _check(trials):
    return mi.check_derivation(
        mi.Model("bernoulli", priors={"p": "Beta(a, b)"}),
        vary={"a": (0.2, 10), "b": (0.2, 10), "n": (1, 200)},
        claims={
            "map": lambda x, n, a, b: (x.sum() + a - 1) / (n + a + b - 2),
            "posterior": "Beta(a + sum(x), b + n - sum(x))",
        },
        trials=trials,
        seed=1,
    )


def _plain_error(model):
    """Find the mode with PyMC alone, and give its distance from 8 / 13."""
    with warnings.catch_warnings(action="ignore"):
        found = pm.find_MAP(model=model, progressbar=False, return_inferencedata=True, jitter=False)
    return abs(found["posterior"]["p"].item() - 8 / 13)


def run():
    """Give both times in seconds, and whether both sides got the right answers."""
    with pm.Model() as model:  # one model for all calls, so that PyMC's caches help it as much as they can
        pm.Bernoulli("x", pm.Beta("p", 2, 3), observed=[1] * 7 + [0] * 3)
    _check(5)
    _plain_error(model)
    start = time.perf_counter()
    report = _check(100)
    middle = time.perf_counter()
    errors = [_plain_error(model) for _ in range(40)]
    end = time.perf_counter()
    agree = report.table["verdict"].to_dict() == {"map": "fail", "posterior": "pass"} and max(errors) < 1e-3
    return {"ours": middle - start, "peer": end - middle, "agree": bool(agree)}


if __name__ == "__main__":
    print(run())
