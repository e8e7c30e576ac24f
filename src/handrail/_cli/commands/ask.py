"""`handrail ask` asks a model for a value that meets a schema."""

from __future__ import annotations

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

import click

from handrail._ask.api import ask
from handrail._ask.model_client import PROVIDERS, from_name
from handrail._cli.inputs import Misuse, load_contract, read_source, read_text, schema_option
from handrail._cli.logs import log_option
from handrail._cli.output import finish, on_terminal, printable
from handrail._contract.contract import bind
from handrail._core.messages import Attachment, Message
from handrail._streaming.events import Restart

if TYPE_CHECKING:
    from handrail._ask.stream import Stream

DEFAULT_MODEL = "local:HuggingFaceTB/SmolLM2-1.7B-Instruct"
_FRAMES_A_SECOND = 15


@click.command("ask")
@schema_option
@click.option(
    "--model",
    "names",
    multiple=True,
    metavar="NAME",
    help=f"PROVIDER:NAME, where PROVIDER is one of {', '.join(PROVIDERS)}. Repeat it for "
    f"fallbacks. Default: {DEFAULT_MODEL}, which needs no key.",
)
@click.option(
    "--base-url",
    metavar="URL",
    help="Another server, such as http://localhost:11434/v1. A NAME with no PROVIDER, or with "
    "openai, is then asked by Chat Completions.",
)
@click.option("--system", metavar="TEXT", help="A system message.")
@click.option(
    "--attach",
    multiple=True,
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="An image or a PDF. May be repeated.",
)
@click.option(
    "--attempts", type=click.IntRange(min=1), default=3, show_default=True, help="Replies to try."
)
@click.option(
    "--timeout",
    type=click.FloatRange(min=0, min_open=True),
    metavar="SECONDS",
    help="For all attempts.",
)
@click.option(
    "--stream",
    "streamed",
    is_flag=True,
    help="Show the answer as it fills in, and hang up on a bad one.",
)
@click.option(
    "--source",
    metavar="FILE",
    help="The text that grounded values must be in, or - for the prompt. A file is not sent.",
)
@click.argument("prompt", required=False)
@log_option
def command(
    schema: str,
    names: tuple[str, ...],
    base_url: str | None,
    system: str | None,
    attach: tuple[Path, ...],
    attempts: int,
    timeout: float | None,
    streamed: bool,
    source: str | None,
    prompt: str | None,
) -> None:
    """Ask a model for a value that meets a schema. Without PROMPT, or with -, stdin is read."""
    contract = load_contract(schema)
    if base_url and not names:
        raise Misuse("--base-url needs --model, the name by which that server knows the model")
    messages = _messages(system, prompt, tuple(map(Attachment.from_path, attach)))
    text = messages[-1].content if source == "-" else read_source(source, contract)
    contract = bind(contract, text, None)
    live = streamed and on_terminal()
    with redirect_stdout(sys.stderr):
        named = (model_and_options(name, base_url) for name in names or [DEFAULT_MODEL])
        models = [from_name(name, **options) for name, options in named]
        if streamed:
            from handrail._ask.stream import stream

            with stream(models, messages, contract, attempts=attempts, timeout=timeout) as events:
                if live:
                    _show_live(events)
                result = events.result
        else:
            result = ask(models, messages, contract, attempts=attempts, timeout=timeout)
    finish(result)


def model_and_options(name: str, base_url: str | None) -> tuple[str, dict[str, Any]]:
    """Return ("PROVIDER:NAME", the model's options) for the flags `--model` and `--base-url`."""
    provider, _, rest = name.partition(":")
    if not base_url or provider == "local":
        return name, {}
    if provider == "openai" or provider not in PROVIDERS:
        name = f"openai-chat:{rest if provider == 'openai' else name}"
    return name, {"base_url": base_url}


def _messages(
    system: str | None, prompt: str | None, attachments: tuple[Attachment, ...]
) -> list[Message]:
    if prompt == "-" or (prompt is None and not sys.stdin.isatty()):
        prompt = read_text(sys.stdin.buffer).replace("\r\n", "\n")
    if not ((prompt and prompt.strip()) or attachments):
        raise Misuse("there is no prompt: give it as an argument, or on stdin")
    asked = Message("user", prompt or "", attachments=attachments)
    return [Message("system", system), asked] if system else [asked]


def _show_live(events: Stream[Any]) -> None:
    """Show the partial answer, redrawn a few times a second however many events come."""
    from rich.console import Console
    from rich.highlighter import JSONHighlighter
    from rich.live import Live

    screen = Console(file=sys.__stdout__, markup=False, emoji=False, highlight=False)
    drawn = 0.0
    with Live(console=screen, auto_refresh=False, transient=True, redirect_stdout=False) as live:
        for event in events:
            if isinstance(event, Restart):
                reason = f": {event.faults[0]}" if event.faults else ""
                live.update("")
                screen.print(printable(f"↻ starting again{reason}"), style="yellow")
            elif monotonic() - drawn > 1 / _FRAMES_A_SECOND:
                text = json.dumps(events.snapshot(), ensure_ascii=False, indent=2)
                last = "\n".join(text.split("\n")[1 - screen.height :])
                live.update(JSONHighlighter()(printable(last)), refresh=True)
                drawn = monotonic()
