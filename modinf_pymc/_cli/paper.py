"""The tables of a paper, for `modinf fit`."""

from pathlib import Path
from typing import Any

import click

import modinf_pymc as mi
from modinf_pymc._cli.flags import check_output, together
from modinf_pymc.errors import DataError

_WRITERS = {".md": "to_markdown", ".tex": "to_latex", ".html": "to_html"}

paper_flags = together(
    click.option(
        "--anova", type=click.Choice(["2", "3"]), is_flag=False, flag_value="2", help="Test each term, by this type."
    ),
    click.option(
        "--means", multiple=True, metavar="A,B|C", help="The marginal means of some columns, within any after the bar."
    ),
    click.option("--contrast", type=click.Choice(["pairwise", "reference"]), help="Compare those means too."),
    click.option("--table", metavar="FILE", help="Write the parameters and those tables as .md, .tex or .html."),
    click.option("--exponentiate", is_flag=True, help="Give ratios in the place of that file's coefficients."),
)


def check_paper_flags(flags: dict[str, Any], data: str) -> None:
    """Refuse flags that cannot act, before any work."""
    if flags["table"] is not None and Path(flags["table"]).suffix.lower() not in _WRITERS:
        raise click.UsageError(f"--table must end in one of {', '.join(_WRITERS)}.")
    if (flags["contrast"] and not flags["means"]) or (flags["exponentiate"] and not flags["table"]):
        raise click.UsageError("--contrast needs --means, and --exponentiate needs --table.")
    check_output("--table", flags["table"], data)


def paper_tables(result: Any, flags: dict[str, Any]) -> dict[str, Any]:
    """Give the tables that were asked for, by title, and write any file."""
    from modinf_pymc._store.files import write_atomically

    tables = {f"Type {flags['anova']} tests": mi.anova(result, type=int(flags["anova"]))} if flags["anova"] else {}
    for text in flags["means"]:
        variables, by = ([name.strip() for name in own.split(",") if name.strip()] for own in text.partition("|")[::2])
        tables[f"Means of {text}"] = mi.means(result, variables, by=by, seed=flags["seed"])
        if flags["contrast"]:
            tables[f"Contrasts of {text}"] = mi.means(
                result, variables, by=by, contrast=flags["contrast"], seed=flags["seed"]
            )
    if flags["table"] is not None:
        path = Path(flags["table"]).expanduser()
        parts = [mi.table({"estimate": result}, exponentiate=flags["exponentiate"]), *map(mi.table, tables.values())]
        try:
            write_atomically(path, "\n".join(getattr(own, _WRITERS[path.suffix.lower()])() for own in parts).encode())
        except OSError as error:
            raise DataError(f"{path}: The file cannot be written ({error.strerror or error}).") from error
    return tables
