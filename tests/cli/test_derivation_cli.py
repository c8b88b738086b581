"""modinf check."""

import pytest
from click.testing import CliRunner

from modinf_pymc._cli import main

COIN = """
seed = 1
trials = 10
[model]
family = "bernoulli"
priors = { p = "Beta(a, b)" }
[vary]
a = [0.2, 10]
b = [0.2, 10]
n = [1, 200]
[claims]
posterior = "Beta(a + sum(x), b + n - sum(x))"
"""
WAITS = '[model]\nfamily = "exponential"\npriors = { lam = "Gamma(2, 1)" }\n[claims]\nposterior = "Gamma(5, 7)"\n'


@pytest.fixture
def run(tmp_path):
    def invoke(text):
        (tmp_path / "claims.toml").write_text(text)
        return CliRunner().invoke(main, ["check", str(tmp_path / "claims.toml")])

    return invoke


def test_it_exits_with_0_when_all_pass(run):
    result = run(COIN)
    assert result.exit_code == 0 and result.stdout.startswith("PASSED")


def test_it_exits_with_1_and_shows_the_counterexample(run):
    result = run(COIN + 'map = "(sum(x) + a - 1) / (n + a + b - 2)"')
    assert result.exit_code == 1
    assert result.stdout.startswith("FAILED: map") and "claimed" in result.stdout


def test_undecided_is_not_success(run):
    result = run('data = [5, 5]\n[model]\nfamily = "normal"\n[claims.ml]\nmu = "mean(x)"\nsigma = 1')
    assert result.exit_code == 1 and result.stdout.startswith("UNDECIDED")


def test_data_comes_inline_or_from_beside_the_file(run, tmp_path):
    (tmp_path / "waits.csv").write_text("minutes\n1\n2\n3\n")
    assert run('data = "waits.csv"\n' + WAITS).exit_code == 0
    assert run("data = [1, 2, 3]\n" + WAITS).exit_code == 0
    assert run("data = [1, 2, 4]\n" + WAITS).exit_code == 1


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("trails = 3\n" + WAITS, "Did you mean 'trials'"),
        (WAITS + "seed = 1", "above the first table"),
        (WAITS.replace("priors", "prior"), "Did you mean 'priors'"),
        (WAITS.partition("[claims]")[0], "needs a table [claims]"),
        (WAITS + 'ml = "x.sum()"', "not allowed"),
        ('data = "absent.csv"\n' + WAITS, "absent.csv"),
        ("data = 3\n" + WAITS, "sequence or a table"),
        ("[model", "not valid TOML"),
    ],
)
def test_bad_input_exits_with_2(run, text, words):
    result = run(text)
    assert result.exit_code == 2 and words in " ".join(result.stderr.split())


def test_a_file_that_is_not_there(tmp_path):
    result = CliRunner().invoke(main, ["check", str(tmp_path / "absent.toml")])
    assert result.exit_code == 2 and "Cannot read" in result.stderr


def test_it_says_how_it_read_the_data(run, tmp_path):
    (tmp_path / "waits.csv").write_text("Waits\n\nday,minutes\n1,1\n2,2\n3,3\n")
    text = 'data = "waits.csv"\n' + WAITS.replace("priors", 'formula = "minutes"\npriors')
    assert "! Skipped what is above the header" in run(text).stdout
