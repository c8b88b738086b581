"""The workflow from the command line, and in a job."""

import io
import json

import pandas as pd
import pytest
from click.testing import CliRunner
from pytest import approx

import modinf_pymc as mi
from modinf_pymc._cli import main


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("g,x,y\na,0,1\nb,1,9\nc,2,4\nd,3,12\ne,4,6\nf,5,16\n")
    (tmp_path / "b.csv").write_text("g,x,y\nh,6,20\n")

    def command(line):
        result = CliRunner().invoke(main, line)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if "--json" in line else result.stdout

    return command


def test_update_and_simulate(run):
    run("fit a.csv --family poisson --column y --prior 'mu=Gamma(2, 1)' --method exact --save fit.json")
    assert run("update fit.json b.csv --save fit.json --json")["summary"]["mu"]["mean"] == approx(70 / 8)
    frame = pd.read_csv(io.StringIO(run("simulate fit.json --param mu=100 --n 50 --replicates 20 --seed 1")))
    assert (len(frame), frame.y.mean()) == approx((1000, 100), abs=1)


def test_tune_and_approximate(run):
    found = run("tune a.csv --family binomial --column y --fixed n=20 --prior 'p=Beta(a, b)' --by g --json")
    assert found["best"]["a"] / sum(found["best"].values()) == approx(0.4, abs=0.01)
    assert "Best penalty" in run("tune a.csv --family poisson --formula 'y ~ x' --l1-ratio 1 --folds 3")
    found = run("fit a.csv --family poisson --column y --prior 'mu=Gamma(2, 1)' --method laplace --seed 1 --json")
    assert found["params"]["mu"] == approx(50 / 7, rel=0.01)


def test_the_lasso_in_a_command_and_a_job(run):
    found = run("fit a.csv --family normal --formula 'y ~ x' --fixed sigma=1 --penalty 10 --l1-ratio 1 --json")
    assert found["params"]["x"] == approx(
        (37 - 10) / 17.5
    )  # the sum of products, less the penalty, over that of squares
    models = {"line": {"family": "normal", "formula": "y ~ x", "fixed": {"sigma": 1}}}
    pd.read_csv("a.csv").assign(g="all").to_csv("c.csv", index=False)
    job = mi.run_job({"data": "c.csv", "by": ["g"], "models": models, "penalty": 10, "l1_ratio": 1}, out="out")
    assert job.estimates.set_index("parameter").estimate["x"] == approx(found["params"]["x"])
