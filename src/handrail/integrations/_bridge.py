"""What the adapters share: finding the caller, deriving the journal key, and making the call."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, TypeAlias

from handrail._core.errors import DefinitionError
from handrail._core.messages import ToolSpec
from handrail._core.results import Result
from handrail._runtime.waiting import ASYNC, BLOCKING, run_blocking
from handrail._tools import Caller, CallRequest, Toolbox, dispatcher_of

CallerSource: TypeAlias = Caller | Callable[[Any], Caller | None] | None


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a call comes from, as far as the framework says.

    `turn` identifies the model's reply that holds the call. Call ids repeat, so the journal key
    needs it too. It must be the same when the framework retries or resumes that reply, and differ
    for any other reply.
    """

    call_id: str | None = None
    deps: Any = None
    run_id: str | None = None
    turn: tuple[object, ...] | None = None


class Bridge:
    """Lists a toolbox's tools for a framework, and calls them for it."""

    def __init__(self, box: Toolbox, caller: CallerSource, deps: Any) -> None:
        self._dispatcher = dispatcher_of(box)
        if not (caller is None or isinstance(caller, Caller) or callable(caller)):
            raise DefinitionError("caller must be a Caller, or a function from deps to a Caller")
        self._box, self._caller, self._deps = box, caller, deps

    def specs_for_any_run(self) -> tuple[ToolSpec, ...]:
        """Return the tools for a framework that fixes its list before the caller is known."""
        if callable(self._caller):
            return tuple(tool.spec() for tool in self._dispatcher.tools())
        return self._box.describe(caller=self._caller)

    def specs(self, run_deps: Any) -> tuple[ToolSpec, ...]:
        """Return the tools that this run's caller may use."""
        return self._box.describe(caller=self._caller_and_deps(run_deps)[0])

    def permits(self, name: str, run_deps: Any) -> bool:
        tool = self._dispatcher.lookup(name)
        return tool is not None and tool.permits(self._caller_and_deps(run_deps)[0])

    def call(self, name: str, args: object, origin: Origin) -> Result[Any]:
        return run_blocking(self._dispatcher.dispatch(self._request(name, args, origin), BLOCKING))

    async def call_async(self, name: str, args: object, origin: Origin) -> Result[Any]:
        return await self._dispatcher.dispatch(self._request(name, args, origin), ASYNC)

    def _caller_and_deps(self, run_deps: Any) -> tuple[Caller | None, Any]:
        deps = run_deps if self._deps is None else self._deps
        caller = self._caller(deps) if callable(self._caller) else self._caller
        if not (caller is None or isinstance(caller, Caller)):
            raise DefinitionError("the function given as caller must return a Caller or None")
        return caller, deps

    def _request(self, name: str, args: object, origin: Origin) -> CallRequest:
        caller, deps = self._caller_and_deps(origin.deps)
        key = None
        if origin.turn and origin.call_id:
            parts = json.dumps([*origin.turn, origin.call_id], default=str)
            key = sha256(parts.encode()).hexdigest()[:32]
        return CallRequest(
            name,
            args,
            caller,
            deps=deps,
            call_id=origin.call_id,
            derived_key=key,
            run_id=origin.run_id,
        )


def as_truncated(args: object) -> str:
    """Return the last arguments of a cut-off reply as JSON text that is visibly cut off.

    The framework may have closed the open brackets when it decoded them. Then 1250 can have become
    12, or `dry_run` can be missing, so the toolbox must refuse them.
    """
    if isinstance(args, str) and args.strip():
        return args
    return json.dumps(args if isinstance(args, dict) else {})[:-1]
