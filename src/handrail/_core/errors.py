"""The exceptions that cross the public API. Bad data is never one of them: it is a `Failure`."""

from __future__ import annotations

import importlib
import re
from functools import cache
from types import ModuleType
from typing import Literal, get_args

Executed = Literal["no", "yes", "unknown"]

# The minimum versions of each extra's packages, as in pyproject.toml. They are checked on import,
# because pip enforces them only when the user installs the extra by name.
OLDEST_VERSIONS = {
    "openai": {"openai": "1.99.1"},
    "anthropic": {"anthropic": "0.77"},
    "gemini": {"google-genai": "1.60"},
    "local": {"llguidance": "1.9", "torch": "2.9", "transformers": "5.27"},
    "policy": {"cel-expr-python": "0.1.4"},
    "mcp": {"mcp": "2.4.1", "cel-expr-python": "0.1.4", "python-dotenv": "1.0"},
    "postgres": {"psycopg": "3.3"},
    "dask": {"distributed": "2026.3"},
    "excel": {"mammoth": "1.11", "openpyxl": "3.1.5"},
    "parquet": {"pyarrow": "18"},
    "pdf": {"pypdfium2": "5.0"},
    "office": {
        "mammoth": "1.11",
        "openpyxl": "3.1.5",
        "python-oxmsg": "0.0.2",
        "python-pptx": "1.0.2",
    },
    "report": {"matplotlib": "3.10"},
    "prices": {"genai-prices": "0.4"},
    "inbox": {"jinja2": "3.1.6", "starlette": "0.46", "tzdata": "2024.1", "uvicorn": "0.30"},
    "notify": {"apprise": "2.5"},
    "otel": {"opentelemetry-api": "1.28"},
    "langchain": {"langchain-core": "1.7.7", "langgraph": "1.2.25"},
    "pydantic-ai": {"pydantic-ai-slim": "2.82"},
    "openai-agents": {"openai-agents": "0.28"},
    "adk": {"google-adk": "2.17"},
    "strands": {"strands-agents": "1.72"},
}


class DefinitionError(Exception):
    """Raised for the program's own mistake: a bad spec or tool definition, or misuse of the API."""


class ToolError(Exception):
    """Raised by a tool to tell the model what went wrong. Any other exception is hidden.

    Args:
        message: The text that the model is shown.
        retryable: Whether the error is transient, so that another attempt may succeed.
        executed: Whether the tool had an effect. Pass "no" only where that is certain. Pass
            "unknown" if a service gave no answer, which locks the tool in its conversation.
            Without it, the failure is the tool's own report: `unknown` too, but it locks nothing.

    Example:
        >>> def reserve(title: str) -> str:
        ...     raise ToolError("That title is reserved already.", executed="no")
    """

    def __init__(
        self, message: str, *, retryable: bool = False, executed: Executed | None = None
    ) -> None:
        if executed not in (None, *get_args(Executed)):
            raise DefinitionError('executed must be "no", "yes" or "unknown"')
        super().__init__(message)
        self.message = str(message)
        self.retryable = bool(retryable)
        self.executed: Executed = executed or "unknown"
        self._is_report = executed is None


class OutcomeUnknown(ToolError):
    """The tool gave no answer at all, because its process crashed or its connection was lost."""


class ToolDeferred(ToolError):
    """Tells `Gate.call` that the tool has started an outside job, whose result settles the call."""

    def __init__(self) -> None:
        super().__init__("The call was handed to an outside job.", executed="unknown")


class ToolPaused(ToolError):
    """Tells `Gate.call` that the tool has paused its run, and starts again when that resumes."""

    def __init__(self) -> None:
        super().__init__("The tool has paused the run.", executed="no")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency. If it is missing or too old, say how to install it."""
    try:
        _check_versions(extra)
        return importlib.import_module(module)
    except ImportError as error:
        raise DefinitionError(
            f"this needs handrail's '{extra}' extra ({error}); "
            f'in a checkout of handrail, run: pip install ".[{extra}]"'
        ) from error


@cache
def _check_versions(extra: str) -> None:
    from importlib import metadata  # This module is slow to import, and only extras need it.

    for name, oldest in OLDEST_VERSIONS[extra].items():
        try:
            installed = metadata.version(name)
        except metadata.PackageNotFoundError:
            continue  # The import will fail, unless the package is bundled without its metadata.
        if _numbers(installed) < _numbers(oldest):
            raise ImportError(f"{name} {installed} is installed, but {oldest} or later is needed")


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]
