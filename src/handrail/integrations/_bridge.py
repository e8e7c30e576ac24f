"""What adapters and guards share: where a call comes from, its journal key, and making it."""

from __future__ import annotations

import json
import logging
from dataclasses import dataclass, replace
from hashlib import sha256
from time import perf_counter
from typing import Any

from handrail._core.errors import ToolError
from handrail._core.logging import current_run_id, record, run_scope
from handrail._core.messages import ToolSpec
from handrail._core.results import Failure, Result, failed
from handrail._dialects.names import ToolNames
from handrail._runtime.waiting import ASYNC, BLOCKING, Waiter, run_blocking
from handrail._tools import Caller, CallRequest, Dispatcher, Tool, Toolbox, dispatcher_of
from handrail.integrations._identity import CallerSource, ConversationSource, Identity
from handrail.integrations._stops import Stop

# A framework never shows the program a result, so an exception that is hidden from the model is
# logged. Its text may hold private data, so it is kept out of the logger of the records.
_exceptions = logging.getLogger("handrail.exceptions")
_exceptions.propagate = False


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a call comes from, as far as the framework says.

    `turn` identifies the model's reply that holds the call. The journal key is derived from both
    `turn` and `call_id`, because providers reuse call ids. `turn` must be the same when the
    framework retries or resumes that reply, and differ for any other reply.
    """

    call_id: str | None = None
    deps: Any = None
    run_id: str | None = None
    turn: tuple[object, ...] | None = None
    stop: Stop | None = None  # This says how that reply ended, if it ended badly.
    # If this is false, `turn` may repeat, and a guard gives the call a key of its own.
    is_unique: bool = True


class Bridge:
    """Lists a toolbox's tools for a framework, and makes the framework's calls of them.

    A tool's name may have to be changed to a form that every provider accepts. The methods take and
    return the changed names. Journal keys and log records keep the toolbox's own names.
    """

    def __init__(
        self, box: Toolbox, caller: CallerSource, conversation: ConversationSource, deps: Any
    ) -> None:
        self._dispatcher = dispatcher_of(box)
        self._identity = Identity(self._dispatcher, caller, conversation)
        self._deps = deps
        self._names = ToolNames(tool.name for tool in self._dispatcher.tools())

    def specs_for_any_run(self) -> list[ToolSpec]:
        """Return the tools for a framework that fixes its list before a run starts.

        If the caller depends on the run's deps, that is every tool.
        """
        if self._identity.depends_on_deps:
            return self._offer(self._dispatcher.tools())
        return self._offer(self._dispatcher.tools_for(self._identity.fixed_caller()))

    def specs(self, run_deps: Any) -> list[ToolSpec]:
        """Return the tools that this run's caller may use."""
        return self._offer(self._dispatcher.tools_for(self._caller(run_deps)))

    def permits(self, name: str, run_deps: Any) -> bool:
        tool = self._dispatcher.lookup(self._names.original(name))
        return tool is not None and tool.permits(self._caller(run_deps))

    def call(self, name: str, args: object, origin: Origin) -> Result[Any]:
        return run_blocking(self.call_async(name, args, origin, BLOCKING))

    async def call_async(
        self, name: str, args: object, origin: Origin, waiter: Waiter = ASYNC
    ) -> Result[Any]:
        if self._deps is not None:
            origin = replace(origin, deps=self._deps)
        request = request_for(self._identity, self._names.original(name), args, origin)
        return await dispatch(self._dispatcher, request, origin, waiter)

    def _offer(self, tools: list[Tool]) -> list[ToolSpec]:
        for tool in tools:
            self._dispatcher.check_rules(tool, self._identity.has_conversation)
        # Map the names of all tools, so that a tool's name does not depend on who the caller is.
        self._names = names = ToolNames(tool.name for tool in self._dispatcher.tools())
        return [replace(tool.spec(), name=names.sent(tool.name)) for tool in tools]

    def _caller(self, run_deps: Any) -> Caller | None:
        return self._identity.of(run_deps if self._deps is None else self._deps)[0]


def request_for(
    identity: Identity, name: str, args: object, origin: Origin, has_journal: bool = True
) -> CallRequest:
    """Return the `CallRequest` for a framework's call, with a key derived from its origin."""
    caller, conversation = identity.of(origin.deps)
    key = None
    if origin.turn and origin.call_id and (has_journal or conversation):
        parts = json.dumps([*origin.turn, origin.call_id], default=str)
        key = sha256(parts.encode()).hexdigest()[:32]
    return CallRequest(
        name,
        args,
        caller,
        deps=origin.deps,
        conversation=conversation,
        call_id=origin.call_id,
        derived_key=key,
        run_id=origin.run_id,
    )


async def dispatch(
    dispatcher: Dispatcher, request: CallRequest, origin: Origin, waiter: Waiter
) -> Result[Any]:
    """Make a call, or fail it unrun if the model's reply was refused or did not finish."""
    if origin.stop in ("refused", "unfinished"):
        return _not_run(request, origin.stop)
    result = await dispatcher.dispatch(request, waiter)
    if (error := result.exception) is not None and not isinstance(error, ToolError):
        _exceptions.error("handrail: the call of %s failed", request.name, exc_info=error)
    return result


def _not_run(request: CallRequest, stop: Stop) -> Failure:
    """Return and log the failure of a call whose reply was refused or unfinished."""
    opening, now = f"{request.name} was not run, because the reply that called it", perf_counter()
    if stop == "refused":
        result = failed("refusal", f"{opening} was refused or filtered.", now)
    else:
        result = failed("model_error", f"{opening} did not finish.", now, retryable=True)
    with run_scope(request.run_id or current_run_id()):
        record(result, "call", request.name, caller=request.caller.id if request.caller else None)
    return result


def as_truncated(args: object) -> str:
    """Return the last arguments of a cut-off reply as JSON text that is visibly cut off.

    The framework may have closed the open brackets when it decoded the arguments. 1250 may then
    have become 12, or `dry_run` may be missing, so the toolbox must refuse them.
    """
    if isinstance(args, str) and args.strip():
        return args
    return json.dumps(args if isinstance(args, dict) else {})[:-1]
