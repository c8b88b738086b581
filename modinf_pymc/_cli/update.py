"""`modinf update`."""

from typing import Any

import click

import modinf_pymc as mi
from modinf_pymc._cli.flags import check_output, common_flags


@click.command(short_help="Add rows to a saved result.")
@click.argument("source", metavar="FILE")
@click.argument("data")
@click.option("--save", metavar="FILE", help="Save the new result. It may take the old one's place.")
@common_flags
def update(source: str, data: str, save: str | None, **flags: Any) -> None:
    """Add the rows of DATA to FILE, a saved fit or comparison, under its old priors and transforms.

    \b
    modinf update monday.json tuesday.csv --save tuesday.json
    """
    from modinf_pymc._cli.output import print_result
    from modinf_pymc._cli.source import Source

    check_output("--save", save, data)
    old = mi.load(source)
    frame = Source(data, flags).read_for(old)
    result = mi.update(old, frame, missing=flags["missing"], seed=flags["seed"])
    if save is not None:
        mi.save(result, save)
    print_result(result, frame.attrs["notes"], {"n_obs": result.n_obs}, as_json=flags["as_json"])
