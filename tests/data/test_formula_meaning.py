"""A formula means what plain NumPy and SciPy make of it, on the training rows and on new ones."""

import operator
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import interpolate

import modinf_pymc as mi
from modinf_pymc._calls import quiet
from modinf_pymc._data.design import make_design
from modinf_pymc._data.table import make_table

STEPS = {"x": [1, 2, 3, 4, 5, 6], "y": [0.1, -0.1, 1.1, 0.9, 2.1, 1.9], "g": list("abcabc"), "k": [0, 1, 2] * 2}
CURVE = {"x": range(11), "y": [0, 2, 5, 6, 8, 11, 12, 13, 16, 19, 20]}


def fit(terms, data=STEPS):
    return mi.fit_ml(mi.Model("normal", f"y ~ {terms}"), data)


def matrix(terms, data=STEPS):
    return make_design(mi.Model("normal", f"y ~ {terms}"), data).rows.get("matrix", "mu")


def test_comparisons_are_numbers():
    assert fit("I((x > 2) + (x > 4))").params.tolist() == pytest.approx([0, 1, 0.1], abs=1e-7)
    assert matrix("0 + I((x > 2) - (x > 4))")[:, 0].tolist() == [0, 0, 1, 1, 0, 0]
    assert matrix("0 + I(-(x > 2))")[:, 0].tolist() == [0, 0, -1, -1, -1, -1]
    assert matrix("0 + exp(x > 2)")[-1, 0] == pytest.approx(np.e, rel=1e-15)


def test_a_comparison_does_not_hide_nan():
    with pytest.raises(mi.DataError, match="is nan in row 0"):
        fit("I(log(x - 2) > 0)")


def test_a_transform_used_twice():
    twice, once = (
        mi.predict(fit(terms, CURVE | {"y": np.square(CURVE["y"])}), {"x": [2, 20]}).mean()
        for terms in ("I(center(x) * center(x))", "I(center(x) ** 2)")
    )
    assert twice == pytest.approx(once)


def test_unsorted_knots():
    found = fit("bs(x, knots=[7, 3])", CURVE)
    assert (found.loglik, mi.predict(found, {"x": [5]}).mean()[0]) == pytest.approx((-7.849, 10.045), abs=5e-4)


def test_the_same_offset_counts_once():
    assert fit("offset(x) + offset(x) + offset(`x`)").params["Intercept"] == pytest.approx(1 - 3.5)
    assert fit("offset(x) + offset(k)").params["Intercept"] == pytest.approx(1 - 3.5 - 1)


def test_every_level_gets_its_column():
    found = fit("g", STEPS | {"g": ["A", "A", "_f0_[1]", "_f0_[1]", "__b", "__b"]})
    assert found.params.drop("sigma").to_dict() == pytest.approx(
        {"Intercept": 0, "g[T.__b]": 2, "g[T._f0_[1]]": 1}, abs=1e-7
    )


@pytest.mark.parametrize(
    ("terms", "same_as", "words"),
    [
        ("C(g, Helmert('a'))", "C(g, Helmert)", "no reference level"),
        ("C(k, Helmert(0))", "C(k, Helmert)", "no reference level"),
        ("C(g, contr.diff('b'))", "C(g, Diff)", "no reference level"),
        ("C(g, Sum(reference='b'))", "C(g, Sum)", "no reference level"),
        ("C(g, Poly('b'))", "C(g, Poly)", "no reference level"),
        ("x + x * x", "x", "I(x ** 2)"),
        ("x + x:x", "x", "I(x ** 2)"),
        ("x / x", "x", "I(x ** 2)"),
        ("x:k:x", "x:k", "I(x ** 2)"),
        ("(x + 1) ^ 2", "x", "I(x ** 2)"),
        ("log(x) * log(x)", "log(x)", "I(log(x) ** 2)"),
        ("x - k", "x", "I(a - b)"),
        ("(x - 1)", "x", "do not drop the intercept"),
        ("(-1 + x)", "x", "do not drop the intercept"),
        ("(x + 0 + k)", "x + k", "do not drop the intercept"),
        ("0 + cr(x, knots=[3, 3])", "0 + cr(x, knots=[3])", "counts once"),
        ("poly(x, 2, raw='False')", "poly(x, 2, raw=True)", "counts as True"),
    ],
)
def test_a_part_without_effect_gets_a_note(terms, same_as, words):
    assert words in " ".join(fit(terms).notes)
    np.testing.assert_array_equal(matrix(terms), matrix(same_as))


@pytest.mark.parametrize(
    "terms", ["(x + k) ** 2", "x * k - x:k", "g * g", "x - 1", "C(g, Treatment('b'))", "C(g, Poly([1, 2, 4]))"]
)
def test_a_plain_formula_gets_no_note(terms):
    assert make_design(mi.Model("normal", f"y ~ {terms}"), STEPS).notes == ()


@pytest.mark.parametrize("spline", ["bs(x)", "bs(scale(x))", "bs(log(x + 1))", "cr(x, 3)", "cs(x, 3)", "cc(x, 3)"])
def test_every_spline_notes_rows_past_its_range(spline):
    found = fit(f"0 + {spline}", CURVE)
    assert "past the range" not in " ".join(mi.predict(found, {"x": [0, 10]}).notes)
    for x in (-0.5, 11):
        assert f"{spline} is continued past the range" in mi.predict(found, {"x": [5, x]}).notes[0]


def test_a_column_named_like_a_call_is_not_taken_for_it():
    with pytest.raises(mi.SpecError, match="would both be named"):
        make_design(mi.Model("normal", "y ~ `log(x)` + log(x)"), {"y": [1, 3, 2], "x": [1, 2, 3], "log(x)": [5, 1, 2]})


def test_a_polynomial_counts_the_distinct_values_of_its_argument():
    with pytest.raises(mi.DataError, match="there are 2"):
        fit("poly(x > 2, 2)")


def test_a_prior_predictive_of_no_rows_is_empty():
    model = mi.Model("normal", "y ~ 0 + x", priors={"x": "Normal(0, 1)"}, fixed={"sigma": 1})
    assert mi.prior_predictive(model, {"x": []}).mean().shape == (0,)


def test_levels():
    design = make_design(mi.Model("normal", "y ~ x + g + C(k, levels=[2, 1, 0])"), STEPS)
    levels = {text: list(own) for text, own in design.encoder.matrices["mu"].levels.items()}
    assert levels == {"g": ["a", "b", "c"], "C(k, levels=[2, 1, 0])": [2, 1, 0]}


def test_a_design_at_the_limit_takes_little_more_memory_than_itself():
    codes = np.arange(10_000) % 2000
    data = {"y": np.zeros(10_000), "g": codes}
    tracemalloc.start()
    found = matrix("C(g)", data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.shape == (10_000, 2000)
    assert (found[:, 1:] @ np.arange(1, 2000) == codes).all()
    assert peak < 2 * found.nbytes
    with pytest.raises(mi.SpecError, match="about 2,001 columns"):
        matrix("C(g) + x", data | {"x": codes})


# A generated piece is its text and its values on all rows. Transforms learn from the first rows, with their weights.
TRAINING, NEW = 30, 3
OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
COMPARISONS = {">": operator.gt, "<": operator.lt, ">=": operator.ge, "<=": operator.le, "!=": operator.ne}


class Grammar:
    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        n = TRAINING + NEW
        self.data = pd.DataFrame({"x": rng.normal(size=n), "z z": rng.uniform(-2, 2, n), "y": rng.normal(size=n)})
        self.data["w"] = rng.integers(1, 4, n) if seed % 2 else 1
        self.data["g"] = np.resize(["b", "c", "a"], n)
        self.elapsed = rng.permutation(400)[:n]
        self.data["d"] = (pd.Timestamp("2021-01-01") + pd.to_timedelta(self.elapsed, "D")).strftime("%d/%m/%Y")

    def pick(self, items):
        return list(items)[self.rng.integers(len(items))]

    def seen(self, values):
        return np.repeat(values[:TRAINING], self.data["w"][:TRAINING])

    def column(self):
        days = (self.elapsed - self.elapsed[:TRAINING].min()) / 100
        return self.pick(
            [("x", self.data["x"].to_numpy()), ("`z z`", self.data["z z"].to_numpy()), ("(days(d) / 100)", days)]
        )

    def comparison(self):
        (text, values), sign, cut = self.column(), self.pick(COMPARISONS), self.pick([-0.505, 0.005, 1.005])
        return f"({text} {sign} {cut})", COMPARISONS[sign](values, cut).astype(float)

    def scaled(self, text, values):
        seen = self.seen(values)
        spreads = {"center": 1, "scale": seen.std(ddof=1), "standardize": seen.std()}
        name = self.pick(spreads) if seen.std() > 1e-3 else "center"
        return f"{name}({text})", (values - seen.mean()) / spreads[name]

    def number(self, depth):
        if not depth:
            return self.pick([self.column, self.comparison, self.comparison])()
        a, u = self.number(depth - 1)
        b, v = self.number(self.rng.integers(depth))
        sign, (c, s) = self.pick(OPERATORS), self.scaled(a, u)
        return self.pick(
            [
                (f"({a} {sign} {b})", OPERATORS[sign](u, v)),
                (f"({c} {sign} {c} * {b})", OPERATORS[sign](s, s * v)),
                (f"({a} / (1 + {b} ^ 2))", u / (1 + v**2)),
                (f"(-{a})", -u),
                (f"exp(tanh({a}))", np.exp(np.tanh(u))),
                (f"np.log1p(abs({a}))", np.log1p(np.abs(u))),
                (f"sin(np.pi * {a} / 4)", np.sin(np.pi * u / 4)),
                (c, s),
            ]
        )

    def basis(self):
        text, values = self.scaled(*self.column())
        seen, kind = self.seen(values), self.pick(["poly", "knots", "df", "cr"])
        low, high = seen.min(), seen.max()
        knots = np.quantile(seen, self.rng.choice([0.3, 0.5, 0.7], 3)).tolist()  # in any order, and some repeated
        if kind == "poly":
            r = np.linalg.qr(np.vander(seen, 4, increasing=True), mode="r")
            return f"poly({text}, 3)", (np.vander(values, 4, increasing=True) @ np.linalg.inv(r) * np.sign(np.diag(r)))[
                :, 1:
            ]
        if kind == "cr":
            places = np.unique([low, *knots, high])
            spline = interpolate.CubicSpline(places, np.eye(len(places)), bc_type="natural")
            inside = np.clip(values, low, high)
            return f"cr({text}, knots={knots})", spline(inside) + spline(inside, 1) * (values - inside)[:, None]
        option = f"knots={knots}" if kind == "knots" else "df=5"
        inner = sorted(knots) if kind == "knots" else np.quantile(seen, [1 / 3, 2 / 3])
        spline = interpolate.BSpline([*[low] * 4, *inner, *[high] * 4], np.eye(len(inner) + 4), 3)
        return f"bs({text}, {option})", spline(values)[:, 1:]

    def category(self):
        codings = {
            "g": [[0, 0], [1, 0], [0, 1]],
            "C(g, Treatment('b'))": [[1, 0], [0, 0], [0, 1]],
            "C(g, levels=['c', 'b', 'a'])": [[0, 1], [1, 0], [0, 0]],
            "C(g, Sum)": [[1, 0], [0, 1], [-1, -1]],
            "C(g, Helmert)": [[-1, -1], [1, -1], [0, 2]],
        }
        text = self.pick(codings)
        return text, np.array(codings[text])[self.data["g"].map("abc".index)]

    def formula(self):
        """Give a formula, its design matrix and its offset."""
        (a, u), (b, v), (c, w), (d, offset) = self.number(3), self.basis(), self.category(), self.number(2)
        u = u[:, None]
        terms, blocks = self.pick(
            [
                (f"I({a}) + {b} + {c}", [u, v, w]),
                (f"I({a}) * {c} + {b}", [u, w, v, u * w]),
                (f"I({a}):{b} + {c}", [w, u * v]),
                (f"I({a}) / {b}", [u, u * v]),
                (f"(I({a}) + {b} + {c}) ** 2 - {b}:{c}", [u, v, w, u * v, u * w]),
            ]
        )
        return f"y ~ {terms} + offset({d})", np.column_stack([np.ones(len(u)), *blocks]), offset


@pytest.mark.parametrize("seed", range(120))
def test_a_generated_formula_equals_numpy(seed):
    grammar = Grammar(seed)
    formula, expected, offset = grammar.formula()
    new = list(range(TRAINING, TRAINING + NEW))
    with quiet():
        design = make_design(mi.Model("normal", formula, weights="w"), grammar.data[:TRAINING])
        if "cr(" in formula:  # beside a constant it is centred, so its columns are another basis of the same functions
            every = design.encoder.encode(make_table(grammar.data), response=False).get("matrix", "mu")
            assert np.linalg.matrix_rank(every) == np.linalg.matrix_rank(expected)
            expected = expected @ np.linalg.lstsq(expected, every)[0]
        for rows in [list(range(TRAINING)), new, *([row] for row in new)]:
            found = design.encoder.encode(make_table(grammar.data.iloc[rows]), response=False)
            np.testing.assert_allclose(found.get("matrix", "mu"), expected[rows], rtol=1e-8, atol=1e-8, err_msg=formula)
            np.testing.assert_allclose(found.get("offset", "mu"), offset[rows], rtol=1e-8, atol=1e-8, err_msg=formula)
