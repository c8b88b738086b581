"""`modinf predict`."""

from pathlib import Path
from typing import Any

import click

from modinf_pymc._cli.flags import check_output, check_table_output, reading_flags, seed_flag


def _levels(ctx: click.Context, flag: click.Parameter, values: tuple[str, ...]) -> list[float] | None:
    try:
        return [float(level) for value in values for level in value.split(",")] or None
    except ValueError:
        raise click.BadParameter("Give numbers between 0 and 1, as in 0.1,0.5,0.9.") from None


@click.command(short_help="Predict new rows from a saved fit or a job.")
@click.argument("source", metavar="FILE_OR_JOB")
@click.argument("data")
@click.option("--quantiles", multiple=True, metavar="Q,Q,...", callback=_levels, help="By default 0.025,0.5,0.975.")
@click.option(
    "--uncertainty/--no-uncertainty",
    default=None,
    help="Allow for an estimate's uncertainty in the mean too, or not even in sd and the quantiles.",
)
@click.option("--method", metavar="NAME", help="For a job: which of its methods to predict with.")
@click.option("--criterion", metavar="NAME", help="For a job: pick each group's model by this criterion.")
@click.option("--average/--no-average", default=None, help="For a job: weight the models by the criterion.")
@click.option("--out", metavar="FILE", help="Write CSV, TSV, Parquet, JSON or JSON Lines, by the suffix.")
@seed_flag
@reading_flags
def predict(source: str, data: str, out: str | None, **flags: Any) -> None:
    """Predict the rows of DATA, and print them as CSV.

    FILE_OR_JOB is a file from `modinf fit --save`, or the folder of a job that ran with keep = true.

    \b
    modinf predict fit.json next_week.csv --quantiles 0.1,0.9
    modinf predict results next_week.csv --criterion aic --out forecast.parquet
    """
    from modinf_pymc._batch.forecasts.table import forecast_notes
    from modinf_pymc._batch.running.predict_saved import predict_saved
    from modinf_pymc._calls import quiet
    from modinf_pymc._cli.output import as_csv, print_notes, write_table
    from modinf_pymc._cli.source import Source

    check_table_output(out, source)
    check_output("--out", out, data)
    keys = ("quantiles", "uncertainty", "method", "criterion", "average")
    given = {key: flags[key] for key in keys if flags[key] is not None}
    with quiet():
        table = predict_saved(source, data, Source(data, flags).options, given, flags["seed"])
    notes = [*table.attrs.pop("notes"), *forecast_notes(table)]
    if out is None:
        click.echo(as_csv(table), nl=False)
    else:
        write_table(table, Path(out).expanduser())
    print_notes(notes, err=True)
    if (table["status"] == "failed").any():
        click.get_current_context().exit(1)
