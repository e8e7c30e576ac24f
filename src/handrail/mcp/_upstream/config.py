"""Reads a desktop client's `mcpServers` JSON. A faulty entry disables only its own server."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from handrail._contract.contract import Contract, parse_unlogged
from handrail._core.errors import DefinitionError
from handrail.mcp._files import NAME, File, checked, read_text, table
from handrail.mcp._messages import Json, logger
from handrail.mcp._upstream.addresses import Address, Command, Url, prefix_of

# This variable lists the files that enclosing proxies use, so that a proxy which is named in its
# own file does not start itself again.
_IN_USE = "HANDRAIL_MCP_CONFIGS"
_VARIABLE = re.compile(r"\$\{(?:env:)?([\w:.-]+?)(?::-([^}]*))?\}")
_COMMENT_LINE = re.compile(r"^[ \t]*(?://.*|/\*(?s:.*?)\*/)", re.MULTILINE)
_URL_KEYS = ("url", "serverUrl", "httpUrl")
_VALUE = {"type": ["string", "number", "boolean"]}
_VALUES = {"type": "object", "additionalProperties": _VALUE}
_ENTRY = {
    **dict.fromkeys(("command", "cwd", *_URL_KEYS), NAME),
    "args": {"type": "array", "items": _VALUE},
    "env": {**_VALUES, "propertyNames": {"pattern": "^[^=]+$"}},
    "headers": _VALUES,
    "disabled": {"type": "boolean"},
    "enabled": {"type": "boolean"},
}


class Config(NamedTuple):
    """The servers of a file. `absent` has the names of those that are disabled or unusable."""

    servers: list[Address]
    absent: list[str]

    @property
    def prefixes(self) -> list[str]:
        return [prefix_of(name) for name in (*(s.name for s in self.servers), *self.absent)]


def read_config(path: File, env: Mapping[str, str]) -> Config:
    """Return the servers that a file names. Each command gets `env`, and its entry's variables."""
    place, in_use = Path(path).resolve(), env.get(_IN_USE, "")
    if str(place) in in_use.split("\n"):
        raise DefinitionError(f"{path} names the proxy that reads it, which is not started again")
    env = {**env, _IN_USE: f"{in_use}\n{place}"}
    config = Config([], [])
    for name, entry in _entries(path).items():
        try:
            address = _address(name, entry, place.parent, env)
        except DefinitionError as error:
            logger.error("the MCP server %r is left out: %s", name, " ".join(str(error).split()))
            address = None
        if address:
            config.servers.append(address)
        else:
            config.absent.append(name)
    if not config.servers:
        raise DefinitionError(f"{path} has no server that is enabled and can be used")
    names: dict[str, str] = {}
    for server in config.servers:
        first = names.setdefault(prefix_of(server.name), server.name)
        if first != server.name:
            raise DefinitionError(f"{path}: the names {first!r} and {server.name!r} collide")
    return config


def _entries(path: File) -> Json:
    # Editors allow comments and trailing commas here, which the lenient reader repairs. It would
    # take JSON in a comment before or after the settings for a second document.
    text = _COMMENT_LINE.sub("", read_text(path))
    result = parse_unlogged(Contract({"type": "object"}), text, repair=True)
    if not result.success:
        raise DefinitionError(f"{path} is not a JSON object: {result.error.faults[0]}")
    entries = result.data.get("mcpServers", result.data.get("servers"))
    if not isinstance(entries, dict):
        raise DefinitionError(f'{path} has no object named "mcpServers"')
    return entries


def _address(name: str, entry: Any, folder: Path, env: Mapping[str, str]) -> Address | None:
    """Return the address in a server's entry, or `None` if the entry is disabled."""
    if not (isinstance(entry, dict) and name.strip() and name.isprintable()):
        raise DefinitionError("an entry is an object with a printable name")
    if entry.get("disabled") is True or entry.get("enabled") is False:
        return None
    # Clients keep settings of their own in an entry, and write an unused one as null or "".
    given = {key: entry[key] for key in _ENTRY if entry.get(key) not in (None, "")}
    checked(given, table(_ENTRY), "its entry")
    urls = [given[key] for key in _URL_KEYS if key in given]
    if len(urls) + ("command" in given) != 1:
        raise DefinitionError("its entry needs either a command or a url")
    if urls and entry.get("type", entry.get("transport")) == "sse":
        raise DefinitionError("it uses the older SSE transport, and not Streamable HTTP")
    own = {key: _expand(value, env) for key, value in given.get("env", {}).items()}
    env = {**env, **own}
    if urls:
        headers = {key: _expand(value, env) for key, value in given.get("headers", {}).items()}
        return Url(_expand(urls[0], env), headers, name)
    # A server may expand its own variables, which keeps a secret out of its command line.
    outer = {key: value for key, value in env.items() if key not in own}
    words = [_expand(word, outer, True) for word in (given["command"], *given.get("args", ()))]
    cwd = str(folder / os.path.expanduser(_expand(given["cwd"], env))) if "cwd" in given else None
    return Command([os.path.expanduser(words[0]), *words[1:]], env, name, cwd)


def _expand(value: str | float, env: Mapping[str, str], may_stay: bool = False) -> str:
    """Return a value as text, with `${NAME}`, `${env:NAME}` and `${NAME:-default}` filled in."""

    def fill(found: re.Match[str]) -> str:
        text = env.get(found[1]) if found[2] is None else env.get(found[1]) or found[2]
        if text is None and not may_stay:
            raise DefinitionError(f"the variable {found[1]} is not set")
        return found[0] if text is None else text

    return _VARIABLE.sub(fill, value) if isinstance(value, str) else json.dumps(value)
