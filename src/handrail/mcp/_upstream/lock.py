"""Lock files, which pin the definitions of a server's tools as a person reviewed them."""

from __future__ import annotations

import asyncio
import json
from dataclasses import dataclass
from difflib import unified_diff
from pathlib import Path

from mcp import MCPError

from handrail._contract.contract import Contract, parse_unlogged
from handrail._contract.files import File, checked, read_text, table
from handrail._core.errors import DefinitionError
from handrail._core.files import replacing
from handrail._json.values import DEEPEST, Limits, same
from handrail.mcp._messages import Json, logger
from handrail.mcp._upstream.addresses import Address, offered_name, prefix_of
from handrail.mcp._upstream.client import open_client
from handrail.mcp._upstream.config import Config

VERSION = 1

# These keys hold all that a model reads, and the hints that may make a client skip its
# confirmation.
_PINNED = ("title", "description", "inputSchema", "outputSchema", "annotations")
_TOOLS = {"type": "object", "additionalProperties": table({key: {} for key in _PINNED})}
_SCHEMA = table({"version": {"const": VERSION}, "tools": _TOOLS}, "version", "tools")
# A server may list some tools only to a client that can answer its requests.
_EVERY_CAPABILITY: Json = {"elicitation": {"form": {}, "url": {}}, "roots": {}, "sampling": {}}


def pinned_part(definition: Json) -> Json:
    return {key: definition[key] for key in _PINNED if definition.get(key) is not None}


@dataclass(frozen=True)
class Lock:
    """The pinned part of each tool's definition, by the tool's name."""

    tools: dict[str, Json]

    @classmethod
    async def of_server(cls, address: Address, timeout: float) -> Lock:
        async with open_client(address, timeout, _EVERY_CAPABILITY) as client:
            definitions = client.tools
        tools: dict[str, Json] = {}
        for definition in definitions:
            if (name := offered_name(address.name, definition["name"])) in tools:
                raise DefinitionError(f"{name!r} cannot be pinned: the server lists it twice")
            tools[name] = pinned_part(definition)
        return cls(checked(tools, _TOOLS, "the server's list of tools"))

    async def renewed(self, config: Config, timeout: float) -> tuple[Lock, list[str]]:
        """Return (a new lock for the servers in `config`, the names of those that failed to list).

        A server that failed, or is disabled, keeps the pins that it has in this lock.
        """
        failed = []

        async def pins_of(address: Address) -> dict[str, Json]:
            try:
                return (await self.of_server(address, timeout)).tools
            except (MCPError, DefinitionError) as error:
                logger.error("the tools of %r cannot be pinned: %s", address.name, error)
                failed.append(address.name)
                return {}

        # As in the proxy, a name that two servers have belongs to the longer prefix.
        servers = sorted(config.servers, key=lambda server: -len(server.name))
        tools: dict[str, Json] = {}
        for server, pins in zip(servers, await asyncio.gather(*map(pins_of, servers)), strict=True):
            for name in pins.keys() & tools.keys():
                logger.warning("%r of the server %r collides with another's", name, server.name)
            tools = pins | tools
        unasked = tuple(filter(None, map(prefix_of, [*failed, *config.absent])))
        kept = {name: pin for name, pin in self.tools.items() if name.startswith(unasked)}
        return Lock(kept | tools), sorted(failed)

    @classmethod
    def read(cls, path: File) -> Lock:
        anything = Contract({"type": "object"}, limits=Limits(max_depth=DEEPEST))
        result = parse_unlogged(anything, read_text(path), repair=False)
        if not result.success:
            raise DefinitionError(f"{path} is not a lock: {result.error.faults[0]}")
        version = result.data.get("version")
        if type(version) is int and version > VERSION:
            raise DefinitionError(
                f"{path} has format {version}, and this handrail reads {VERSION}; upgrade handrail"
            )
        return cls(checked(result.data, _SCHEMA, path)["tools"])

    def write(self, path: File) -> None:
        try:
            with replacing(Path(path).resolve()) as file:
                file.write(_show({"version": VERSION, "tools": self.tools}).encode())
        except OSError as error:
            raise DefinitionError(f"cannot write {path}: {error.strerror}") from None

    def objection_to(self, definition: Json) -> str | None:
        """Return why the lock does not permit a definition, or `None` if it does."""
        if definition["name"] not in self.tools:
            return "it is not in the lock"
        matches = same(self.tools[definition["name"]], pinned_part(definition))
        return None if matches else "it differs from the lock"

    def difference(self, now: Lock) -> Json:
        """Compare this lock with `now`.

        Return a dict with the tool names under "added", "removed" and "changed", and a unified diff
        under "diff".
        """
        old, new = self.tools, now.tools
        names = {
            "added": sorted(new.keys() - old.keys()),
            "removed": sorted(old.keys() - new.keys()),
            "changed": sorted(n for n in old.keys() & new.keys() if not same(old[n], new[n])),
        }
        lines: list[str] = []
        for name in sorted(name for listed in names.values() for name in listed):
            before, after = (
                _show(t[name]).splitlines(True) if name in t else [] for t in (old, new)
            )
            lines += unified_diff(before, after, f"{name} (lock)", f"{name} (server)")
        return {**names, "diff": "".join(lines)}


def _show(value: Json) -> str:
    # The text is ASCII, so that a reviewer sees characters that would be invisible.
    return json.dumps(value, indent=2, sort_keys=True) + "\n"
