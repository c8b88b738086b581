"""100 trials of a derivation check, against 40 plain calls of `pm.find_MAP`, in a warm process."""

import time
import warnings

import numpy as np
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


def _plain_error(rng):
    """Find one mode with PyMC alone, and give its distance from the formula."""
    (a, b), x = rng.uniform(1.5, 10, 2), rng.integers(2, size=rng.integers(1, 201))
    with warnings.catch_warnings(action="ignore"), pm.Model():
        pm.Bernoulli("x", pm.Beta("p", a, b), observed=x)
        found = pm.find_MAP(progressbar=False, return_inferencedata=True, jitter=False)
    return abs(found["posterior"]["p"].item() - (x.sum() + a - 1) / (len(x) + a + b - 2))


def run():
    """Give both times in seconds, and whether both sides got the right answers."""
    rng = np.random.default_rng(1)
    _check(5)
    for _ in range(3):
        _plain_error(rng)
    start = time.perf_counter()
    report = _check(100)
    middle = time.perf_counter()
    errors = [_plain_error(rng) for _ in range(40)]
    end = time.perf_counter()
    agree = report.table["verdict"].to_dict() == {"map": "fail", "posterior": "pass"} and max(errors) < 1e-3
    return {"ours": middle - start, "peer": end - middle, "agree": bool(agree)}


if __name__ == "__main__":
    print(run())
