"""The option and the output that the `approvals` and `journal` commands share."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from datetime import datetime
from typing import Any

import click

from handrail._cli.output import console, on_terminal, print_json
from handrail._journal.journal import Approval, Claim, Journal

journal_option = click.option(
    "--journal",
    "where",
    metavar="FILE|URL",
    envvar="HANDRAIL_JOURNAL",
    show_envvar=True,
    required=True,
    help="The journal's file, or its postgresql:// URL.",
)


@contextmanager
def open_journal(where: str) -> Iterator[Journal]:
    """Open an existing journal. Creating one would make a mistyped path look like an empty one."""
    with Journal(where, create=False) as journal:
        try:
            yield journal
        except LookupError as error:
            raise click.ClickException(str(error)) from None


def print_entries(entries: Sequence[Approval | Claim], if_none: str) -> None:
    if not on_terminal():
        print_json([_as_json(entry) for entry in entries])
        return
    screen = console()
    for entry in entries:
        screen.print(f"{entry.id}  {entry.state}  {_escape_hidden(entry.tool)}", style="bold")
        for name, value in asdict(entry).items():
            if name not in ("id", "state", "tool"):
                screen.print(f"  {name:<9}{_readable(value)}")
    if not entries:
        screen.print(if_none)


def print_outcome(sentence: str, **fields: object) -> None:
    """Print `sentence` on a terminal, or else `fields` as JSON."""
    if on_terminal():
        console().print(sentence)
    else:
        print_json(fields)


def _as_json(entry: Approval | Claim) -> dict[str, Any]:
    return {
        name: value.isoformat(timespec="seconds") if isinstance(value, datetime) else value
        for name, value in asdict(entry).items()
    }


def _readable(value: object) -> str:
    if isinstance(value, datetime):
        return value.astimezone().isoformat(" ", "seconds")
    return _escape_hidden(json.dumps(value, ensure_ascii=False))


def _escape_hidden(text: str) -> str:
    """Escape characters that hide or reorder text, since a person approves what they read."""
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)
