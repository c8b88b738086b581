"""`modinf run`."""

import click


@click.command(short_help="Run or resume a job on many groups.")
@click.argument("job")
@click.option("--out", required=True, metavar="DIR", help="The folder for the results.")
@click.option("--workers", type=int, metavar="N", help="The number of local processes; by default, one a core.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")
def run(job: str, out: str, workers: int | None, scheduler: str | None) -> None:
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
    """
    from modinf_pymc._batch.run import run_job
    from modinf_pymc._cli.output import print_text
    from modinf_pymc._results.base import headline_of

    result = run_job(job, out=out, workers=workers, scheduler=scheduler, progress=True)
    table = result.summary().reset_index()
    print_text(headline_of(result), table.set_index("model"), result.notes)
    if len(result.failures):
        click.get_current_context().exit(1)
