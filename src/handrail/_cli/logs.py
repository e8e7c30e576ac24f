"""The `--log FILE` option, which appends one JSON record for each outcome."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from handrail._cli.inputs import Misuse
from handrail._core.logging import JsonFormatter, logger


class LogFile(logging.Handler):
    """Appends each record in one write. A partly written record never spoils the next one."""

    def __init__(self, path: str) -> None:
        self.path, self._file = path, open(path, "ab", buffering=0)  # noqa: SIM115
        super().__init__()
        self._torn = self._warned = False
        if os.path.isfile(path):
            # The file may be empty or write-only.
            with suppress(OSError), open(path, "rb") as file:
                file.seek(-1, os.SEEK_END)
                self._torn = file.read() != b"\n"

    def emit(self, record: logging.LogRecord) -> None:
        data = b"\n" * self._torn + f"{self.format(record)}\n".encode(errors="backslashreplace")
        try:
            while data:
                sent = self._file.write(data)
                self._torn, data = data[sent - 1 : sent] != b"\n", data[sent:]
        except OSError as error:
            if not self._warned:
                click.echo(f"Some records are missing from {self.path}: {error}", err=True)
            self._warned = True

    def close(self) -> None:
        self._file.close()
        super().close()


@contextmanager
def records_to(handler: logging.Handler) -> Iterator[None]:
    """Send handrail's records to `handler` inside the block, and then close it."""
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.setLevel(level)
        logger.removeHandler(handler)
        handler.close()


def _start_log(context: click.Context, _: click.Parameter, path: str | None) -> None:
    if path is None:
        return
    try:
        handler = LogFile(path)
    except OSError as error:
        raise Misuse(f"cannot write {path}: {error.strerror}") from None
    handler.setFormatter(JsonFormatter())
    context.with_resource(records_to(handler))


log_option = click.option(
    "--log",
    metavar="FILE",
    callback=_start_log,
    expose_value=False,
    help="Append one JSON record for each outcome to FILE.",
)
