"""The flags that several commands share."""

import csv
import functools
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

_SUFFIXES = (".csv", ".tsv", ".parquet", ".pq", ".json", ".jsonl")
READING = ("text", "sep", "decimal", "thousands", "encoding", "header", "footer", "sheet", "na", "totals")


def _named(ctx: click.Context, flag: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    """Split each NAME=VALUE at its first equals sign outside brackets, as names such as ``bs(x, df=4)`` need."""
    found: dict[str, str] = {}
    for value in values:
        depth, name = 0, ""
        for i, character in enumerate(value):
            depth += (character in "([") - (character in ")]")
            if character == "=" and not depth:
                name = value[:i].strip()
                break
        if not name or not value[i + 1 :].strip():
            raise click.BadParameter(f"{value!r} must have the form {flag.metavar}.")
        if name in found:
            raise click.BadParameter(f"{name!r} is given twice.")
        found[name] = value[i + 1 :].strip()
    return found


def _number(text: str) -> Any:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text


def named_values(ctx: click.Context, flag: click.Parameter, values: tuple[str, ...]) -> dict[str, Any]:
    """Read each NAME=VALUE, where a value is a number, a list of numbers in brackets, or else text."""
    return {
        name: [_number(item) for item in text[1:-1].split(",")] if text[0] + text[-1] == "[]" else _number(text)
        for name, text in _named(ctx, flag, values).items()
    }


def _levels(ctx: click.Context, flag: click.Parameter, value: str | None) -> list[Any] | None:
    if value is None:
        return None
    labels = [label.strip() for label in next(csv.reader([value], skipinitialspace=True))] or [""]
    numbers = list(map(_number, labels))
    are_codes = any(re.match(r"0\d", label) for label in labels)  # a file's 01 is read as text too
    are_codes |= len(set(numbers)) < len(set(labels))  # 1.1 and 1.10
    return labels if are_codes or any(isinstance(number, str) for number in numbers) else numbers


def _header(ctx: click.Context, flag: click.Parameter, value: str | None) -> Any:
    return value and {"true": True, "false": False}.get(value.lower(), _number(value))


def _sheet(ctx: click.Context, flag: click.Parameter, value: str | None) -> str | int | None:
    # A workbook is more likely to have a sheet named 2024 than that many sheets.
    return int(value) if value and value.isdecimal() and int(value) < 100 and value[0] != "0" else value


def together(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Make one decorator of several."""
    return lambda command: functools.reduce(lambda inner, decorator: decorator(inner), reversed(decorators), command)


model_flags = together(
    click.option(
        "--prior", "priors", multiple=True, metavar="NAME=TEXT", callback=_named, help='A prior: "p=Beta(2, 3)".'
    ),
    click.option(
        "--fixed", multiple=True, metavar="NAME=VALUE", callback=named_values, help="Fix at a number or a column."
    ),
    click.option("--link", metavar="LINK", help="The link of the main formula."),
    click.option("--weights", metavar="COLUMN", help="A column of frequencies."),
    click.option(
        "--truncate",
        multiple=True,
        metavar="SIDE=BOUND",
        callback=named_values,
        help='Only values within bounds could be seen: "lower=1", or "upper=COLUMN".',
    ),
    click.option("--zeros", type=click.Choice(["hurdle", "inflated"]), help="Give the family extra zeros."),
    click.option("--levels", metavar="A,B,...", callback=_levels, help="The labels of the response, in order."),
    click.option(
        "--nonlinear",
        multiple=True,
        metavar="A,B,...",
        callback=lambda ctx, flag, values: [name.strip() for value in values for name in value.split(",")],
        help="The parameters of a curve. The formula's right side is then arithmetic.",
    ),
    click.option("--start", multiple=True, metavar="NAME=VALUE", callback=named_values, help="A rough value of one."),
    click.option(
        "--sampling",
        multiple=True,
        metavar="KEY=COLUMN",
        callback=_named,
        help="A survey's weights, strata or cluster.",
    ),
)

sampling_flags = together(
    click.option("--draws", type=int, default=1000, show_default=True, help="The draws to keep from each chain."),
    click.option("--chains", type=int, default=4, show_default=True, help="The number of chains."),
)

seed_flag = click.option("--seed", type=int, help="Equal seeds give equal results.")

reading_flags = together(
    click.option("--text", multiple=True, metavar="COLUMN", help="Read this column as labels."),
    click.option("--sep", metavar="CHAR", help="The separator: a character, tab or space."),
    click.option("--decimal", metavar="CHAR", help="The decimal mark."),
    click.option("--thousands", metavar="CHAR", help="The thousands separator."),
    click.option("--encoding", metavar="NAME", help="The encoding of a text file."),
    click.option("--header", metavar="true|false|N", callback=_header, help="Whether there is a header, or its line."),
    click.option("--footer", type=int, metavar="N", help="The rows to skip at the end."),
    click.option("--sheet", metavar="NAME|N", callback=_sheet, help="A workbook's sheet, or its position from 1."),
    click.option("--na", multiple=True, metavar="TEXT", help="A cell that stands for a missing value."),
    click.option("--totals", type=click.Choice(["drop", "keep"]), help="What to do with rows that look like totals."),
)

common_flags = together(
    seed_flag,
    click.option(
        "--missing",
        type=click.Choice(["error", "drop"]),
        default="error",
        show_default=True,
        help="What to do with rows that have missing values.",
    ),
    click.option("--json", "as_json", is_flag=True, help="Print one JSON object."),
    reading_flags,
)


def check_output(flag: str, path: str | Path | None, source: str) -> None:
    """Refuse, before any work, a file that has no folder to go in, or that would take the place of the `source`."""
    if path is None:
        return
    target, source = Path(os.path.expanduser(path)), os.path.expanduser(source)
    if not os.path.isdir(target.parent):
        raise click.BadParameter(f"The folder {target.parent} does not exist.", param_hint=flag)
    if os.path.exists(target) and os.path.exists(source) and os.path.samefile(target, source):
        raise click.BadParameter(f"It would overwrite {source}, which the command reads.", param_hint=flag)


def check_table_output(path: str | None, source: str) -> None:
    """Do the same for ``--out``, whose suffix chooses a table's format."""
    if path is not None and Path(path).suffix.lower() not in _SUFFIXES:
        raise click.UsageError(f"--out must end in one of {', '.join(_SUFFIXES)}.")
    check_output("--out", path, source)


def given(*names: str) -> list[str]:
    """Tell which of these parameters the user set, by their flags."""
    ctx = click.get_current_context()
    return [
        flag.opts[0]
        for flag in ctx.command.params
        if flag.name in names and ctx.get_parameter_source(flag.name) is click.core.ParameterSource.COMMANDLINE
    ]
