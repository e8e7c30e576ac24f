"""What the three adapters share: they list a toolbox's tools, and make a framework's calls."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from handrail._core.messages import ToolSpec
from handrail._core.results import Result
from handrail._dialects.names import ToolNames
from handrail._runtime.waiting import ASYNC, Waiter
from handrail._tools import Caller, Tool, Toolbox, dispatcher_of
from handrail._tools.host import CallerSource, ConversationSource, Host, Origin


class Adapter:
    """A toolbox as a framework sees it.

    A tool's name may have to be changed to a form that every provider accepts. The methods take and
    return the changed names. The journal and log records keep the toolbox's own.
    """

    def __init__(
        self, box: Toolbox, caller: CallerSource, conversation: ConversationSource, deps: Any
    ) -> None:
        self._dispatcher, self._deps = dispatcher_of(box), deps
        self._host = Host(self._dispatcher, caller, conversation, can_pause=False)
        self._names = ToolNames(tool.name for tool in self._dispatcher.tools())

    def specs_for_any_run(self) -> list[ToolSpec]:
        """Return the tools for a framework that fixes its list before a run has its deps."""
        if self._host.caller_needs_deps:
            return self._offer(self._dispatcher.tools())
        return self.specs(None)

    def specs(self, run_deps: Any) -> list[ToolSpec]:
        """Return the tools that this run's caller may use."""
        return self._offer(self._dispatcher.tools_for(self._caller(run_deps)))

    def permits(self, name: str, run_deps: Any) -> bool:
        tool = self._dispatcher.lookup(self._names.original(name))
        return tool is not None and tool.permits(self._caller(run_deps))

    async def call(
        self, name: str, args: object, origin: Origin, waiter: Waiter = ASYNC
    ) -> Result[Any]:
        if self._deps is not None:
            origin = replace(origin, deps=self._deps)
        earlier = [(self._names.original(tool), id, sent) for tool, id, sent in origin.earlier]
        origin = replace(origin, earlier=earlier)
        request = self._host.request(self._names.original(name), args, origin)
        result = (await self._host.call(request, origin, waiter, may_hold=False)).result
        assert result is not None
        return result

    def _offer(self, tools: list[Tool]) -> list[ToolSpec]:
        for tool in tools:
            self._dispatcher.check_rules(tool, has_conversation=True)  # The run may bring one.
        # Map the names of all tools, so that a tool's name does not depend on who the caller is.
        self._names = names = ToolNames(tool.name for tool in self._dispatcher.tools())
        return [replace(tool.spec(), name=names.sent(tool.name)) for tool in tools]

    def _caller(self, run_deps: Any) -> Caller | None:
        return self._host.caller_of(run_deps if self._deps is None else self._deps)
