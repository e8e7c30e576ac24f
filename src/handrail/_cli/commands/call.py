"""`handrail call` calls one tool of a toolbox."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout

import click

from handrail._cli.inputs import Misuse, load_toolbox, read_text
from handrail._cli.logs import log_option
from handrail._cli.output import finish
from handrail._tools import Caller, dispatcher_of


@click.command("call")
@click.argument("target", metavar="MODULE:BOX")
@click.argument("name")
@click.argument("args", default="")
@click.option("--caller", metavar="ID", help='Who calls. With --scope alone, it is "local".')
@click.option("--scope", multiple=True, help="A scope of the caller. Repeat it for several.")
@click.option("--key", help="Run at most once for this key. The toolbox needs a journal.")
@click.option(
    "--conversation", metavar="ID", help="The caller's conversation. The toolbox needs a journal."
)
@log_option
def command(
    target: str,
    name: str,
    args: str,
    caller: str | None,
    scope: tuple[str, ...],
    key: str | None,
    conversation: str | None,
) -> None:
    """Call a tool. ARGS is JSON text, or - to read it from stdin."""
    who = None
    if caller is not None or scope:
        who = Caller("local" if caller is None else caller, scopes=scope)
    box = load_toolbox(target)
    if conversation is not None and not dispatcher_of(box).has_journal:
        # Without a journal, each command would start the conversation afresh, and its rules would
        # see no history.
        raise Misuse(
            "--conversation needs a journal to remember it: Toolbox(journal=Journal(path))"
        )
    chat = None if conversation is None else box.conversation(conversation, caller=who)
    if args == "-":
        args = read_text(sys.stdin.buffer)
    with redirect_stdout(sys.stderr):
        result = box.call(name, args, caller=who, key=key, conversation=chat)
    finish(result, of_tool=True)
