"""The exceptions that cross the public API. Bad data is never one of them: it is a `Failure`."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import Literal, get_args

Executed = Literal["no", "yes", "unknown"]


class DefinitionError(Exception):
    """Raised for the program's own mistake: a bad spec or tool definition, or misuse of the API."""


class ToolError(Exception):
    """Raised by a tool to tell the model what went wrong. Any other exception is hidden.

    Args:
        message: The text that the model is shown.
        retryable: Whether the error is transient, so that another attempt may succeed.
        executed: Whether the tool had an effect. Pass "no" only where that is certain.

    Example:
        >>> def reserve(title: str) -> str:
        ...     raise ToolError("That title is reserved already.", executed="no")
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
