"""No claim, range or file of claims raises anything but our own errors."""

import random
from contextlib import suppress

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats

import modinf_pymc as mi
from modinf_pymc._cli.check import check
from modinf_pymc._derivation.language import kinds
from modinf_pymc._derivation.language.text import COUNTS, FUNCTIONS
from modinf_pymc._spec.distributions import PRIORS

KINDS = [name for name, kind in kinds.KINDS.items() if not kind.refits]  # the others take seconds each
COIN = mi.Model("bernoulli", priors={"p": "Beta(2, 3)"})
WAITS = mi.Model("exponential", priors={"lam": "Gamma(2, 1)"})
ATOMS = ["x", "n", "p", "lam", "x_new", "data", "params", "params[p]", "0", "1", "2", "0.5", "1e308", "inf", "[1, 2]"]
NOISE = [*"()[],.'`=*^-~\\\0\n é", "**", "lambda", "1e999", "9" * 400, "__import__", "x[0]", "x.T", "\ud800"]
VALUES = [None, True, 0, -1, 0.5, 10**30, 10**400, 1e308, np.nan, np.inf, 1j, "", "p", b"1", [], [[]], [1, [2]], {}]
VALUES += [[0.1, 0.2], [2, 1], [-1e308, 1e308], [5e-324, 1e-323], ["a"], [None], {1}, np.zeros((2, 2)), np.array(1)]
VALUES += [{"p": 1}, {"p": {"p": "p"}}, {"p": {}}, {1: 2}, object(), np.float64, len, stats.beta, stats.beta(-1, 1)]
VALUES += [stats.poisson(1), stats.norm([0, 1]), stats.dirichlet([1, 1]), stats.Normal(), stats.beta.pdf]
FILE = """seed = 1
trials = 2
data = [1, 0, 1]
[model]
family = "bernoulli"
priors = { p = "Beta(a, 2)" }
[vary]
a = [1, 10]
[claims]
ml = "mean(x)"
"""


def expression(rng, depth):
    roll = rng.random()
    if depth == 0 or roll < 0.2:
        return rng.choice(ATOMS)
    if roll < 0.5:
        return f"({expression(rng, depth - 1)} {rng.choice('+-*/^')} {expression(rng, depth - 1)})"
    return call(rng, list(FUNCTIONS), depth)


def call(rng, names, depth):
    arguments = [expression(rng, depth - 1) for _ in range(rng.choice([0, 1, 1, 2, 2, 3]))]
    return f"{rng.choice(names)}({', '.join(arguments)})"


def is_judged(model, claims, **options):
    with suppress(mi.ModinfError):
        assert repr(mi.check_derivation(model, [1, 1, 0 if model is COIN else 2], claims=claims, seed=1, **options))
        return True
    return False


def test_random_text():
    rng, judged = random.Random(1), 0
    for _ in range(600):
        text = call(rng, [*PRIORS, *COUNTS], 2) if rng.random() < 0.3 else expression(rng, 2)
        if rng.random() < 0.3:
            start = rng.randrange(len(text))
            text = text[:start] + rng.choice(NOISE) + text[start + rng.randrange(2) :]
        judged += is_judged(rng.choice([COIN, WAITS]), {rng.choice(KINDS): text})
    assert 50 < judged < 550


def test_random_values_given_or_returned():
    rng, judged = random.Random(2), 0
    for _ in range(250):
        value = rng.choice(VALUES)
        claim = rng.choice([value, {"p": value}, lambda value=value: value])
        judged += is_judged(rng.choice([COIN, WAITS]), {rng.choice(KINDS): claim})
    assert 50 < judged < 225


@pytest.mark.parametrize("name", ["n", "p", "x_new"])
def test_odd_ranges(name):
    claims = {"loglik": "0"} if name == "p" else {"predictive": "0.5"}
    assert 0 < sum(is_judged(COIN, claims, vary={name: value}, trials=2) for value in [*VALUES, 1]) < 20


def test_odd_posteriors_to_calibrate():
    verdicts = set()
    for value in VALUES[1:]:
        for posterior in (value, lambda value=value: value):
            with suppress(mi.ModinfError):
                verdicts.add(mi.calibrate(COIN, n=2, posterior=posterior, trials=1, seed=1).passed)
    assert verdicts == {False}


def test_a_discrete_predictive_of_a_continuous_response():
    report = mi.check_derivation(WAITS, [1.0, 2.0], claims={"predictive": "Poisson(1)"})
    assert "discrete distribution" in report.table.loc["predictive", "detail"]


def test_deep_nesting():
    deep = 1
    for _ in range(100_000):
        deep = {"p": deep}
    for options in ({"claims": {"ml": deep}}, {"claims": {"ml": 1}, "vary": deep}):
        with pytest.raises(mi.SpecError, match="limit of 20 deep"):
            mi.check_derivation(COIN, **options)
    with pytest.raises(mi.SpecError, match="limit of 20 deep"):
        mi.calibrate(COIN, posterior=deep)
    assert "limit of 20 deep" in mi.check_derivation(COIN, [1, 0], claims={"prior": lambda: deep}).table.detail.iloc[0]


def run_file(path, content):
    path.write_bytes(content)
    error = CliRunner().invoke(check, [str(path)]).exception
    assert error is None or isinstance(error, mi.ModinfError | SystemExit), (content[:300], error)
    return error


def test_garbled_files(tmp_path):
    rng, path = random.Random(3), tmp_path / "claims.toml"
    assert run_file(path, FILE.encode()) is None
    for deep in (b"data = " + b"[" * 100_000, b"claims" + b".a" * 100_000 + b" = 1"):
        assert "limit of 20 deep" in str(run_file(path, deep))
    pieces = [*(bytes([i]) for i in b"[]{}\"'=,.#\\\n\0\xff-e "), b"9" * 400, b"nan", b"\\u0000", b"[[vary]]"]
    for _ in range(400):
        content, start = bytearray(FILE.encode()), rng.randrange(len(FILE))
        content[start : start + rng.choice([0, 1, 5])] = rng.choice(pieces)
        run_file(path, content)


@pytest.mark.parametrize("key", ["seed", "trials", "data", "family", "priors", "a", "ml"])
def test_files_with_a_value_of_any_type(tmp_path, key):
    values = [
        "true",
        "-1",
        "1.5",
        "nan",
        "''",
        "'x'",
        "[]",
        "[[]]",
        "[1, [2]]",
        "[1, 'a']",
        "[{}]",
        "[{a = [1]}]",
        "{}",
    ]
    values += [
        "{a = 1}",
        "{p = {a = 1}}",
        "{y = [[1], []]}",
        "1979-05-27",
        "07:32:00",
        "[1979-05-27]",
        "0x" + "f" * 5000,
    ]
    errors = []
    for value in values:
        lines = [f"{key} = {value}" if line.startswith(f"{key} =") else line for line in FILE.splitlines()]
        errors.append(run_file(tmp_path / "claims.toml", "\n".join(lines).encode()))
    assert sum(isinstance(error, mi.ModinfError) for error in errors) > 10
