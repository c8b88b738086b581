"""Hold a change of the code's structure to the answers from before it.

    python tests/compatibility/snapshot.py before.json [WORD ...]

The first run records estimates, intervals, scores, statuses, notes and predictions for every family and model feature.
A later one lists what differs. Words pick the cases whose names have one of them.
"""

import json
import os
import sys
import warnings
from functools import partial
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
sys.path.insert(0, str(Path(__file__).parents[1]))

import catalogue
import numpy as np
import what_works
from test_released_values import differences

import modinf_pymc as mi

MORE_MODELS = {
    "correlated slopes": mi.Model("normal", "y ~ x + (x | g)"),
    "nested counts": mi.Model("poisson", "count ~ x + (1 | g / h)"),
    "crossed counts": mi.Model("poisson", "count ~ x + (1 | g) + (1 | h)"),
    "spread by group": mi.Model("normal", ["y ~ x", "sigma ~ (1 | h)"]),
    "labels by group": mi.Model("ordinal", "label ~ x + (1 | g)", levels=["a", "b", "c"]),
}


def attempt(question):
    try:
        return question()
    except mi.ModinfError as error:
        return type(error).__name__


def answers(model, data):
    fit, rows = mi.fit_ml(model, data), data[:2]
    return {
        "estimates": catalogue.numbers(fit.summary()),
        "scores": attempt(lambda: [fit.loglik, fit.aic, fit.bic]),
        "status": fit.status,
        "notes": " ".join(fit.notes),
        "mode": attempt(lambda: catalogue.by_name(mi.fit_map(model, data).params)),
        "intervals": attempt(lambda: catalogue.numbers(mi.intervals(fit, seed=1))),
        "mean": attempt(lambda: catalogue.numbers(mi.intervals(fit, "mean()", at=rows, seed=1))),
        "prediction": attempt(
            lambda: np.ravel(mi.predict(fit, rows, seed=1).summary().select_dtypes("number")).tolist()
        ),
    }


def all_cases():
    families = {name: what_works.regression_in(name) for name in what_works.families_without_a_row()}
    simulated, models = what_works.simulated_rows(), what_works.KINDS | families | MORE_MODELS
    cases = {name: case for name, case in catalogue.CASES.items() if not name.startswith("estimate")}
    cases |= {f"model: {name}": partial(answers, model, catalogue.DATA) for name, model in catalogue.MODELS.items()}
    return cases | {f"kind: {name}": partial(answers, model, simulated) for name, model in models.items()}


def main(path, *words):
    warnings.simplefilter("ignore", mi.ModinfWarning)
    found = {name: case() for name, case in all_cases().items() if not words or any(word in name for word in words)}
    if not Path(path).exists():
        Path(path).write_text(json.dumps(found))
        return 0
    recorded = json.loads(Path(path).read_text())
    changes = differences(found, {name: recorded[name] for name in found})
    print(*changes, f"{len(changes)} differences in {len(found)} cases", sep="\n")
    return int(bool(changes))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
