"""Results side by side. Labels stay text."""

import shutil
import subprocess

import numpy as np
import pytest
from click.testing import CliRunner
from pytest import approx

import modinf_pymc as mi
from modinf_pymc._cli import main

ROWS = {"g": ["[a]", "b_%&\\input{x}", "<i>|*c*"] * 3, "y": [1, 3, 2, 5, 4, 7, 2, 6, 9]}


@pytest.fixture(scope="module")
def tables():
    models = {"a_b & 5%": mi.Model("normal", "y ~ g"), "[null]": mi.Model("normal", "y ~ 1")}
    fits = {name: mi.fit_ml(model, ROWS) for name, model in models.items()}
    fit = fits["a_b & 5%"]
    others = [mi.compare(models, ROWS, criteria=["aic"]), mi.anova(fit), mi.means(fit, "g", contrast="pairwise")]
    return [mi.table(own) for own in [fits, *others]]


def test_labels_stay_text(tables):
    assert "<i>" not in tables[0].to_html() + tables[0].to_markdown()
    assert r"b\_\%\&\textbackslash{}input\{x\}" in tables[0].to_latex()
    rows = [line.replace(r"\|", "") for line in tables[0].to_markdown().splitlines() if line.startswith("|")]
    assert {line.count("|") for line in rows} == {4}


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_latex_compiles(tables, tmp_path):
    body = "\n".join(own.to_latex() for own in tables)
    (tmp_path / "t.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}")
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "-no-shell-escape", "t.tex"],
        cwd=tmp_path,
        capture_output=True,
        input=b"",
        check=False,
    )
    assert done.returncode == 0, done.stdout[-600:]


def test_ratios_of_estimates_and_posteriors():
    model = mi.Model("lognormal", "y ~ g", priors={"coef": "Flat()", "sigma": "LogDensity(-log(sigma))"})
    fit = mi.fit_ml(model, ROWS)
    frame = mi.table([fit, mi.exact(model, ROWS)], exponentiate=True).frame
    assert frame.loc["Intercept", ("(1)", "estimate")] == approx(np.cbrt(2 * 7 * 9))
    assert frame.loc["sigma", ("(1)", "estimate")] == approx(fit.params["sigma"])
    assert frame["(2)"][["lower", "upper"]].to_numpy() == approx(frame["(1)"][["lower", "upper"]].to_numpy())


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("g,y\na,1\na,2\na,3\nb,5\nb,6\nb,7\n")
    result = CliRunner().invoke(
        main, "fit a.csv --family gaussian --formula 'y ~ g' --anova --means g --contrast pairwise --table t.md"
    )
    assert result.exit_code == 0, result.output
    assert "a - b" in result.output
    assert "| g | 24.00 | 1 | 4 | 0.008 | F |" in (tmp_path / "t.md").read_text()


def test_a_table_is_saved_and_drawn(tables, tmp_path):
    for own in tables:
        mi.save(own, tmp_path / "table.json")
        again = mi.load(tmp_path / "table.json")
        assert again.to_latex() == own.to_latex()
        assert again.frame.equals(own.frame)
    assert len(mi.plot(tables[0]).get_yticklabels()) == 6
