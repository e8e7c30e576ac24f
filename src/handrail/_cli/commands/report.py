"""`handrail report` summarizes logs and batch outputs."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any, cast

import click

from handrail._cli.inputs import Misuse
from handrail._cli.output import console, on_terminal, print_json
from handrail._core.errors import import_extra
from handrail._report import wording


@click.command("report")
@click.argument(
    "files",
    metavar="FILE...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, dir_okay=False, allow_dash=True),
)
@click.option(
    "--html",
    metavar="OUT",
    type=click.Path(dir_okay=False, writable=True, readable=False, path_type=Path),
    help="Also write one self-contained page with charts (extra: report).",
)
def command(files: tuple[str, ...], html: Path | None) -> None:
    """Sum up log records and batch outputs. A FILE of - is stdin."""
    if html:
        _check_destination(html, files)
        import_extra("matplotlib", "report")
    summary = _summarize(files)
    if on_terminal():
        from handrail._report.terminal import lines

        screen = console()
        for line in lines(summary):
            screen.print(line, soft_wrap=False)
    else:
        print_json(summary)
        # Repeat the caveats on stderr, because a script might miss them in the JSON.
        for caveat in wording.caveats(summary):
            click.echo(wording.visible(caveat), err=True)
    if html:
        from handrail._report.page import render

        try:
            html.write_text(render(summary), encoding="utf-8")
        except OSError as error:
            raise Misuse(f"cannot write {html}: {error.strerror}") from None
        click.echo(f"Wrote {html}", err=True)


def _check_destination(html: Path, files: tuple[str, ...]) -> None:
    if not html.parent.is_dir():
        raise Misuse(f"cannot write {html}: there is no folder {html.parent}")
    # `--html *.jsonl` would otherwise destroy the first log.
    holds_data = html.is_file() and html.stat().st_size > 0
    is_input = holds_data and any(file != "-" and html.samefile(file) for file in files)
    if is_input or (holds_data and html.suffix.lower() not in (".html", ".htm")):
        raise Misuse(f"--html would overwrite {html}; name a new file, or a report ending in .html")


def _summarize(files: tuple[str, ...]) -> dict[str, Any]:
    from handrail._report.reading import Unreadable, read_outcomes
    from handrail._report.summary import Summary

    summary = Summary()
    for file in {Path(file).resolve(): file for file in files}.values():
        name = "stdin" if file == "-" else click.format_filename(file)
        summary.files.append(name)
        try:
            with click.open_file(file, "rb") as stream:
                for outcome in read_outcomes(
                    cast(io.BufferedReader, stream), name, summary.skipped
                ):
                    summary.add(outcome)
        except OSError as error:
            raise Misuse(f"cannot read {name}: {error.strerror}") from None
        except Unreadable as error:
            raise Misuse(str(error)) from None
    return summary.to_dict()
