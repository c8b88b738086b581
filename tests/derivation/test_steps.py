"""Fixed values that vary, labelled steps, definitions, notation, and what a report says of the usual slips."""

import numpy as np
import pytest
from click.testing import CliRunner

import modinf_pymc as mi
from modinf_pymc._cli.check import check
from modinf_pymc._derivation.reference import draws, repeated

COIN = mi.Model("bernoulli", priors={"p": "Beta(a, b)"})
AB = {"a": (1, 10), "b": (1, 10)}
COUNTS = {"N0": "n - N1", "N1": "sum(x)"}
KERNEL = "(N1 + a - 1) * log(p) + (N0 + b - 1) * log(1 - p)"
KNOWN = mi.Model("normal", priors={"mu": "Normal(m, t)"}, fixed={"sigma": 1})
LINE = {"x": [0.5, 1, 2, 3, 4], "y": [1, 3, 2, 5, 4], "seen": [1, 1, 0, 1, 0], "g": list("aabbb")}


def checked(model, claims, data=None, **options):
    return mi.check_derivation(model, data, claims=claims, **{"trials": 8, "seed": 1} | options)


def coin(claims, **options):
    return checked(COIN, claims, **{"vary": AB, "define": COUNTS} | options)


def test_a_fixed_value_varies_or_the_report_says_that_it_did_not():
    slip, vary = {"mean": "(m / t^2 + sum(x) / sigma) / (1 / t^2 + n / sigma)"}, {"m": (-2, 2), "t": (0.5, 3)}
    unseen = checked(KNOWN, slip, vary=vary)
    assert unseen.passed
    assert [note[:25] for note in unseen.notes] == ["sigma was tried at 1 only"]
    seen = checked(KNOWN, slip, vary=vary | {"sigma": (0.5, 3)})
    assert not seen.passed
    assert not seen.notes
    assert seen.counterexamples["mean"]["sigma"] != 1


def test_the_first_wrong_step_is_named():
    steps = {
        "log_kernel: step 1": "N1 * log(p) + N0 * log(1 - p) + (a - 1) * log(p) + (b - 1) * log(1 - p)",
        "log_kernel: step 2": "(N1 + a) * log(p) + (N0 + b) * log(1 - p)",
        "log_kernel: step 3": lambda N1, N0, a, b, p: np.log(p ** (N1 + a) * (1 - p) ** (N0 + b)),
    }
    report = coin(steps)
    assert report.table["verdict"].tolist() == ["pass", "fail", "fail"]
    assert report.notes[0].startswith("The first step that is wrong is 'log_kernel: step 2'")
    assert "added term, here log(p) + log(1 - p)" in report.table["detail"].iloc[1]


def test_a_report_of_steps_is_saved_and_drawn(tmp_path):
    import matplotlib.pyplot as plt

    report = coin({"log_kernel: one": "N1 * log(p)", "conditional": "Beta(a, b)", "fisher": "n"})
    mi.save(report, tmp_path / "report.json")
    assert str(mi.load(tmp_path / "report.json")) == str(report)
    assert mi.plot(report) is not None
    plt.close("all")


@pytest.mark.parametrize(
    ("key", "claim", "said"),
    [
        ("log_kernel", f"2 * ({KERNEL})", "constant factor of 2"),
        ("log_kernel", f"-({KERNEL})", "the sign is wrong"),
        ("log_kernel", "N1 * log(p) + N0 * log(1 - p)", "leaves out the prior"),
        ("gradient: step", "N1 / p + N0 / (1 - p)", "the sign before N0 / (1 - p) is wrong"),
        ("mean: step", "(N1 + a) / (n + a + b - 2)", "has an added term, 2"),
        ("fisher", "1 / (p * (1 - p))", "that of one row"),
        ("fisher", "N1 / p^2 + N0 / (1 - p)^2", "observed information"),
        ("fisher", "n * p * (1 - p)", "log odds of p"),
        ("hessian", "N1 / p^2 + N0 / (1 - p)^2", "the sign is wrong"),
        ("hessian", "-n / (p * (1 - p))", "expected value"),
    ],
)
def test_a_slip_is_recognised(key, claim, said):
    assert said in coin({key: claim}).table.loc[key, "detail"]


def test_the_information_about_a_variance():
    report = checked(
        mi.Model("normal", fixed={"mu": 0}), {"fisher": "2 * n / sigma^2", "fisher: v": "n / (2 * sigma^4)"}
    )
    assert report.table["verdict"].tolist() == ["pass", "fail"]
    assert "about the variance" in report.table["detail"].iloc[1]


def test_ridge():
    claims = {"ml": "sum(x * y) / (sum(x^2) + g)", "ml: twice": "sum(x * y) / (sum(x^2) + 2 * g)"}
    report = checked(mi.Model("normal", "y ~ 0 + x", fixed={"sigma": 1}), claims, LINE, vary={"g": (0, 9)}, penalty="g")
    assert report.table["verdict"].tolist() == ["pass", "fail"]
    assert report.counterexamples["ml: twice"]["g"] == 1


def test_a_conditional_with_the_right_shape_and_the_wrong_support():
    model = mi.Model("normal", priors={"mu": "HalfNormal(1)"}, fixed={"sigma": 1})
    arguments = "sum(x) / (n + 1), tau=n + 1"
    whole = "TruncatedNormal(sum(x) / (n + 1), (n + 1)^-0.5, lower=0)"
    report = checked(model, {"conditional": whole, "conditional: plain": f"Normal({arguments})"}, [0.3, -0.1])
    assert report.table["verdict"].tolist() == ["pass", "fail"]
    assert "cannot take" in report.table["detail"].iloc[1]


@pytest.mark.parametrize(
    ("model", "kind", "said"),
    [
        (mi.Model("uniform", "y", fixed={"lower": 0}), "fisher", "moves with upper"),
        (mi.Model("exponential", "censored(y, seen)"), "fisher", "come to be censored"),
        (mi.Model("exponential", "censored(y, seen)"), "bias", "come to be censored"),
        (mi.Model("poisson", "y ~ 1 + (1 | g)"), "fisher", "independent rows"),
    ],
)
def test_what_is_not_defined_says_why(model, kind, said):
    row = checked(model, {kind: "n"}, LINE).table.loc[kind]
    assert row["verdict"] == "undecided"
    assert said in row["detail"]


@pytest.mark.parametrize(
    ("claims", "options", "said"),
    [
        ({"fisher": "[1, 2]"}, {}, r"1 by 1 matrix is needed, with the rows \['p'\]"),
        ({"log_kernel": "x * log(p)"}, {}, "is a sum missing"),
        ({"log_kernel": "N2 * log(p)"}, {}, "reads 'N2'.*'N1'.*'p'"),
        ({"ml": "odds"}, {"define": {"odds": "p / (1 - p)"}}, "reads 'p'"),
        ({"ml": "u"}, {"define": {"u": "v", "v": "u"}}, "depend on themselves"),
        ({"ml": "n"}, {"define": {"n": "2"}}, "already has a meaning"),
        ({"ml": "n"}, {"define": {"u": "w"}}, "unknown 'w'"),
        ({"kernel: one": "n"}, {}, "no claim 'kernel'"),
        ({"ml": "n"}, {"penalty": "g"}, "needs a range"),
        ({"ml": "n"}, {"penalty": -1}, "penalty"),
        ({"bias": "0"}, {"estimator": "median"}, "estimator"),
        ({"ml": "(x).shape"}, {}, "not allowed"),
    ],
)
def test_bad_input(claims, options, said):
    with pytest.raises(mi.SpecError, match=said):
        coin(claims, **options)


def test_sign_where_and_transposes_of_brackets():
    claims = {"gradient": {"mu": "sum(sign(x - mu)) / b"}, "gradient: w": {"mu": "sum(where(x > mu, 1, -1)) / b"}}
    claims["loglik"] = "-n * log(2 * b) - (abs(x - mu)).T @ (x == x) / b"
    assert checked(mi.Model("laplace"), claims, [0.3137, 1.2291, -2.0713]).passed


def test_sympy():
    sympy = pytest.importorskip("sympy")
    n, p, i, heads = sympy.symbols("n p i N1")
    x = sympy.IndexedBase("x")
    loglik = heads * sympy.log(p) + (n - heads) * sympy.log(1 - p)
    claims = {
        "loglik": sympy.log(sympy.Product(p ** x[i] * (1 - p) ** (1 - x[i]), (i, 1, n))),
        "gradient": sympy.Derivative(loglik, p),
        "hessian": sympy.hessian(loglik, [p]),
        "ml": sympy.Sum(x[i], (i, 0, n - 1)) / n,
        "ml: from 1": sympy.Sum(x[i], (i, 1, n)) / n,
        "bias": sympy.Integer(0),
    }
    coin(claims, vary=AB | {"n": (1, 6)}).raise_if_failed()
    assert not coin({"gradient": loglik.diff(p) + 1}).passed
    with pytest.raises(mi.SpecError, match="reads 'q'"):
        coin({"ml": sympy.Symbol("q")})


def test_from_the_command_line(tmp_path):
    (tmp_path / "steps.toml").write_text("""seed = 1
trials = 5
penalty = "g"
[model]
family = "normal"
fixed = { sigma = 1 }
[vary]
g = [0, 5]
sigma = [0.5, 2]
[define]
S = "sum(x)"
[claims]
"fisher: first" = [["n / sigma^2"]]
"ml: second" = "S / (n + g)"
""")
    result = CliRunner().invoke(check, [str(tmp_path / "steps.toml")])
    assert result.exit_code == 1
    assert "The first step that is wrong is 'ml: second'" in result.output


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "n", "estimator", "bias", "variance"),
    [
        (mi.Model("exponential"), 12, lambda x: 1 / x.mean(axis=1), "lam / 11", "144 * lam^2 / (121 * 10)"),
        (mi.Model("uniform", fixed={"lower": 0}), 3, lambda x: x.max(axis=1), "-upper / 4", "3 * upper^2 / 80"),
        (
            mi.Model("normal", fixed={"mu": 0}),
            1,
            lambda x: abs(x[:, 0]),
            "sigma * (sqrt(2 / pi) - 1)",
            "sigma^2 * (1 - 2 / pi)",
        ),
    ],
)
def test_simulated_claims_seldom_raise_a_false_alarm(model, n, estimator, bias, variance, monkeypatch):
    """The estimator's formula stands in for the fits, which leaves the Monte Carlo error as it is."""
    monkeypatch.setattr(repeated, "_estimates", lambda problem, samples: estimator(samples)[:, None])
    claims, data = {"bias": bias, "sampling_variance": variance}, np.linspace(1, 2, n)
    verdicts = [checked(model, claims, data, seed=seed).table["verdict"] for seed in range(200)]
    alarms, passes = sum((own == "fail").any() for own in verdicts), sum((own == "pass").all() for own in verdicts)
    print(f"{alarms} false alarms and {passes} passes in 200 seeds")
    assert alarms <= 1
    assert passes > 180


def test_a_slip_is_found_within_one_entry_of_a_step():
    gradient = {"mu": "sum(x - mu) / sigma^2", "sigma": "-n / sigma - sum((x - mu)^2) / sigma^3"}
    detail = checked(mi.Model("normal"), {"gradient: step": gradient}, [1.0, 3.0, 4.0]).table["detail"].iloc[0]
    assert detail.startswith("for sigma, the sign before sum((x - mu) ** 2) / sigma ** 3 is wrong")


def test_a_wrong_estimate_is_explained_without_sampling(monkeypatch):
    monkeypatch.setattr(draws, "draw_posterior", lambda *arguments: pytest.fail("It sampled."))
    die = mi.Model("categorical", priors={"p": "Dirichlet([2, 2, 2, 2])"})
    claims = {"map": {"p": "(counts + 2) / (n + 8)"}, "ml": {"p": "counts / (n + 1)"}}
    details = checked(die, claims, list("aaabbcd")).table["detail"]
    assert details["map"].startswith("this is the posterior mean")
    assert "posterior mean" not in details["ml"]
