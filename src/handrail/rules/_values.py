"""Compares arguments by their value, where JSON has several spellings for one."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

from handrail._schema.graph import Node
from handrail._tools.arguments import comparable
from handrail._tools.judged_tool import JudgedTool

_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]{1,9})?")


def compared(tool: JudgedTool, args: Any, names: Iterable[str]) -> str | None:
    """Return a text that two calls share if the arguments `names` have equal values.

    The result is `None` if one of them holds a masked secret.
    """
    return comparable([_typed(tool, args.get(name), tool.under(tool.root, name)) for name in names])


def with_default(tool: JudgedTool, args: Any, name: str) -> Any:
    """Return `args` with the default of `name` filled in, which an MCP server does by itself."""
    if name in args:
        return args
    defaults = (node["default"] for node in tool.under(tool.root, name) if "default" in node)
    return args | {name: next(defaults, None)}


def _typed(tool: JudgedTool, value: Any, schemas: Sequence[Node]) -> Any:
    """Return `value` with its decimals and times read, since "10.5" and "10.50" are one amount."""
    if isinstance(value, list):
        return [_typed(tool, item, schemas) for item in value]
    if isinstance(value, dict):
        return {key: _typed(tool, item, tool.under(schemas, key)) for key, item in value.items()}
    if not isinstance(value, str):
        return value
    if _NUMBER.fullmatch(value) and any(map(_takes_numbers, schemas)):
        return Decimal(value)
    if any(node.get("format") == "date-time" for node in schemas):
        return _instant(value)
    return value


def _takes_numbers(node: Node) -> bool:
    types = node.get("type")
    return "number" in (types if isinstance(types, list) else [types])


def _instant(text: str) -> object:
    """Return a value that is equal for all the spellings of a time, whatever their offsets."""
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        return text
    offset = time.utcoffset()
    return time if offset is None else time.replace(tzinfo=None) - datetime.min - offset
