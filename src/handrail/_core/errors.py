"""The exceptions that cross the public API. Bad data is never one of them: it is a `Failure`."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import Literal, get_args

Executed = Literal["no", "yes", "unknown"]


class DefinitionError(Exception):
    """The program's own mistake: a bad spec, a bad tool definition, or misuse of the API."""


class ToolError(Exception):
    """Raised by a tool to tell the model what went wrong. Any other exception is masked.

    Pass `executed="no"` only where it is certain that the tool has had no effect.
    """

    def __init__(
        self, message: str, *, retryable: bool = False, executed: Executed = "unknown"
    ) -> None:
        if executed not in get_args(Executed):
            raise DefinitionError('executed must be "no", "yes" or "unknown"')
        super().__init__(message)
        self.message = str(message)
        self.retryable = bool(retryable)
        self.executed = executed


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise DefinitionError(
            f"this needs handrail's '{extra}' extra ({error}); "
            f'in a checkout of handrail, run: pip install ".[{extra}]"'
        ) from error
