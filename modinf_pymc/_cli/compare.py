"""`modinf compare`."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import click

import modinf_pymc as mi
from modinf_pymc._cli.flags import check_output, common_flags, model_flags, named_values, sampling_flags
from modinf_pymc._diagnostics import messages
from modinf_pymc.errors import FitError

_OPTIONS = ("folds", "refit", "split", "split_by", "draws", "chains", "missing", "seed")


def _content(result: Any) -> dict[str, Any]:
    """Give a comparison for JSON."""

    best = dict.fromkeys(result.criteria)
    for criterion in best:
        with suppress(FitError):
            best[criterion] = result.best(criterion)
    models = {name: model.to_dict() for name, model in result._models.items() if isinstance(model, mi.Model)}
    facts = {"verdict": result.verdict, "models": models, "n_obs": result.n_obs, "seed": result.seed}
    return {"table": result.table, "best": best} | facts


@click.command(short_help="Compare models on a data file.")
@click.argument("data")
@click.option("--column", metavar="NAME", help="The column to model.")
@click.option("--formula", "formulas", multiple=True, help='A model\'s formula: "y ~ x", or "y ~ x; sigma ~ x".')
@click.option(
    "--family",
    "families",
    multiple=True,
    metavar="NAME",
    help="By default, the usual ones that suit the column; all, for every one that does.",
)
@click.option(
    "--criteria",
    metavar="A,B,...",
    default="aic,bic,loo,waic",
    show_default=True,
    help="Of aic, aicc, bic, loo, waic, holdout, kfold, exact_loo and evidence.",
)
@click.option(
    "--report", type=click.Path(dir_okay=False, path_type=Path), metavar="FILE.html", help="Also write a report."
)
@model_flags
@click.option("--components", type=int, multiple=True, default=[1], help="A number of mixture components to try.")
@click.option(
    "--model-prior", multiple=True, metavar="MODEL=P", callback=named_values, help="A prior probability, for evidence."
)
@click.option("--folds", type=int, default=10, show_default=True, help="The folds of kfold.")
@click.option("--test-size", type=float, default=0.2, show_default=True, help="The share or rows that holdout tests.")
@click.option(
    "--refit",
    type=click.Choice(["posterior", "ml", "map"]),
    default="posterior",
    show_default=True,
    help="How holdout, kfold and exact_loo fit.",
)
@click.option(
    "--split",
    type=click.Choice(["shuffled", "stratified", "grouped", "time"]),
    default="shuffled",
    show_default=True,
    help="How rows are split.",
)
@click.option("--split-by", metavar="COLUMN", help="The column of strata, groups or times.")
@sampling_flags
@common_flags
def compare(data: str, column: str | None, formulas: tuple[str, ...], families: tuple[str, ...], **flags: Any) -> None:
    """Compare models on DATA: one for each --family, --formula and --components.

    A --prior or --fixed acts on every model that has the parameter.

    \b
    modinf compare sales.csv --column units
    modinf compare sales.csv --family poisson --formula "units ~ 1" --formula "units ~ price"
    """
    from modinf_pymc._cli.candidates import ALL, candidates, needed_columns, suitable_families
    from modinf_pymc._cli.output import print_json, print_text
    from modinf_pymc._cli.source import Source
    from modinf_pymc._selection.criteria import criteria_named

    report, size = flags["report"], flags["test_size"]
    check_output("--report", report, data)
    source = Source(data, flags)
    each = source.formulas(column, formulas)
    each = [source.without_dot(formula, flags) for formula in each]
    frame = source.read(needed_columns(each, flags))
    chosen = [name for name in families if name != ALL]
    if ALL in families or not families:
        suitable, remark = suitable_families(frame, each, flags, every=ALL in families)
        chosen += suitable
        click.echo(remark, err=True)
    result = mi.compare(
        candidates(chosen, each, flags),
        frame,
        criteria=flags["criteria"].replace(",", " ").split(),
        model_priors=flags["model_prior"] or None,
        test_size=int(size) if size.is_integer() else size,
        **{name: flags[name] for name in _OPTIONS},
    )
    notes = [*messages(frame.attrs["notes"]), *result.notes]
    if flags["as_json"]:
        print_json(_content(result) | {"notes": notes})
    else:
        lines = result._headline()
        if any(criterion.fit != "ml" for criterion in criteria_named(result.criteria)):
            lines.append(f"Seed: {result.seed}.")
        print_text(lines, result.table[list(result._shown())].rename_axis("model"), notes, decimals=2)
    if report:
        from modinf_pymc._report import write_comparison_report

        write_comparison_report(result, report)
    if (result.table["status"] == "failed").any():
        click.get_current_context().exit(1)
