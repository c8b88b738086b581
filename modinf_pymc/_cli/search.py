"""`modinf search`."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import click

import modinf_pymc as mi
from modinf_pymc._cli.flags import check_output, common_flags, model_flags
from modinf_pymc._diagnostics import diagnostic, messages

_OPTIONS = ("by", "keep", "model_prior", "g", "method", "top", "steps", "missing", "seed")
_FACTS = ("status", "by", "method", "model_prior", "g", "n_models", "n_obs", "steps", "seed")
_TABLES = ("table", "inclusion", "inclusion_se", "mean", "sd")


def _word_or_number(ctx: click.Context, flag: click.Parameter, value: str) -> str | float:
    with suppress(ValueError):
        return float(value)
    return value


@click.command(short_help="Search the subsets of a formula's terms.")
@click.argument("data")
@click.option("--family", required=True, metavar="NAME", help="The distribution of an observation: normal, ...")
@click.option(
    "--formula", "formulas", required=True, multiple=True, help='The largest model. Repeat it for "sigma ~ x".'
)
@click.option(
    "--by",
    type=click.Choice(["aic", "aicc", "bic", "evidence"]),
    default="bic",
    show_default=True,
    help="What scores a model.",
)
@click.option("--keep", multiple=True, metavar="TERM", help="A term that is always in.")
@click.option(
    "--model-prior",
    default="beta-binomial",
    show_default=True,
    metavar="NAME|P",
    callback=_word_or_number,
    help="beta-binomial, uniform, or the probability that each term is in.",
)
@click.option("--g", type=float, help="The g of Zellner's prior. By default, the number of rows.")
@click.option(
    "--method",
    type=click.Choice(["auto", "enumerate", "mcmc"]),
    default="auto",
    show_default=True,
    help="Score every model, or run Markov chains.",
)
@click.option("--top", type=int, default=500, show_default=True, help="The most models to list with --json.")
@click.option("--steps", type=int, help="The most steps of each chain.")
@click.option(
    "--report", type=click.Path(dir_okay=False, path_type=Path), metavar="FILE.html", help="Also write a report."
)
@model_flags
@click.option("--components", type=int, default=1, help="The number of components, for a mixture.")
@common_flags
def search(data: str, family: str, formulas: tuple[str, ...], report: Path | None, **flags: Any) -> None:
    """Give each subset of the terms of --formula its probability on DATA, and each term its chance of being in.

    \b
    modinf search sales.csv --family poisson --formula "units ~ price + season + shelf"
    modinf search homes.csv --family normal --formula "log(price) ~ area * town + age" --by evidence --keep area
    """
    from modinf_pymc._cli.output import print_json, print_text
    from modinf_pymc._cli.source import Source
    from modinf_pymc._spec.model import plan_of

    check_output("--report", report, data)
    source = Source(data, flags)
    model = source.model(family, None, formulas, flags)
    frame = source.read(plan_of(model).columns)
    result = mi.search(model, frame, **{name: flags[name] for name in _OPTIONS})
    notes = [*messages(frame.attrs["notes"]), *result.notes]
    if flags["priors"] and result.by != "evidence":
        notes.append(str(diagnostic("unused_flag", flag="--prior", other=f"--by {result.by}")))
    if flags["as_json"]:
        specs = {"model": model.to_dict(), "best": result.best.to_dict(), "median": result.median.to_dict()}
        print_json(specs | {name: getattr(result, name) for name in (*_FACTS, *_TABLES)} | {"notes": notes})
    else:
        print_text(result._headline(), result._shown(), notes)
    if report:
        from modinf_pymc._report.search import write_search_report

        write_search_report(result, report)
    if result.status != "ok":
        click.get_current_context().exit(1)
