"""No formula or prior, however bad, raises anything but our own errors."""

import random

import numpy as np
import pytest

import modinf_pymc as mi
from modinf_pymc._calls import quiet
from modinf_pymc._data.design import make_design
from modinf_pymc._spec.distributions import PRIORS
from modinf_pymc._spec.factor import BASES, DATE_FUNCTIONS, ROW_FUNCTIONS, SCALINGS

TABLE = {
    "y": np.arange(12) % 3,
    "x": np.linspace(1, 2, 12),
    "k": [0, 1, 2, 3] * 3,
    "g": list("abc") * 4,
    "b": [True, False] * 6,
    "one": ["a"] * 12,
    "d": [f"{day}/01/2022" for day in range(8, 20)],
}
ODD = [
    *(
        "0",
        "1",
        "2",
        "3",
        "-1",
        "1.5",
        "1e-320",
        "1e308",
        "1e999",
        "9" * 400,
        "9" * 5000,
        "007",
        "٣",
        "True",
        "None",
        "inf",
    ),
    *(
        "'a'",
        "''",
        "'center'",
        "'%d/%m/%Y'",
        "'%Y%'",
        "'%Y%Y'",
        "'%Y%Q'",
        "'\0'",
        "'\ud800'",
        "`\0`",
        "` `",
        "x",
        "g",
        "mu",
    ),
    *(
        "[]",
        "()",
        "[1]",
        "[1, 1]",
        "[1.7, 1.2]",
        "[1, 'a']",
        "[None]",
        "[[1]]",
        "['a', 'b', 'c']",
        "[0, 1, 2, 3]",
        "(1, 2)",
    ),
    *("[True, False]", "[1, 2] + [1, 2, 3]", "[sigma, 1]", "[[1] + 1, 1]", "[abs([1, 2]), 1]", "1 / 0", "(-8) ** 0.5"),
    *("sigma", "mu[0]", "mu['a']", "w", "log(0)", "exp()", "*x", "**x", "np.pi", "Sum", "Treatment", "Treatment('b')"),
    *("Treatment(1, 2)", "Treatment([1])", "Helmert(1)", "Helmert(True, True, True)", "Poly([1, 1, 1])", "Poly(['a'])"),
]
SIGNS = [*"+-*/:^|~<>=,()[]", "**", "||", "==", "!="]
OPTIONS = SCALINGS | BASES | dict.fromkeys(DATE_FUNCTIONS, ("format",)) | {"C": ("contrasts", "levels")}


def call(rng, name, first, keys):
    positional = [rng.choice(ODD) for _ in range(rng.choice([0, 0, 1, 2]))]
    named = [f"{key}={rng.choice(ODD)}" for key in keys if rng.random() < 0.25]
    return f"{name}({', '.join([*first, *positional, *named])})"


def term(rng, depth):
    if not depth:
        return rng.choice([*"xxxkggbd", "one", rng.choice(ODD)])
    a, b, name = term(rng, depth - 1), term(rng, rng.randrange(depth)), rng.choice([*OPTIONS, "C", "C"])
    plain = [f"{a} {rng.choice('+-*/:')} {b}", f"({a} | {b})", f"I({a} {rng.choice(SIGNS)} {b})", f"offset({a})"]
    return rng.choice([*plain, f"{rng.choice(ROW_FUNCTIONS)}({a})", *[call(rng, name, [a], OPTIONS[name])] * 5])


def damaged(rng, text):
    """Now and then put something into the text, or take something out."""
    place = rng.randrange(len(text))
    if rng.random() < 0.8:
        return text
    return text[:place] + rng.choice(["", *SIGNS, *ODD]) + text[place + rng.randrange(3) :]


def formula_spec(rng):
    left = rng.choice([*["y"] * 9, "log1p(y)", "censored(y, b)", "interval(y, x)", term(rng, 1)])
    return {"family": "normal", "formula": damaged(rng, f"{left} ~ {term(rng, rng.choice([1, 1, 2, 3]))}")}


def prior_spec(rng):
    name = rng.choice([*PRIORS, "Dirichlet", "Dirichlet"])
    keys = [*PRIORS[name].arguments, *(key for keys in PRIORS[name].spellings for key in keys)]
    text = damaged(rng, call(rng, name, [], keys))
    targets = [
        ("normal", "y", 1, "mu"),
        ("normal", "y", 1, "tau"),
        ("normal", "y", 2, "w"),
        ("normal", "y ~ x", 2, "x[0]"),
        ("normal", "y ~ (x | g)", 1, "cor"),
        ("bernoulli", "b", 1, "p"),
        ("categorical", "g", 1, "p"),
    ]
    family, formula, components, key = rng.choice(targets)
    return {"family": family, "formula": formula, "components": components, "priors": {key: text}}


def is_accepted(spec):
    try:
        model = mi.Model.from_dict(spec)
        assert str(model)
        with quiet():
            design = make_design(model, TABLE)
            assert set(design.priors) >= set(design.layout.free)
            design.new_table({name: values[:1] for name, values in TABLE.items()}, "error")
    except mi.ModinfError:
        return False
    except Exception as error:
        raise AssertionError(f"{spec!r:.300}") from error
    assert all(np.isfinite(array).all() for array in design.rows.arrays.values()), spec
    return True


@pytest.mark.parametrize("make", [formula_spec, prior_spec])
def test_only_our_own_errors(make):
    rng = random.Random(0)
    assert 100 < sum(is_accepted(make(rng)) for _ in range(4000)) < 3000


def test_lists_of_allowed_names_are_whole():
    with pytest.raises(mi.SpecError) as error:
        mi.Model("normal", "y ~ nothing(x)")
    assert all(repr(name) in str(error.value) for name in [*OPTIONS, *ROW_FUNCTIONS])
    with pytest.raises(mi.SpecError) as error:
        mi.Model("normal", priors={"mu": "Nothing(1)"})
    assert all(repr(name) in str(error.value) for name in PRIORS)
