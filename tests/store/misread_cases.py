"""Formulas that the first release misread. Run under that release, this writes formats/misread/."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import modinf_pymc as mi

FOLDER = Path(__file__).parents[1] / "compatibility" / "formats" / "misread"
DATA = pd.DataFrame(
    {
        "x": range(11),
        "y": [0, 2, 5, 6, 8, 11, 12, 13, 16, 19, 20],
        "k": [0, 1, 2] * 3 + [0, 1],
        "g": ["A", "B", "__rest"] * 3 + ["A", "B"],
        "w": [5, 1, 1, 2, 1, 1, 3, 1, 1, 1, 1],
    }
)
SUM = "y ~ I((x > 2) + (x > 4))"
MISREAD = {
    "sum": mi.Model("normal", SUM),
    "minus": mi.Model("normal", "y ~ I(-(x > 2))"),
    "function": mi.Model("normal", "y ~ scale(exp(x > 2))"),
    "nan": mi.Model("normal", "y ~ I(log(x - 3) > 1)"),
    "knots": mi.Model("normal", "y ~ bs(x, knots=[7, 3])"),
    "offset": mi.Model("normal", "y ~ offset(x) + offset(x)"),
    "contrast": mi.Model("normal", "y ~ C(k, Helmert(0))"),
    "level": mi.Model("normal", "y ~ g"),
    "weighted_twice": mi.Model("normal", "y ~ I(center(x) * center(x))", weights="w"),
}
TWICE = mi.Model("normal", "y ~ I(center(x) * center(x))")
SOUND = mi.Model("normal", "y ~ I((x > 2) * (k > 0)) + bs(x, knots=[3, 7]) + offset(x)")


def results():
    found = {name: mi.fit_ml(model, DATA) for name, model in (MISREAD | {"twice": TWICE, "sound": SOUND}).items()}
    found["exact"] = mi.exact(mi.Model("normal", SUM, fixed={"sigma": 1}), DATA)
    found["posterior"] = mi.sample(mi.Model("normal", SUM), DATA, draws=100, chains=2, seed=1)
    found["comparison"] = mi.compare({"sum": MISREAD["sum"], "flat": mi.Model("normal", "y ~ 1")}, DATA, criteria="aic")
    return found | {"average": mi.average(found["comparison"], by="aic")}


def numbers(result):
    """Give a result's table, and the means that it predicts for the training rows."""
    table = result.summary().select_dtypes("number").to_numpy().ravel()
    return np.append(table, [] if isinstance(result, mi.Comparison) else mi.predict(result, DATA).mean()).tolist()


def file_of(name):
    return FOLDER / f"{name}.{'nc' if name == 'posterior' else 'json'}"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    made = results()
    for name, result in made.items():
        mi.save(result, file_of(name))
    (FOLDER / "numbers.json").write_text(json.dumps({name: numbers(result) for name, result in made.items()}) + "\n")
