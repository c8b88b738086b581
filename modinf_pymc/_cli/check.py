"""The command ``modinf check``."""

from pathlib import Path
from typing import Any

import click

import modinf_pymc as mi
from modinf_pymc.errors import SpecError, suggest

KEYS = ("model", "claims", "data", "vary", "define", "q", "penalty", "estimator", "trials", "missing", "seed")
TABLES = ("model", "claims", "vary", "define")


def _read(path: Path) -> dict[str, Any]:
    from modinf_pymc._spec.settings import read_settings

    try:
        settings = read_settings(path, str(path))
    except OSError as error:
        raise SpecError(f"Cannot read {path}: {error.strerror}.") from None
    if not isinstance(settings, dict):
        raise SpecError(f"{path} needs the tables [model] and [claims].")
    for key in settings:
        if key not in KEYS:
            raise SpecError(f"{path} has the unknown key {key!r}. {suggest(key, KEYS)}")
    for table in TABLES:
        own = settings.get(table, {} if table in ("vary", "define") else None)
        if not isinstance(own, dict):
            raise SpecError(f"{path} needs a table [{table}].")
        if misplaced := [key for key in own if key in KEYS and key not in TABLES and table in ("model", "claims")]:
            raise SpecError(f"In {path}, {misplaced[0]!r} falls within [{table}]. Move it above the first table.")
    return settings


@click.command("check")
@click.argument("file", type=click.Path(path_type=Path))
def check(file: Path) -> None:
    """Check the formulas in a TOML file. Exit with 1 unless all of them pass.

    \b
    seed = 1
    # data = [1, 0, 1], or "flips.csv" beside this file
    [model]
    family = "bernoulli"
    priors = { p = "Beta(a, b)" }
    [vary]
    a = [1, 10]
    b = [1, 10]
    n = [1, 200]
    [define]
    N1 = "sum(x)"
    [claims]
    "log_kernel: step 1" = "(N1 + a - 1) * log(p) + (n - N1 + b - 1) * log(1 - p)"
    posterior = "Beta(a + N1, b + n - N1)"
    """
    from modinf_pymc._cli.output import print_notes
    from modinf_pymc._cli.source import Source
    from modinf_pymc._spec.model import plan_of

    settings = _read(file)
    model, data = mi.Model.from_dict(settings.pop("model")), settings.pop("data", None)
    notes = []
    if isinstance(data, str):
        data = Source(str(file.parent / data), {"levels": model.levels}).read(plan_of(model).columns)
        notes = data.attrs["notes"]
    report = mi.check_derivation(model, data, **settings)
    click.echo(report)
    print_notes(notes)
    if not report.passed:
        raise click.exceptions.Exit(1)
