"""The tools of a framework that a gate has met, each with the options that name it."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace
from difflib import get_close_matches
from threading import Lock
from typing import Any, NamedTuple

from handrail._contract.contract import Contract
from handrail._core.errors import DefinitionError
from handrail._core.logging import advice
from handrail._journal.calls import Row
from handrail._policy.rules.names import UnknownTool
from handrail._policy.table import Options
from handrail._schema.graph import copy_json
from handrail._schema.shape import SECRET_MASK, Shape
from handrail._tools.dispatcher import Dispatcher
from handrail._tools.external import CompiledTool, ExternalTool
from handrail._tools.host import memo_of

# A tool's schema or description may differ from run to run, and this many versions are kept.
_MAX_VERSIONS = 16


class _Named(NamedTuple):
    """Stands for a tool while a rule checks its names. It is compiled only if a rule asks."""

    name: str
    tool: ExternalTool
    catalog: Catalog

    @property
    def shape(self) -> Shape:
        return self.catalog.compile(self.tool).shape

    def standalone(self) -> object:
        return self.catalog.compile(self.tool).standalone()

    def has_argument(self, path: Sequence[str]) -> bool:
        return self.catalog.compile(self.tool).has_argument(path)


class Catalog:
    def __init__(self, dispatcher: Dispatcher, options: Options) -> None:
        self._dispatcher, self._options = dispatcher, options
        self._versions: dict[str, tuple[CompiledTool, ...]] = {}
        self._met: dict[str, ExternalTool] = {}
        self._checked: frozenset[str] | None = None
        self._warnings: set[str] = set()
        self._lock = Lock()

    def compile(self, external: ExternalTool) -> CompiledTool:
        name = external.name
        for version in self._versions.get(name, ()):
            if version.external == external:
                return version
        # The framework may change its schema in place, so a copy is kept for comparing.
        tool = self._define(replace(external, input_schema=copy_json(external.input_schema)))
        with self._lock:
            earlier = self._versions.get(name, ())
            if earlier:
                tool.throttle = earlier[0].throttle
            self._versions[name] = (tool, *earlier)[:_MAX_VERSIONS]
            self._dispatcher.replace(tool)
        return tool

    def _define(self, external: ExternalTool, **changes: Any) -> CompiledTool:
        options: Any = self._options.of(external.name) | changes
        options |= {"name": external.name, "input": external}
        tool = self._dispatcher.define(run_elsewhere, options, CompiledTool)
        assert isinstance(tool, CompiledTool)
        return tool

    def stand_in_for(self, row: Row) -> CompiledTool | None:
        """Return a tool with which to settle a stored call, in a process that has not met it.

        The record has the arguments as they were validated, and the schema of the result.
        """
        options = self._options.of(row.tool)
        if row.server_id:
            return None
        memo = memo_of(row)
        schemas = row.output or memo.get("output") or "[true]"
        output = Contract.from_schema(json.loads(schemas)[0], formats=False)
        external = ExternalTool(row.tool, {"type": "object"}, output_schema=memo.get("secrets"))
        tool = self._define(external, rules=(), files=(), output=options.get("output") or output)
        if row.args and f'"{SECRET_MASK}"' not in row.args:
            tool.remember_arguments(row.id, tool.check_arguments(row.args, False)[0])
        return tool

    def needs_check(self, names: Iterable[str]) -> bool:
        """Return whether `check` has anything to say about tools with these names."""
        is_known = self._checked is not None and self._checked.issuperset(names)
        return not (self._options.is_empty or is_known)

    def meet(self, tools: Iterable[ExternalTool]) -> None:
        """Take note of tools whose calls go through the gate. They count from then on."""
        self._met = self._met | {tool.name: tool for tool in tools}

    def check(
        self, others: Iterable[ExternalTool], may_grow: bool, hidden: Iterable[ExternalTool] = ()
    ) -> None:
        """Do what `Gate.check_tools` says, for the tools that have been met.

        `hidden` tools count as met only for now, because they may be offered under other names.
        """
        met = self._met
        guarded = {tool.name: tool for tool in hidden} | met
        known = {tool.name: tool for tool in others} | guarded
        for name, problem in self._options.unknown_names(guarded):
            self._report(name, problem, guarded, may_grow)
        named: Any = [_Named(name, tool, self) for name, tool in known.items()]
        for tool in guarded.values():
            has_options = self._options.of(tool.name)
            for rule in self.compile(tool).policy.rules if has_options else ():
                try:
                    rule.check_tools(named)
                except UnknownTool as error:
                    problem = f"a rule of {tool.name!r} names the unknown tool {error.name!r}"
                    self._report(error.name, problem, known, may_grow)
        self._options.check_arguments(named)
        if len(guarded) == len(met):
            self._checked = frozenset(known)

    def _report(self, name: str, problem: str, tools: Iterable[str], may_grow: bool) -> None:
        """Raise for a name that matches no tool, or warn if its tool may well appear later."""
        unnamed = [tool for tool in tools if tool not in self._options.names]
        near = get_close_matches(name, unnamed, 1, 0.8 if may_grow else 0.6)
        if near := near or [tool for tool in unnamed if tool.endswith((f"_{name}", f".{name}"))]:
            other = f" If {name!r} appears later, add {near[0]!r}: {{}} to options." * may_grow
            raise DefinitionError(f"{problem}. Did you mean {near[0]!r}?{other}")
        if not may_grow:
            raise DefinitionError(problem)
        if problem not in self._warnings:
            self._warnings.add(problem)
            advice.warning("handrail: %s. Unless it appears later, the name is wrong.", problem)


def run_elsewhere(arguments: Any) -> Any:
    raise AssertionError("the host runs this tool")
