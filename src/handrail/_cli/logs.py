"""The `--log FILE` option."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import click

from handrail._cli.inputs import Misuse
from handrail._core.logging import JsonFormatter, logger


@contextmanager
def records_to(handler: logging.Handler) -> Iterator[None]:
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
        handler = logging.FileHandler(path, encoding="utf-8")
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
