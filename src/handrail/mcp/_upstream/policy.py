"""Policy files, which say which of a server's tools may be used, and with which settings."""

from __future__ import annotations

from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import cast

from handrail._contract.contract import Contract
from handrail._core.errors import DefinitionError
from handrail._core.faults import show_key
from handrail._schema.graph import SchemaGraph
from handrail._schema.normalize import NormalSchema
from handrail._tools import ToolOptions
from handrail.mcp._files import NAME, NAMES, File, read_toml, table
from handrail.mcp._messages import Json, logger
from handrail.mcp._upstream.narrowing import NARROWING, narrow, suggest

DEFAULT_TIMEOUT = 60.0

_SECONDS = {"type": "number", "exclusiveMinimum": 0, "maximum": 10**9}
_COUNT = {"type": "integer", "minimum": 1}
_COUNTS = ("attempts", "max_concurrency", "max_result_bytes")
_TERMS = {
    "timeout": _SECONDS,
    **dict.fromkeys(_COUNTS, _COUNT),
    "rate": table({"calls": _COUNT, "seconds": _SECONDS}, "calls", "seconds"),
    "requires": NAMES,
    "approval": {"enum": [True, False, "journal"]},
}
_TOOL = {
    **_TERMS,
    "idempotent": {"type": "boolean"},
    "schema": {"type": "object", "$ref": "#/$defs/narrowing"},
}
_SCHEMA = {
    **table(
        {
            "allow": NAMES,
            "deny": NAMES,
            "optional": NAMES,
            "journal": NAME,
            "defaults": table(_TERMS),
            "tools": {"type": "object", "additionalProperties": table(_TOOL)},
        }
    ),
    "$defs": {"narrowing": NARROWING},
}


class Policy:
    """A policy, read from TOML.

    Args:
        path: The file. With `None`, every tool is allowed and has the default timeout.
        timeout: Seconds that replace the timeout of the file's `[defaults]`.
    """

    def __init__(self, path: File | None = None, timeout: float | None = None) -> None:
        self._path = path
        self._rules: Json = {} if path is None else read_toml(path, _SCHEMA)
        if path is not None and not self._rules:  # A failed export leaves such a file.
            logger.warning("%s has no rules, so every tool is allowed", path)
        self._tools: dict[str, Json] = self._rules.get("tools", {})
        self._defaults = {"timeout": DEFAULT_TIMEOUT, **self._rules.get("defaults", {})}
        if timeout is not None:
            self._defaults["timeout"] = timeout
        self.timeout: float = self._defaults["timeout"]
        self.journal: str | None = self._rules.get("journal")
        if path is not None and self.journal and "://" not in self.journal:
            # A desktop client starts its servers in a folder of its own choosing.
            self.journal = str(Path(path).parent / Path(self.journal).expanduser())
        tables = {f"tools.{show_key(name)}": terms for name, terms in self._tools.items()}
        for where, terms in {"defaults": self._defaults, **tables}.items():
            if terms.get("approval") == "journal" and not self.journal:
                raise self._error(f"{where}.approval", "the policy names no journal")
            try:
                Contract.from_schema(terms.get("schema", {}))
            except DefinitionError as error:
                raise self._error(f"{where}.schema", error) from None

    def allows(self, name: str) -> bool:
        allowed = self._rules.get("allow", ["*"])
        return _matches(name, allowed) and not _matches(name, self._rules.get("deny", ()))

    def may_ask_client(self, name: str) -> bool:
        return self._terms(name).get("approval") is True

    def needs_approval(self, name: str) -> bool:
        return bool(self._terms(name).get("approval"))

    def may_delay(self, name: str) -> bool:
        """Return whether a call may wait before it is sent: for a person, a slot or a retry."""
        terms = self._terms(name)
        return bool(terms.get("approval") or terms.get("max_concurrency")) or "attempts" in terms

    def input_schema(self, definition: Json) -> NormalSchema:
        """Return a tool's own input schema. A key that the policy requires gains no null."""
        rules = SchemaGraph(self._terms(definition["name"]).get("schema", {})).nodes
        required = {key for rule in rules for key in rule.get("required", ())}
        return NormalSchema(definition.get("inputSchema"), never_null=required)

    def options(self, definition: Json, schema: Json | bool) -> ToolOptions:
        """Return the options of `Toolbox.tool`. The server's annotations are never trusted."""
        options = self._terms(definition["name"])
        options["input"] = contract = Contract.from_schema(schema)
        if extra := options.pop("schema", None):
            narrowed = self._narrow(definition["name"], contract.schema, extra)
            options["input"] = Contract.from_schema(narrowed)
        options |= {key: int(options[key]) for key in _COUNTS if key in options}  # Such as 1e6.
        if rate := options.get("rate"):
            options["rate"] = (int(rate["calls"]), rate["seconds"])
        options["approval"] = bool(options.get("approval"))
        description = definition.get("description")
        options["description"] = description if isinstance(description, str) else ""
        return cast("ToolOptions", options)

    def check_against(self, definitions: list[Json]) -> None:
        """Refuse a rule for a tool or an argument that the server lacks: it is likely a typo."""
        names = [definition["name"] for definition in definitions]
        for where, name, found in self._mentions(names):
            if not found and name not in self._rules.get("optional", ()):
                raise self._error(where, f"the server has no tool {suggest(name, names)}")
        for definition in definitions:
            if extra := self._tools.get(definition["name"], {}).get("schema"):
                try:
                    schema = Contract.from_schema(self.input_schema(definition).schema).schema
                except DefinitionError:
                    continue  # The fault is the server's, and only this tool is withheld for it.
                self._narrow(definition["name"], schema, extra)

    def _mentions(self, names: list[str]) -> Iterator[tuple[str, str, bool]]:
        """Yield the key, the text and whether it matches, for each tool name in the policy."""
        for name in self._tools:
            yield f"tools.{show_key(name)}", name, name in names
        for where in ("allow", "deny"):
            for pattern in self._rules.get(where, ()):
                yield where, pattern, any(fnmatchcase(name, pattern) for name in names)

    def _narrow(self, name: str, schema: Json, extra: Json) -> Json:
        try:
            return narrow(schema, extra)
        except DefinitionError as error:
            raise self._error(f"tools.{show_key(name)}.schema", error) from None

    def _terms(self, name: str) -> Json:
        return self._defaults | self._tools.get(name, {})

    def _error(self, key: str, what: object) -> DefinitionError:
        return DefinitionError(f"{self._path}: {key}: {what}")


def _matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
