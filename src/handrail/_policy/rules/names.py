"""The names of tools and arguments that a rule is given, and the checking of them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import reduce

from handrail._core.errors import DefinitionError
from handrail._core.faults import show_key
from handrail._policy.rules.base import NamedTool
from handrail._schema.graph import Node
from handrail._schema.shape import Shape

WILDCARD = re.compile(r"[*?[]")


def read_names(rule: str, what: str, names: object, *, may_be_empty: bool = False) -> list[str]:
    """Return one name or several as a list. A single string is one name."""
    listed = list(names) if isinstance(names, Iterable) and type(names) is not str else [names]
    found = [name for name in listed if isinstance(name, str) and (name or may_be_empty)]
    if len(found) < len(listed):
        raise DefinitionError(f"rules.{rule} takes {what} as non-empty strings")
    return found


def is_named(tool: str, names: Iterable[str]) -> bool:
    """Return whether one of the names or globs matches `tool`."""
    return any(name == tool or fnmatchcase(tool, name) for name in names)


class UnknownTool(DefinitionError):
    """A rule or an option names a tool that does not exist, or not yet."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


def is_glob(name: str | None) -> bool:
    return bool(name and WILDCARD.search(name))


def schemas_at(shape: Shape, path: Sequence[str]) -> list[Node]:
    """Return the schemas that may apply to the argument at `path`, or to its items."""
    return reduce(shape.under, path, shape.root)


def suggest(wrong: str, names: Collection[str], likeness: float = 0.6) -> str | None:
    """Return the name that `wrong` may be a misspelling of."""
    return next(iter(get_close_matches(wrong, names, 1, likeness)), None)


def did_you_mean(wrong: str, names: Collection[str]) -> str:
    """Return `wrong` for an error message, with a hint if one of `names` is similar."""
    near = suggest(wrong, names)
    return show_key(wrong) + (f"; did you mean {show_key(near)}?" if near else "")


def find_tools(rule: str, names: Iterable[str], tools: Sequence[NamedTool]) -> list[NamedTool]:
    """Return the tools that the names match. Each name must match at least one."""
    for name in names:
        if not any(is_named(tool.name, [name]) for tool in tools):
            near = suggest(name, [tool.name for tool in tools])
            hint = f"; did you mean {near!r}?" if near else ""
            message = f"the rule {rule} names the tool {name!r}, which is unknown{hint}"
            raise UnknownTool(message, name)
    return [tool for tool in tools if is_named(tool.name, names)]


def check_comparable(rule: str, tool: NamedTool, argument: str) -> None:
    if any(node.get("format") == "password" for node in schemas_at(tool.shape, [argument])):
        raise secret_error(rule, argument)


def secret_error(rule: str, argument: str) -> DefinitionError:
    return DefinitionError(
        f"{argument} is a secret and is never stored, so the rule {rule} cannot compare it with "
        "earlier calls; name another argument, such as an id"
    )


def check_argument(rule: str, tool: NamedTool, path: Sequence[str]) -> None:
    if not tool.has_argument(path):
        raise DefinitionError(
            f"the rule {rule} names the argument {'.'.join(path)!r}, which {tool.name} does not "
            "take, or does not show under that name"
        )
