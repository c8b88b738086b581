"""`modinf run`."""

import click


@click.command(short_help="Run, resume or update a job on many groups.")
@click.argument("job")
@click.option("--out", required=True, metavar="DIR", help="The folder for the results.")
@click.option("--update", is_flag=True, help="Accept changed data or models, and fit only what is new.")
@click.option("--workers", type=int, metavar="N", help="The number of local processes; by default, one a core.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")
@click.option("--wait", type=float, default=600, show_default=True, metavar="SECONDS", help="For a Dask worker.")
def run(job: str, out: str, update: bool, workers: int | None, scheduler: str | None, wait: float) -> None:
    """Run JOB, a TOML or JSON file. The same command resumes a job that was stopped.

    \b
    data = "sales.csv"
    by = ["store"]
    methods = ["ml", "sample"]
    criteria = ["aic", "loo"]
    seed = 1
    [models.poisson]
    family = "poisson"
    formula = "units"
    [predict]
    data = "next_week.csv"
    [backtest]
    time = "date"
    horizon = 7
    origins = 4
    """

    from modinf_pymc._batch.running.run import run_job
    from modinf_pymc._cli.output import print_text

    result = run_job(job, out=out, update=update, workers=workers, scheduler=scheduler, wait=wait, progress=True)
    table = result.summary().reset_index()
    print_text(result._opening_lines(), table.set_index("model"), result.notes)
    if closing := result._closing_lines():
        print_text(["", *closing], table[:0], ())
    if result._overview.has_failures:
        click.get_current_context().exit(1)
