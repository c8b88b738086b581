"""The command line. Each command imports what it needs when it runs, so that `--help` answers at once."""

import importlib
import io
import sys
import warnings
from typing import Any

import click

from modinf_pymc._cores import collect_seldom
from modinf_pymc._version import __version__
from modinf_pymc.errors import FitError, ModinfError, ModinfWarning, suggest

COMMANDS = ("fit", "update", "predict", "simulate", "compare", "search", "tune", "check", "run")  # each in its module


class _Commands(click.Group):
    """Turns our errors into a message and an exit status."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return getattr(importlib.import_module(f"{__name__}.{cmd_name}"), cmd_name) if cmd_name in COMMANDS else None

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            ctx.fail(f"There is no command {args[0]!r}. {suggest(args[0], COMMANDS)}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        collect_seldom()
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # a label that the terminal cannot show is no error
        try:
            with warnings.catch_warnings(action="ignore", category=ModinfWarning):  # commands print the notes
                return super().invoke(ctx)
        except ModinfError as error:
            click.echo(f"Error: {str(error).replace("missing='drop'", '--missing drop')}", err=True)
            ctx.exit(1 if isinstance(error, FitError) else 2)
        except KeyboardInterrupt:
            hint = " Run the same command again to resume." if ctx.invoked_subcommand == "run" else ""
            click.echo(f"\nInterrupted.{hint}", err=True)
            ctx.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="modinf")
def main() -> None:
    """Fit, compare and check probabilistic models.

    Exit status 0: done. 1: a check or some fits or predictions failed. 2: bad input.
    """
