"""`modinf fit`."""

import itertools
import math
import os
import re
from typing import Any

import click

import modinf_pymc as mi
from modinf_pymc._cli.flags import check_output, common_flags, given, model_flags, sampling_flags
from modinf_pymc._cli.paper import check_paper_flags, paper_flags, paper_tables
from modinf_pymc._diagnostics import diagnostic, messages

# Each method's function, and the flags that it takes.
_METHODS = {
    "ml": ("fit_ml", ["penalty", "l1_ratio", "reml", "integration", "missing"]),
    "map": ("fit_map", ["integration", "missing"]),
    "sample": ("sample", ["draws", "chains", "seed", "missing"]),
    "exact": ("exact", ["missing"]),
    **{name: ("approximate", ["method", "draws", "seed", "missing"]) for name in ("laplace", "advi", "fullrank_advi")},
}


def _place(path: str) -> str:
    return os.path.realpath(os.path.expanduser(path))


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
    if point and result.integration:
        content |= {"integration": result.integration, "reml": result.reml}
    if point and result._bound.plan.has_groups:
        content["group_effects"] = None if result.status == "unbounded" else result.group_effects
    if point and result._bound.plan.has_smooths and result._knows_its_uncertainty:
        content["edf"] = result.edf
    if method == "ml":
        scores = {} if not result._is_plain else {name: getattr(result, name) for name in ("aic", "aicc", "bic")}
        return (
            content | scores | {"penalty": result.penalty} | ({"l1_ratio": result.l1_ratio} if result.l1_ratio else {})
        )
    content["priors"] = result.priors
    if method == "exact":
        content["log_evidence"] = result.log_evidence if proper else None
    return content if point else content | {"summary": result.summary(), "seed": result.seed}


def _quantities(pairs: tuple[str, ...]) -> dict[str, str]:
    """Split each NAME=TEXT. Text alone is its own name."""
    found = {}
    for pair in pairs:
        named = re.fullmatch(r"\s*([^=<>]+?)\s*=(.*)", pair, re.S)
        name, text = named.groups() if named else (pair, pair)
        if name in found:
            raise click.UsageError(f"--quantity names {name!r} twice.")
        found[name] = text
    return found


class _Answers:
    """What is asked of a fit: intervals of its parameters and of any quantities, and perhaps its checks."""

    def __init__(self, result: Any, quantities: dict[str, str], flags: dict[str, Any]) -> None:
        from modinf_pymc._analysis.intervals.intervals import interval_table
        from modinf_pymc._analysis.intervals.tables import checked_options, for_the_user
        from modinf_pymc._calls import quiet

        options = checked_options(0.95, None, None, 1000, flags["seed"])
        with quiet():
            tables = [interval_table(result, own, None, options) for own in [None, *filter(None, [quantities])]]
        self.check = mi.check_fit(result, seed=flags["seed"]) if flags["check"] else None
        notes = [note for table in tables for note in table.attrs["notes"]]
        notes += self.check._diagnostics if self.check else ()
        self.notes = messages(note for note in dict.fromkeys(notes) if note.code != "from_status")
        self.paper = paper_tables(result, flags)
        self.notes += [note for own in self.paper.values() for note in own.attrs["notes"] if note not in self.notes]
        self.intervals = for_the_user(tables[0])
        self.quantities = for_the_user(tables[1]) if quantities else None


def _numbers(table: Any) -> Any:
    """Keep the columns of a table of intervals that say something, and name each row in one piece."""
    unused = [name for name in ("p_value", "df") if not table[name].lt(math.inf).any()]
    table = table.drop(columns=["notes", *unused], errors="ignore")
    joint = ", row " if "row" in table.index.names else ", "
    names = [joint.join(map(str, key)) if isinstance(key, tuple) else key for key in table.index]
    return table.set_axis(names)


def _json(result: Any, method: str, answers: _Answers) -> dict[str, Any]:

    content = _content(result, method, proper=not result._bound.improper())
    content["intervals"] = answers.intervals
    if answers.quantities is not None:
        content["quantities"] = answers.quantities.set_axis(_numbers(answers.quantities).index)
    if answers.paper:
        content["tables"] = {title: _numbers(own) for title, own in answers.paper.items()}
    if answers.check is not None:
        content["check"] = {"passed": answers.check.passed, "seed": answers.check.seed, "table": answers.check.table}
    return content


def _show(result: Any, method: str, answers: _Answers, notes: list[str], flags: dict[str, Any]) -> None:
    from modinf_pymc._cli.output import print_json, print_text

    is_point, notes = method in ("ml", "map"), [*notes, *answers.notes]
    unwanted = [*result._default_priors_line(), *(result._intervals_line() if is_point else ())]
    lines = [line for line in result._headline() if line not in unwanted]
    lines += _default_priors(result, result._bound.defaulted())
    tables = {"Parameters, with 95% intervals": _numbers(answers.intervals) if is_point else result._shown()}
    if answers.quantities is not None:
        tables["Quantities, with 95% intervals"] = _numbers(answers.quantities)
    tables |= {title: _numbers(own) for title, own in answers.paper.items()}
    if flags["report"] is not None:
        from modinf_pymc._report.fit import write_fit_report

        named = {title: table.rename_axis("name") for title, table in tables.items()}
        write_fit_report(result, flags["report"], lines=lines, tables=named, check=answers.check, remarks=notes)
    if flags["as_json"]:
        print_json(_json(result, method, answers) | {"notes": notes})
        return
    for i, (title, table) in enumerate(tables.items()):
        heading = [title] if table.size else []
        print_text([*lines, *heading] if i == 0 else ["", *heading], table, notes if i == len(tables) - 1 else ())
    if check := answers.check:
        failures = [f"{name}: {text}" for name, text in check.table.query("verdict == 'fail'")["detail"].items()]
        print_text(["", check._headline()[0]], check._shown(), failures)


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
    help="Maximum likelihood, posterior mode, NUTS, a closed form, or an approximate posterior.",
)
@model_flags
@click.option("--components", type=int, default=1, help="The number of components, for a mixture.")
@click.option("--penalty", type=float, help="The penalty, for ml.")
@click.option("--l1-ratio", type=float, default=0.0, help="Its share on absolute values: 0 is ridge, and 1 the lasso.")
@click.option("--reml", is_flag=True, help="Restricted maximum likelihood, for a normal model with group effects.")
@click.option(
    "--integration",
    type=click.Choice(["auto", "laplace"]),
    default="auto",
    help="How ml and map integrate group effects out. laplace gives lme4's numbers.",
)
@click.option("--quantity", "quantities", multiple=True, metavar="NAME=TEXT", help='Its interval: "odds=exp(x)".')
@click.option("--check", is_flag=True, help="Ask whether the model could have made the data.")
@click.option("--report", metavar="FILE.html", help="Write the fit, with pictures, as one HTML file.")
@click.option("--save", metavar="FILE", help="Save the fit, for `modinf predict`.")
@paper_flags
@sampling_flags
@common_flags
def fit(data: str, family: str, column: str | None, formulas: tuple[str, ...], method: str, **flags: Any) -> None:
    """Fit one model to DATA, a CSV, TSV, Excel, Parquet or JSON file.

    \b
    modinf fit sales.csv --family poisson --column units
    modinf fit sales.csv --family poisson --formula "units ~ price" --method sample
    modinf fit sales.csv --family poisson --formula "units ~ price" --quantity "ratio=exp(price)" --check
    """
    from modinf_pymc._cli.source import Source
    from modinf_pymc._spec.model import plan_of

    if (flags["penalty"] is not None or flags["l1_ratio"]) and method != "ml":
        raise click.UsageError(f"--penalty belongs to --method ml. With {method}, give a --prior.")
    if flags["reml"] and method != "ml":
        raise click.UsageError(f"--reml belongs to --method ml, not to {method}.")
    check_paper_flags(flags, data)
    check_output("--report", flags["report"], data)
    check_output("--save", flags["save"], data)
    for first, second in itertools.combinations(("table", "report", "save"), 2):
        if flags[first] and flags[second] and _place(flags[first]) == _place(flags[second]):
            raise click.UsageError(f"--{first} would overwrite the file of --{second}. Give each its own.")
    quantities, source = _quantities(flags["quantities"]), Source(data, flags)
    model = source.model(family, column, formulas, flags)
    frame = source.read(plan_of(model).columns)
    function, options = _METHODS[method]
    known = flags | ({"method": method, "draws": flags["draws"] * flags["chains"]} if function == "approximate" else {})
    result = getattr(mi, function)(model, frame, **{name: known[name] for name in options})
    if flags["save"] is not None:
        mi.save(result, flags["save"])
    idle = given("priors") if method == "ml" else []
    if method not in ("ml", "map"):
        idle += given("integration")
    if "draws" not in options:
        idle += given("draws", "chains")
    notes = [
        *messages(frame.attrs["notes"]),
        *result.notes,
        *(str(diagnostic("unused_flag", flag=flag, other=f"--method {method}")) for flag in idle),
    ]
    _show(result, method, _Answers(result, quantities, flags), notes, flags)
