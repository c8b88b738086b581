"""`modinf fit`."""

import re
from typing import Any

import click

import modinf_pymc as mi
from modinf_pymc._cli.flags import common_flags, given, model_flags

# Each method's function, and the flags that it takes.
_METHODS = {
    "ml": ("fit_ml", ["penalty", "missing"]),
    "map": ("fit_map", ["missing"]),
    "sample": ("sample", ["draws", "chains", "seed", "missing"]),
    "exact": ("exact", ["missing"]),
}


def _default_priors(result: Any, defaulted: list[str]) -> list[str]:
    """Show the priors that the user did not give, to four digits."""
    names = [name for name in defaulted if name in result.priors]
    texts = [re.sub(r"\d+\.\d+(e[-+]\d+)?", lambda m: f"{float(m[0]):.4g}", result.priors[name]) for name in names]
    return [f"Default prior: {name} ~ {text}" for name, text in zip(names, texts, strict=True)]


def _content(result: Any, method: str, proper: bool) -> dict[str, Any]:
    """Give a fit's numbers for JSON. Only `proper` priors give an evidence."""
    point = method in ("ml", "map")
    content = {
        "model": result.model.to_dict(),
        "method": method,
        "status": result.status,
        "params": result.params if point else result.mean,
        "stderr": result.stderr if point else result.sd,
        "n_obs": result.n_obs,
    }
    if point:
        content |= {"loglik": result.loglik, "n_params": result.n_params}
    if method == "ml":
        scores = {} if result.penalty else {name: getattr(result, name) for name in ("aic", "aicc", "bic")}
        return content | scores | {"penalty": result.penalty}
    content["priors"] = result.priors
    if method == "exact":
        content["log_evidence"] = result.log_evidence if proper else None
    return content if point else content | {"summary": result.summary(), "seed": result.seed}


@click.command(short_help="Fit one model to a data file.")
@click.argument("data")
@click.option("--family", required=True, metavar="NAME", help="The distribution of an observation: poisson, ...")
@click.option("--column", metavar="NAME", help="The column to model.")
@click.option("--formula", "formulas", multiple=True, help='A formula: "y ~ x". Repeat it for "sigma ~ x".')
@click.option(
    "--method",
    type=click.Choice(list(_METHODS)),
    default="ml",
    show_default=True,
    help="Maximum likelihood, posterior mode, NUTS, or a closed form.",
)
@model_flags
@click.option("--components", type=int, default=1, help="The number of components, for a mixture.")
@click.option("--penalty", type=float, help="The L2 penalty, for ml.")
@common_flags
def fit(data: str, family: str, column: str | None, formulas: tuple[str, ...], method: str, **flags: Any) -> None:
    """Fit one model to DATA, a CSV, TSV, Excel, Parquet or JSON file.

    \b
    modinf fit sales.csv --family poisson --column units
    modinf fit sales.csv --family poisson --formula "units ~ price" --method sample
    """
    from modinf_pymc._cli.output import print_json, print_text
    from modinf_pymc._cli.source import Source
    from modinf_pymc._results.base import bound_of, default_priors_line_of, headline_of, shown_of
    from modinf_pymc._spec.model import plan_of

    if flags["penalty"] is not None and method != "ml":
        raise click.UsageError(f"--penalty belongs to --method ml. With {method}, give a --prior.")
    source = Source(data, flags)
    formula = [item for own in source.formulas(column, formulas) for item in own]
    model = mi.Model(family, formula, **{k: flags[k] for k in ("priors", "fixed", "link", "weights", "components")})
    frame = source.read(plan_of(model).columns)
    function, options = _METHODS[method]
    result = getattr(mi, function)(model, frame, **{name: flags[name] for name in options})
    idle = given("priors") if method == "ml" else []
    if method != "sample":
        idle += given("draws", "chains")
    notes = [*frame.attrs["notes"], *result.notes, *(f"{flag} has no effect with --method {method}." for flag in idle)]
    if flags["as_json"]:
        print_json(_content(result, method, proper=not bound_of(result).improper()) | {"notes": notes})
        return
    lines = [line for line in headline_of(result) if line not in default_priors_line_of(result)]
    print_text([*lines, *_default_priors(result, bound_of(result).defaulted())], shown_of(result), notes)
