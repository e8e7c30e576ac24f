"""Pauses a graph for a person, and reads their answers when it is resumed."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from threading import Lock
from typing import Any

from langgraph.errors import GraphInterrupt
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command, interrupt

from handrail._core.errors import DefinitionError
from handrail._journal.store import Store
from handrail.integrations._guard import read_request
from handrail.integrations._langchain.calls import turn_with_call
from handrail.integrations._stops import ASK_THE_GATE

# The calls of one node share an interrupt counter and a list of answers, which this lock guards.
_interrupting = Lock()


class Answers:
    """A person's answers to the guard's interrupts for one call.

    On resuming, LangGraph runs a node again from its start, and gives the n-th interrupt the n-th
    answer. So the guard must repeat as many interrupts as it raised before, or the tool's own
    interrupts would get the guard's answers.

    If a node has several calls, they reach their interrupts in any order. An answer must then name
    the call or approval request that it is for, as in `{id: True}`.
    """

    def __init__(self, request: ToolCallRequest) -> None:
        self._request = request
        self.count = 0  # This counts the answers that the guard has consumed.

    def repeat(self, pauses: int, request_id: str | None) -> bool | None:
        """Repeat the guard's earlier interrupts, and return the last answer: yes, no or `None`."""
        if not pauses:
            return None
        answer = None
        try:
            while self.count < pauses:
                answer = self._take(request_id)
        except GraphInterrupt:  # No answer was given, but the journal may still have a decision.
            answer = None
        return self._verdict(answer, request_id)

    def ask(self, request_id: str | None) -> bool | None:
        """Take further answers until there is a yes or a no, or none is left."""
        with suppress(GraphInterrupt):
            while (verdict := self._verdict(self._take(request_id), request_id)) is None:
                pass
            return verdict
        return self._verdict(None, request_id)

    def pause(self, request_id: str | None) -> GraphInterrupt:
        """Return the interrupt to raise in order to pause the run. Unused answers are dropped."""
        try:
            while True:
                self._take(request_id)
        except GraphInterrupt as pause:
            return pause

    def _take(self, request_id: str | None) -> Any:
        call = self._request.tool_call
        question = {"id": request_id or call["id"], "request": request_id}
        with _interrupting:
            answer = interrupt({"handrail": question, "tool": call["name"], "args": call["args"]})
        self.count += 1
        return answer

    def _verdict(self, answer: Any, request_id: str | None) -> bool | None:
        if isinstance(answer, bool):
            return answer if is_alone(self._request) else None
        # Another call of the node may have taken the answer that names this one.
        scratchpad = self._request.runtime.config.get("configurable", {}).get("__pregel_scratchpad")
        name = request_id or self._request.tool_call["id"]
        for each in [answer, *reversed(getattr(scratchpad, "resume", ()))]:
            if isinstance(each, dict) and isinstance(verdict := each.get(name), bool):
                return verdict
        return None


async def resume(paused: Any, store: Store) -> Command[Any]:
    """Return the `Command` that resumes a paused run.

    Its answers decide nothing. Each only makes the guard read the decision in the journal.
    """
    if isinstance(paused, Mapping):
        interrupts = paused.get("__interrupt__", ())
    else:
        interrupts = getattr(paused, "interrupts", ())
    if not interrupts:
        raise DefinitionError("this run is not paused: it has no interrupts")
    answers = {}
    for each in interrupts:
        question = each.value.get("handrail") if isinstance(each.value, dict) else None
        if question:
            if question["request"]:
                await read_request(store, question["request"])
            answers[each.id] = ASK_THE_GATE
    return Command(resume=answers)


def is_alone(request: ToolCallRequest) -> bool:
    """Return whether the node's task has no other call, as in `create_agent`."""
    metadata = request.runtime.config.get("metadata", {})
    if (
        metadata.get("ls_integration") == "langchain_create_agent"
        and metadata.get("langgraph_node") == "tools"
        and "__pregel_push" in metadata.get("langgraph_triggers", ())
    ):
        return True
    replies = turn_with_call(request.tool_call["id"], request.state)[2]
    return bool(replies) and len(replies[-1].tool_calls) == 1
