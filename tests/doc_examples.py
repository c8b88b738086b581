"""Run the examples of a page of the manual, and compare what they print with what the page shows.

A page's blocks run in order, in one folder and one namespace:

- a ``python`` block is executed;
- a ``sh`` block of ``modinf`` commands is run, and must exit with 0;
- a block that names a file after its language, as in ``toml job.toml``, is written to that file.

A ``text`` block right after an example is its output, in which a line of ``...`` stands for any lines.
"""

import contextlib
import io
import re
import shlex
import shutil
from decimal import Decimal
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from click.testing import CliRunner

from modinf_pymc._cli import main

ROOT = Path(__file__).parent.parent
EXAMPLE = re.compile(
    r"^```(?P<language>\w*) ?(?P<file>\S*)\n(?P<code>.*?)^```\n(?:\n```text\n(?P<shown>.*?)^```\n)?", re.S | re.M
)
NUMBER = re.compile(r"(-?\d+(?:\.\d+)?(?:e[-+]?\d+)?)")
OPTIMISER_ERROR = Decimal("1e-6")  # relative; what the manual promises of an estimate
ROUNDING_NOISE = Decimal("1e-9")  # two numbers below this are both 0, as far as another CPU is concerned


def run_command(line):
    result = CliRunner().invoke(main, shlex.split(line, comments=True)[1:], catch_exceptions=False)
    assert result.exit_code == 0, f"{line}\n{result.output}"
    return result.stdout


def run_example(example, scope):
    """Give what an example prints, or None if the block is not one that runs."""
    if example["file"]:
        Path(example["file"]).parent.mkdir(exist_ok=True)
        Path(example["file"]).write_text(example["code"], encoding="utf-8")
    if example["language"] == "python":
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(example["code"], scope)
        return printed.getvalue()
    lines = example["code"].replace("\\\n", "").splitlines()
    if example["language"] == "sh" and all(line.startswith("modinf ") for line in lines):
        return "".join(map(run_command, lines))
    return None


def run_page(text, folder):
    """Give each block of a page with what it prints. The page finds the repository's data files in `folder`."""
    for data in ("notebooks/data", "docs/data"):
        shutil.copytree(ROOT / data, Path(folder, data))
    scope = {"__name__": "example"}
    try:
        with contextlib.chdir(folder), pd.option_context("display.width", 120, "display.max_columns", None):
            return [(example, run_example(example, scope)) for example in EXAMPLE.finditer(text)]
    finally:
        plt.close("all")


def same_number(shown, printed):
    """Whole numbers must be equal. Others may round to the next digit, or differ by the optimiser's error."""
    a, b = Decimal(shown), Decimal(printed)
    last_place = min(a.as_tuple().exponent, b.as_tuple().exponent)
    if last_place == 0:
        return a == b
    if max(abs(a), abs(b)) < ROUNDING_NOISE:
        return True
    return abs(a - b) <= Decimal(10) ** last_place + OPTIMISER_ERROR * abs(a)


def same_line(shown, printed):
    a, b = NUMBER.split(shown), NUMBER.split(printed)
    same_words = [part.split() for part in a[::2]] == [part.split() for part in b[::2]]
    return same_words and all(map(same_number, a[1::2], b[1::2]))


def same_lines(shown, printed):
    if not shown:
        return not printed
    if shown[0] == "...":
        return any(same_lines(shown[1:], printed[skipped:]) for skipped in range(len(printed) + 1))
    return bool(printed) and same_line(shown[0], printed[0]) and same_lines(shown[1:], printed[1:])


def agrees(shown, printed):
    return printed is not None and same_lines(shown.splitlines(), printed.splitlines())


def pictures_of(text):
    return re.findall(r"!\[[^\]]*\]\(images/([^)]+)\)", text)
