"""Specs, the prior language and the formula parser."""

import contextlib
import dataclasses
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import COIN, FLIPS, LINE, close

import modinf_pymc as mi
from modinf_pymc._calls import quiet
from modinf_pymc._data.design import make_design
from modinf_pymc._spec.quantity import parse_quantity

BAD = [
    ({"family": "poison"}, "Did you mean 'poisson'"),
    ({"family": "binomial"}, "needs 'n' fixed"),
    ({"family": "binomial", "fixed": {"n": 2.5}}, "whole number"),
    ({"family": "normal", "fixed": {"sigma": 0}}, "above 0"),
    ({"family": "normal", "fixed": {"sigma": np.nan}}, "finite"),
    ({"family": "normal", "fixed": {"sigma": 10**400}}, "finite"),
    ({"family": "categorical", "fixed": {"p": [0.5, [0.5]]}}, "finite"),
    ({"family": "normal", "priors": {"mu": "TruncatedNormal(0, 1, 1 / 0, 2)"}}, "not below"),
    ({"family": "normal", "formula": "y ~ I(x + ([1, 2] + [1, 2, 3]))"}, "not a number"),
    ({"family": "normal", "formula": "y ~ C(g, levels=['a', 'a'])"}, "each level once"),
    ({"family": "normal", "fixed": {"sigma": "s"}}, "name the response"),
    ({"family": "normal", "fixed": {"sigma": 1}, "priors": {"sigma": "HalfNormal(1)"}}, "both fixed and given a prior"),
    ({"family": "normal", "fixed": {"sigma": 1}, "priors": {"tau": "Gamma(1, 1)"}}, "same parameter"),
    ({"family": "normal", "fixed": {"`sigma`": 1, "tau": 3}}, "same parameter"),
    ({"family": "ordinal", "priors": {"cut": "HalfFlat()"}}, "cannot keep that parameter above 0"),
    ({"family": "normal", "formula": "y ~ (x | g)", "priors": {"cor": "HalfFlat()"}}, "cannot keep"),
    ({"family": "uniform", "fixed": {"lower": 2, "upper": 1}}, "not below"),
    ({"family": "categorical", "fixed": {"p": [0.5, 0.6]}}, "add up to 1"),
    ({"family": "normal", "priors": {"sigm": "HalfNormal(1)"}}, "Did you mean 'sigma'"),
    ({"family": "normal", "priors": {"mu[0]": "Normal(0, 1)"}}, "not a parameter"),
    ({"family": "normal", "priors": {"mu": 3}}, "must be text"),
    ({"family": "normal", "priors": {"mu": "normal(0, 1)"}}, "Did you mean 'Normal'"),
    ({"family": "normal", "priors": {"mu": "Normal(0, -1)"}}, "above 0"),
    ({"family": "normal", "priors": {"mu": "Normal(0, 1 / 0)"}}, "finite"),
    ({"family": "normal", "priors": {"mu": "Normal(0, 9 ** 9 ** 9 ** 9)"}}, "finite"),
    ({"family": "normal", "priors": {"mu": "Normal(0, 1, 2)"}}, "too many"),
    ({"family": "normal", "priors": {"mu": "Normal(0, sd=1)"}}, "unknown argument"),
    ({"family": "normal", "priors": {"mu": "Normal(0, 1, tau=1)"}}, "twice"),
    ({"family": "normal", "priors": {"mu": "Normal([0, 1], 1)"}}, "one number"),
    ({"family": "normal", "priors": {"mu": "Normal(0, 1"}}, "brackets"),
    ({"family": "normal", "priors": {"mu": "Normal(0, open('x'))"}}, "not allowed"),
    ({"family": "normal", "priors": {"mu": "Normal(0, " + "(" * 50 + "1" + ")" * 50 + ")"}}, "limit"),
    ({"family": "normal", "priors": {"mu": "Normal(0, " + "1 + " * 2000 + "1)"}}, "limit"),
    ({"family": "normal", "priors": {"mu": "Normal(0, sigma)", "sigma": "HalfNormal(mu)"}}, "circle"),
    ({"family": "normal", "priors": {"sigma": "Normal(0, 1)"}}, "outside its support"),
    ({"family": "bernoulli", "priors": {"p": "Gamma(1, 1)"}}, "outside its support"),
    ({"family": "bernoulli", "priors": {"p": "Beta(1)"}}, "lacks the argument 'beta'"),
    ({"family": "bernoulli", "priors": {"p": "Dirichlet([1, 1])"}}, "does not suit"),
    ({"family": "bernoulli", "components": 2}, "no mixture"),
    ({"family": "normal", "components": 0}, "components"),
    ({"family": "normal", "link": "log"}, "no formula"),
    ({"family": "poisson", "formula": "y ~ x", "link": "logit"}, "does not suit"),
    ({"family": "poisson", "formula": "y ~ x", "priors": {"mu": "Gamma(1, 1)"}}, "predicted by a formula"),
    ({"family": "poisson", "formula": "log(y) ~ x"}, "continuous"),
    ({"family": "uniform", "formula": "y ~ x"}, "no regression"),
    ({"family": "normal", "formula": ["y ~ x", "nu ~ x"]}, "another parameter"),
    ({"family": "normal", "weights": "w"}, "formula"),
    ({"family": "normal", "formulae": "y"}, "Did you mean 'formula'"),
]


@pytest.mark.parametrize(("spec", "words"), BAD, ids=[words for _, words in BAD])
def test_a_bad_spec_names_its_cause(spec, words):
    with pytest.raises(mi.SpecError, match=words):
        mi.Model.from_dict(spec)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ __import__('os').getcwd()",
        "y ~ I(x.__class__)[0]",
        "y ~ np.load('file')",
        "y ~ {x + 1}",
        "y ~ I([x for x in x])",
        "y ~ I(lambda: 1)",
        "y ~ I(x * 'a')",
        "y ~ I(x + 9 ** 9 ** 9 ** 9)",
        "y ~ I(x + (1 < 2) * 9 ** 999999)",
        "y ~ I(x - mean(x))",
        "y ~ poly(x, 10 ** 9)",
        "y ~ poly(x, 1000000)",
        "y ~ bs(x, knots=[0] * 10)",
        "y ~ C(g, eval('1'))",
        "y ~ x ** 2",
        "y ~ y",
        "y ~ x +",
        "y ~ x ~ z",
        "y ~ my x",
        "~ x",
        "",
        "y + z ~ x",
        "y ~ x:(1 | g)",
        "y ~ (1 | log(g))",
        "y ~ " + " * ".join(f"x{i}" for i in range(30)),
        "y ~ " + "(" * 100 + "x" + ")" * 100,
        "y ~ " + "x + " * 5000 + "x",
    ],
    ids=lambda text: text[:40],
)
def test_formulas_outside_the_allow_list_are_refused(formula):
    with pytest.raises(mi.SpecError):
        mi.Model("normal", formula)


def test_too_many_columns_are_refused_before_they_are_made():
    data = {"y": np.zeros(200), "a": [f"a{i}" for i in range(200)], "b": [f"b{i}" for i in range(200)]}
    with pytest.raises(mi.SpecError, match="limit is 2,000 columns"):
        mi.fit_ml(mi.Model("normal", "y ~ a:b"), data)


def test_a_columns_name_is_never_code(tmp_path):
    name = f"open('{tmp_path / 'ran'}', 'w')"
    fit = mi.fit_ml(mi.Model("normal", f"y ~ I(`{name}`)"), {name: LINE["x"], "y": LINE["y"]})
    assert (fit.params.iloc[1], list(tmp_path.iterdir())) == (close(0.8), [])


PIECES = [
    *"xzg012+-*/:^|()[],.='`~ ",
    "**",
    "||",
    "I(",
    "C(",
    "log(",
    "np.",
    "poly(",
    "bs(",
    "offset(",
    "center(",
    "df=",
    "1e999",
    "é",
    "__",
    "spy(",
    "lambda",
    "True",
    "None",
    "Treatment",
    "\n",
    "\\",
]
TERMS = st.recursive(
    st.sampled_from(["x", "z", "g", "1", "0", "`x`", "2.5"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            [
                "{} + {}",
                "{} - {}",
                "{} * {}",
                "{}:{}",
                "{} / {}",
                "({} | {})",
                "({}) ** {}",
                "I({} * {})",
                "poly({}, {})",
                "bs({}, df={})",
                "C({}, {})",
                "log({})",
                "scale({})",
                "offset({})",
                "spy({})",
            ]
        ),
        inner,
        inner,
    ),
    max_leaves=6,
)
TEXT = TERMS | st.lists(st.sampled_from(PIECES) | TERMS, max_size=8).map("".join)
TABLE = {"y": np.arange(12.0), "x": np.linspace(1, 2, 12), "z": np.linspace(3, 1, 12) ** 2, "g": list("abc") * 4}


@settings(max_examples=600, derandomize=True, deadline=None, database=None)
@given(TEXT)
def test_any_formula_gives_a_design_or_our_own_error(text):
    try:
        model = mi.Model("normal", f"y ~ {text}")
    except mi.SpecError:
        return
    assert "spy(" not in text or "`" in text or "'" in text
    assert mi.Model.from_dict(model.to_dict()) == model
    with contextlib.suppress(mi.SpecError, mi.DataError), quiet():
        assert all(np.isfinite(array).all() for array in make_design(model, TABLE).rows.arrays.values())


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(TEXT, st.sampled_from(["{}", "Normal({})", "Normal(0, {})", "Dirichlet([{}])"]))
def test_any_prior_gives_a_model_or_our_own_error(text, template):
    with contextlib.suppress(mi.SpecError):
        assert mi.Model("normal", priors={"mu": template.format(text)}).priors["mu"].startswith("Normal")


def test_a_free_hyperparameter_is_refused_by_all_that_needs_the_prior():
    model = mi.Model("bernoulli", priors={"p": "Beta(a, 2)"})
    for function in (mi.fit_map, mi.sample, mi.exact, mi.to_pymc, mi.prior_predictive):
        with pytest.raises(mi.SpecError, match="'a'"):
            function(model, FLIPS)


def test_a_prior_for_a_level_that_the_data_lacks_is_refused():
    with pytest.raises(mi.SpecError, match=r"g\[T.d\]"):
        mi.fit_map(mi.Model("normal", "y ~ g", priors={"g[T.d]": "Normal(0, 1)"}), TABLE)


def test_default_priors_are_shown_as_text_that_means_the_same():
    for model in (mi.Model("normal", "y ~ x + g"), mi.Model("gamma", "x"), mi.Model("uniform", "x")):
        fit = mi.fit_map(model, TABLE | {"y": np.cos(TABLE["y"])})
        spelt = mi.Model(model.family, model.formula, priors=fit.priors)
        assert mi.fit_map(spelt, TABLE | {"y": np.cos(TABLE["y"])}).params.tolist() == close(fit.params.tolist(), 1e-9)


def test_a_parameter_named_like_a_constant_is_the_parameter():
    assert parse_quantity("2 * pi + inf", ["pi", "inf"]).evaluate({"pi": 5, "inf": 1}) == 11
    assert parse_quantity("x * pi", ["x"]).evaluate({"x": 2}) == 2 * np.pi


def test_a_spec_is_frozen():
    priors = {"p": "Beta(2, 3)"}
    model = mi.Model("bernoulli", priors=priors)
    priors["p"] = "Beta(1, 1)"
    model.to_dict()["priors"]["p"] = "Beta(1, 1)"
    assert model == COIN
    with pytest.raises(TypeError):
        model.priors["p"] = "Beta(1, 1)"
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.family = "poisson"


def test_notation():
    assert str(COIN).splitlines() == ["yᵢ ~ Bernoulli(p)", " p ~ Beta(2, 3)"]
    assert "<b>" not in mi.Model("normal", "y ~ `<b>`")._repr_html_()


def test_light_work_does_not_import_pymc():
    code = """
import sys, modinf_pymc as mi
try:
    mi.Model("poison")
except mi.SpecError:
    pass
found = mi.exact(mi.Model("normal", "y ~ x", fixed={"sigma": 1}), {"x": [0, 1, 2], "y": [1, 3, 2]})
print(found, mi.predict(found).draws())
assert not {"pymc", "pytensor"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr == ""


@pytest.mark.parametrize(
    ("event", "shown"),
    [("status", "where status = 0"), ("status == 2", "unless status = 2"), ("status != 'ok'", "unless status ≠ 'ok'")],
)
def test_the_notation_says_which_rows_are_censored(event, shown):
    assert f"right-censored {shown}" in str(mi.Model("weibull", f"Surv(t, {event}) ~ x"))


@pytest.mark.parametrize(("successes", "failures"), [(0, 0), (1.5, 2), (-3, 1)])
def test_a_row_without_a_whole_number_of_trials_is_named(successes, failures):
    with pytest.raises(mi.DataError, match=f"Column 's' has {successes} in row 1"):
        make_design(mi.Model("binomial", "cbind(s, f)"), {"s": [2, successes], "f": [3, failures]})
