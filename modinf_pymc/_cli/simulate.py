"""`modinf simulate`."""

from pathlib import Path
from typing import Any

import click

import modinf_pymc as mi
from modinf_pymc._cli.flags import check_output, check_table_output, named_values, reading_flags, seed_flag


@click.command(short_help="Draw data sets from a saved fit.")
@click.argument("source", metavar="FILE")
@click.argument("data", required=False)
@click.option(
    "--param", "params", multiple=True, metavar="NAME=VALUE", callback=named_values, help="Change a parameter."
)
@click.option("--n", type=int, help="The rows of each data set, for a model without predictors.")
@click.option("--replicates", type=int, default=1, show_default=True, help="The number of data sets.")
@click.option("--censor", type=float, help="When follow-up ends, for a censored response.")
@click.option("--out", metavar="FILE", help="Write CSV, TSV, Parquet, JSON or JSON Lines, by the suffix.")
@seed_flag
@reading_flags
def simulate(source: str, data: str | None, out: str | None, **flags: Any) -> None:
    """Draw data sets from FILE, a saved fit, at its own rows or those of DATA, and print them as CSV.

    \b
    modinf simulate pilot.json design.csv --param dose=0.3 --replicates 1000 --out studies.parquet
    """
    import warnings

    from modinf_pymc._cli.output import as_csv, print_notes, write_table
    from modinf_pymc._cli.source import Source

    check_table_output(out, source)
    check_output("--out", out, data or source)
    fit = mi.load(source)
    frame = None if data is None else Source(data, flags).read_for(fit, response=False)
    options = {key: flags[key] for key in ("n", "replicates", "censor", "seed")}
    with warnings.catch_warnings(record=True, action="always", category=mi.ModinfWarning) as caught:
        table = mi.simulate(fit, frame, params=flags["params"] or None, **options)
    if out is None:
        click.echo(as_csv(table), nl=False)
    else:
        write_table(table, Path(out).expanduser())
    print_notes([*(() if frame is None else frame.attrs["notes"]), *(own.message for own in caught)], err=True)
