"""What the adapters share: who is calling, the journal key, and what the model is told."""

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

Who: TypeAlias = Caller | Callable[[Any], Caller | None] | None


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a call comes from, as far as the framework says.

    `turn` identifies the model's reply that holds the call. It must be the same whenever the
    framework retries or resumes that reply, and differ for any other, since call ids repeat.
    """

    call_id: str | None = None
    deps: Any = None
    run_id: str | None = None
    turn: tuple[object, ...] | None = None


class Bridge:
    def __init__(self, box: Toolbox, caller: Who, deps: Any) -> None:
        self._dispatcher = dispatcher_of(box)
        if not (caller is None or isinstance(caller, Caller) or callable(caller)):
            raise DefinitionError("caller must be a Caller, or a function from deps to a Caller")
        self._box, self._caller, self._deps = box, caller, deps

    def specs_for_any_run(self) -> tuple[ToolSpec, ...]:
        if callable(self._caller):
            return tuple(tool.spec() for tool in self._dispatcher.tools())
        return self._box.describe(caller=self._caller)

    def specs(self, run_deps: Any) -> tuple[ToolSpec, ...]:
        return self._box.describe(caller=self._identify(run_deps)[0])

    def permits(self, name: str, run_deps: Any) -> bool:
        tool = self._dispatcher.lookup(name)
        return tool is not None and tool.permits(self._identify(run_deps)[0])

    def call(self, name: str, args: object, origin: Origin) -> Result[Any]:
        return run_blocking(self._dispatcher.dispatch(self._request(name, args, origin), BLOCKING))

    async def call_async(self, name: str, args: object, origin: Origin) -> Result[Any]:
        return await self._dispatcher.dispatch(self._request(name, args, origin), ASYNC)

    def _identify(self, run_deps: Any) -> tuple[Caller | None, Any]:
        deps = run_deps if self._deps is None else self._deps
        caller = self._caller(deps) if callable(self._caller) else self._caller
        if not (caller is None or isinstance(caller, Caller)):
            raise DefinitionError("the function given as caller must return a Caller or None")
        return caller, deps

    def _request(self, name: str, args: object, origin: Origin) -> CallRequest:
        caller, deps = self._identify(origin.deps)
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


def reopened(args: object) -> str:
    """The last arguments of a reply that was cut off, as text that shows it.

    Whoever decoded them closed what was open, so that 1250 can be 12 and `dry_run` can be missing.
    """
    if isinstance(args, str) and args.strip():
        return args
    return json.dumps(args if isinstance(args, dict) else {})[:-1]
