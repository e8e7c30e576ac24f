from __future__ import annotations

import sys
from contextlib import redirect_stdout

import click

from handrail._cli.inputs import load_toolbox, read_text
from handrail._cli.logs import log_option
from handrail._cli.output import finish


@click.command("call")
@click.argument("target", metavar="MODULE:BOX")
@click.argument("name")
@click.argument("args", default="")
@log_option
def command(target: str, name: str, args: str) -> None:
    """Call a tool. ARGS is JSON text, or - to read it from stdin."""
    box = load_toolbox(target)
    if args == "-":
        args = read_text(sys.stdin.buffer)
    with redirect_stdout(sys.stderr):
        result = box.call(name, args)
    finish(result, of_tool=True)
