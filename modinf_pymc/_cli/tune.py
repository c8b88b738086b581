"""`modinf tune`."""

from typing import Any

import click

import modinf_pymc as mi
from modinf_pymc._cli.flags import check_output, common_flags, given, model_flags


@click.command(short_help="Choose a prior by its evidence, or a penalty by validation.")
@click.argument("data")
@click.option("--family", required=True, metavar="NAME", help="The distribution of an observation.")
@click.option("--column", metavar="NAME", help="The column to model.")
@click.option("--formula", "formulas", multiple=True, help='A formula: "y ~ x".')
@model_flags
@click.option("--by", multiple=True, metavar="COLUMN", help="For a prior: groups that have their own parameters.")
@click.option("--l1-ratio", type=float, default=0.0, help="For a penalty: 0 is ridge, and 1 the lasso.")
@click.option("--folds", type=int, default=10, show_default=True, help="For a penalty: the number of folds.")
@click.option("--save", metavar="FILE", help="Save the result.")
@common_flags
def tune(data: str, family: str, column: str | None, formulas: tuple[str, ...], **flags: Any) -> None:
    """Choose the free names in the priors, or without any --prior, a penalty.

    \b
    modinf tune shots.csv --family binomial --column hits --fixed n=tries --prior "p=Beta(a, b)" --by player
    modinf tune sales.csv --family poisson --formula "units ~ ." --l1-ratio 1
    """
    from modinf_pymc._cli.output import print_result
    from modinf_pymc._cli.source import Source
    from modinf_pymc._spec.model import plan_of

    if idle := given("l1_ratio", "folds") if flags["priors"] else given("by"):
        raise click.UsageError(
            f"{idle[0]} belongs to the tuning of a {'penalty, without' if flags['priors'] else 'prior, with'} --prior."
        )
    check_output("--save", flags["save"], data)
    source = Source(data, flags)
    model = source.model(family, column, formulas, flags, besides=flags["by"])
    frame = source.read([*plan_of(model).columns, *flags["by"]])
    result: Any
    if flags["priors"]:
        result = mi.tune_prior(model, frame, by=flags["by"], missing=flags["missing"])
        facts = {"log_evidence": result.log_evidence, "model": result.model.to_dict()}
    else:
        result = mi.tune_penalty(model, frame, **{key: flags[key] for key in ("l1_ratio", "folds", "missing", "seed")})
        facts = {"params": result.estimate.params, "seed": result.seed}
    if flags["save"] is not None:
        mi.save(result, flags["save"])
    print_result(result, frame.attrs["notes"], {"best": result.best} | facts, as_json=flags["as_json"])
