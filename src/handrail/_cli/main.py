"""The entry point. The exit status is 0 for accepted, 1 for refused and 2 for misuse."""

from __future__ import annotations

import io
import pkgutil
import sys
from importlib import import_module
from typing import Any

import click

from handrail._cli import commands
from handrail._cli.inputs import Misuse
from handrail._cli.logs import log_option
from handrail._core.errors import DefinitionError


class _Commands(click.Group):
    """A command group that imports only the subcommand that is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = import_module(f"{commands.__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except DefinitionError as error:
            raise Misuse(str(error)) from error


@click.group("handrail", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="handrail")
@log_option
def cli() -> None:
    """Check a language model's replies and tool calls against contracts.

    Output is readable on a terminal, and JSON when piped.
    The exit status is 0 for accepted, 1 for refused and 2 for misuse.
    """


def main() -> None:
    """Run the command line, writing the same bytes on every system and in every locale."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    cli(prog_name="handrail", windows_expand_args=False)
