"""The commands `fit`, `compare` and `run`."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats

from modinf_pymc._cli import main

KICKS = str(Path(__file__).parents[2] / "notebooks" / "data" / "horse_kicks.csv")
FILES = {
    "line.csv": "x,y\n0,1\n1,3\n2,2\n3,5\n4,4\n",
    "coin.csv": "yes\nyes\nno\nyes\nyes\nyes\nno\nyes\nno\nyes\n",
    "gap.csv": "x,y\n0,1\n1,\n2,5\n",
    "word.csv": "x,y\n0,1\n1,two\n2,5\n3,4\n",
    "thousands.csv": "Sales\nShop;Weekly units\na;1,234\nb;2,000\n",
}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, content in FILES.items():
        Path(name).write_text(content)


def modinf(command, *rest, code=0):
    result = CliRunner().invoke(main, [*command.split(), *rest], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def as_json(command, *rest, code=0):
    return json.loads(modinf(command, *rest, "--json", code=code).stdout, parse_constant=pytest.fail)


def test_fit_ml():
    found = as_json("fit --family poisson --column Deaths", KICKS)
    assert (found["status"], found["n_obs"]) == ("ok", 200)
    assert found["params"] == pytest.approx({"mu": 0.61})
    assert found["loglik"] == pytest.approx(stats.poisson.logpmf(range(5), 0.61) @ [109, 65, 22, 3, 1])
    text = modinf("fit line.csv --family normal --formula y~x").stdout
    assert "AIC 18.5469" in text
    assert "0.848528" in text


@pytest.mark.parametrize(
    ("method", "p", "slack"), [("map", 8 / 13, 1e-7), ("exact", 0.6, 1e-12), ("sample", 0.6, 0.02)]
)
def test_fit_with_a_prior(method, p, slack):
    command = f"fit coin.csv --family bernoulli --seed 1 --method {method} --prior", "p = Beta(alpha=2, beta=3)"
    assert as_json(*command)["params"]["p"] == pytest.approx(p, abs=slack)
    assert "\np " in modinf(*command).stdout


def test_fit_flags():
    def params(command, *rest):
        return list(as_json(f"fit {command}", *rest)["params"].values())

    assert params("line.csv --family normal --formula y~0+x --fixed sigma=1 --penalty 2") == pytest.approx([38 / 32])
    assert params("line.csv --family binomial --column x --fixed n=5") == pytest.approx([0.4])
    assert params("line.csv --family poisson --column y --weights x") == pytest.approx([3.8])
    assert params("line.csv --family poisson --formula y~1 --link identity") == pytest.approx([3])
    assert params("line.csv --family normal --formula", "y ~ 1; sigma ~ 1") == pytest.approx([3, np.log(2) / 2])
    assert params("gap.csv --family poisson --column y --missing drop") == pytest.approx([3])
    assert params("thousands.csv --family poisson --thousands , --header 2 --column", "weekly units") == [
        pytest.approx(1617)
    ]
    assert params("word.csv --family categorical --column y --text y") == pytest.approx([0.25] * 4)
    assert "no effect" in modinf("fit coin.csv --family bernoulli --prior p=Beta(1,9)").stdout


def test_json_has_null_for_what_is_not_finite():
    found = as_json("fit --family negative_binomial", KICKS)
    assert (found["status"], found["params"]["alpha"], found["stderr"]["alpha"]) == ("boundary", None, None)
    assert "alpha = inf" in found["notes"][0]


def test_text_stays_text():
    Path("[red]a.csv").write_text('label\n[bold]x[/bold]\n[bold]x[/bold]\n:smile:\n"two\nlines"\n')
    text = modinf("fit [red]a.csv --family categorical --column label").stdout
    assert all(f"p[{label}]" in text for label in ("[bold]x[/bold]", ":smile:", r"two\nlines"))


def test_compare_horse_kicks():
    text = modinf("compare --column deaths --seed 1", KICKS).stdout
    assert max(map(len, text.splitlines())) <= 80
    assert "bic: poisson," in text
    rows = [line.split() for line in text.splitlines()]
    assert ["negative_binomial", "boundary", "2", "-206.11", "416.21", "422.81"] in rows
    assert ["poisson", "ok", "1", "-206.11", "414.21", "417.51"] in rows


@pytest.mark.parametrize(
    ("values", "families"),
    [
        ("0 1 1 0", "bernoulli"),
        ("a b a a", "categorical"),
        ("1.0 2 9 4", "geometric negative_binomial poisson zero_inflated_poisson"),
        ("-1 2 9 4", "laplace normal student_t"),
        ("0 2.5 9 4", "exponential laplace normal student_t"),
        (".1 .5 .3 .8", "beta exponential gamma laplace lognormal normal student_t weibull"),
    ],
)
def test_the_families_that_suit_a_column(values, families):
    Path("y.csv").write_text("\n".join(["y", *values.split()]))
    assert list(as_json("compare y.csv --column y --criteria aic")["table"]) == families.split()


def test_compare_formulas_and_reports():
    found = as_json("compare line.csv --family normal --criteria aic --report r.html --formula y~1 --formula y~x")
    aics = {name: row["aic"] for name, row in found["table"].items()}
    assert aics == pytest.approx({"y~1": 21.65512123, "y~x": 18.546865})
    assert found["best"] == {"aic": "y~x"}
    assert "y~x" in Path("r.html").read_text()


def test_compare_by_validation_and_evidence():
    found = as_json("compare coin.csv --prior p=Beta(2,3) --criteria exact_loo,kfold,evidence --folds 10")
    row = found["table"]["bernoulli"]
    assert [row["elpd_exact_loo"], row["elpd_kfold"]] == pytest.approx([-7.00616877] * 2)
    assert row["log_evidence"] == pytest.approx(-7.31422)


def test_a_failed_model_gives_status_1():
    found = as_json("compare --family poisson --family geometric --criteria bic", KICKS, code=1)
    assert (found["table"]["geometric"]["status"], found["table"]["geometric"]["bic"]) == ("failed", None)


@pytest.mark.parametrize(
    ("command", "text"),
    [
        ("fit absent.csv --family poisson --column y", "does not exist"),
        ("fit line.csv --family poison --column y", "Did you mean 'poisson'"),
        ("fit line.csv --family poisson --column z", "no column 'z'"),
        ("fit line.csv --family poisson", "Choose with --column"),
        ("fit line.csv --family poisson --column y --formula y~x", "not both"),
        ("fit line.csv --family poisson --column y --prior Gamma(a=1)", "NAME=TEXT"),
        ("fit line.csv --family poisson --column y --method map --penalty 1", "--method ml"),
        ("fit line.csv --family poisson --column y --header maybe", "header must be"),
        ("fit line.csv --family weibull --column y --method exact", "no closed-form"),
        ("fit line.csv --family gamma --column x", "0 in row 2"),
        ("fit gap.csv --family poisson --column y", "--missing drop"),
        ("fit word.csv --family poisson --column y", "'two' in line 3"),
        ("compare gap.csv --column y", "row 3"),
        ("compare line.csv --column y --family poisson --family normal", "mass and a density"),
        ("compare line.csv --column y --criteria aic,bik", "Did you mean 'bic'"),
        ("compare line.csv --column y --prior muu=Gamma(1,1)", "No model has a use for --prior muu"),
        ("compare line.csv --column y --report absent/r.html", "does not exist"),
        ("compare line.csv --formula y~open(x)", "open"),
        ("compar line.csv", "Did you mean 'compare'"),
        ("run absent.toml --out out", "cannot be read"),
    ],
)
def test_bad_input_gives_status_2(command, text):
    result = modinf(command, code=2)
    assert text in result.stderr
    assert not result.stdout


def test_run():
    Path("job.toml").write_text('data = "word.csv"\nby = "x"\n[models."[b]m"]\nfamily = "poisson"\nformula = "y"\n')
    text = modinf("run job.toml --out out", code=1).stdout
    assert "4 groups, 1 with failures" in text
    assert ["[b]m", "ml", "3", "1"] in [line.split() for line in text.splitlines()]
    assert "Kept the work on 4 groups" in modinf("run job.toml --out out", code=1).stdout
    Path("word.csv").write_text(FILES["line.csv"])
    assert "data changed" in modinf("run job.toml --out out", code=2).stderr
    assert "none failed" in modinf("run job.toml --out new").stdout


def test_help_errors_and_closed_forms_do_not_import_pymc():
    Path("job.toml").write_text('data = "coin.csv"\nmethods = ["exact"]\n[models.m]\nfamily = "bernoulli"\n')
    script = """
import sys
from modinf_pymc._cli import main
for command in sys.argv[1:]:
    status = main(command.split(), standalone_mode=False)
    print("found", status or 0, *(name in sys.modules for name in ("pandas", "pymc", "pytensor")))
"""
    commands = ["--help", "compare coin.csv --family x", "fit coin.csv --family bernoulli --method exact"]
    command = [sys.executable, "-c", script, *commands, "run job.toml --out out"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    found = [line.removeprefix("found ") for line in lines if line.startswith("found ")]
    assert found == ["0 False False False", "2 True False False", "0 True False False", "0 True False False"]


@pytest.mark.parametrize("command", ["fit --save", "fit --report", "compare --report", "search --report"])
def test_no_output_takes_the_place_of_the_data(command):
    assert "overwrite" in modinf(command, "./line.csv", "line.csv", "--family=normal", "--formula=y~x", code=2).stderr
    assert Path("line.csv").read_text() == FILES["line.csv"]


def test_predictions_and_reports_overwrite_no_other_file_of_the_command():
    fit = "fit line.csv --family normal --formula y~x --save fit.json"
    assert "overwrite" in modinf(fit, "--report=./fit.json", code=2).stderr
    modinf(fit)
    assert "overwrite" in modinf("predict fit.json line.csv --out ./line.csv", code=2).stderr
    assert Path("line.csv").read_text() == FILES["line.csv"]


@pytest.mark.parametrize("family", ["", "--family binomial"])
@pytest.mark.parametrize("terms", ["x", "."])
def test_compare_successes_and_failures(family, terms):
    Path("trials.csv").write_text("x,s,f\n0,1,4\n0,2,3\n1,4,2\n1,3,1\n")
    found = as_json(f"compare trials.csv --criteria aic {family} --formula cbind(s,f)~{terms} --formula cbind(s,f)~1")
    expected = [stats.binom.logpmf([1, 2, 4, 3], [5, 5, 6, 4], p).sum() for p in ([0.3, 0.3, 0.7, 0.7], 0.5)]
    assert [row["loglik"] for row in found["table"].values()] == pytest.approx(expected)


@pytest.mark.parametrize("family", ["", "--family poisson"])
def test_compare_refuses_a_survey(family):
    result = modinf(f"compare line.csv --column y --criteria aic --sampling weights=x {family}", code=2)
    assert "Under a sampling design" in result.stderr


def test_the_dot_of_tune_leaves_out_the_groups():
    Path("shops.csv").write_text("shop,x,y\na,0,1\na,1,3\na,2,4\nb,0,2\nb,1,1\nb,2,-1\n")
    found = as_json("tune shops.csv --family normal --formula y~. --fixed sigma=1 --prior x=Normal(0,t) --by shop")
    assert found["model"]["formula"] == "y~(x)"
