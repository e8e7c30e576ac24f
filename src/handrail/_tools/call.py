"""One call's way through a tool, written once for `call` and `call_async`.

    authorize, validate, [replay], approve, take a place, claim, execute, settle, record

The claim comes last, so that a crash while a person is being asked leaves no unknown outcome.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from handrail._contract.checker import Repairs
from handrail._core import tracing
from handrail._core.logging import logging_on
from handrail._core.results import Failure, Result, failed, new_id, stamp
from handrail._runtime.waiting import Waiter
from handrail._tools import rules
from handrail._tools.approval import approve_now, approve_stored, open_request
from handrail._tools.arguments import fingerprint
from handrail._tools.attempts import GRACE, Execution
from handrail._tools.context import ApprovalRequest, Caller, Context
from handrail._tools.journaling import Earlier, Entry, Ledger
from handrail._tools.outcomes import CRASHES, Stopped
from handrail._tools.replay import answer_from
from handrail._tools.spans import describe_result, tool_span
from handrail._tools.tool import Tool

Approver = Callable[[ApprovalRequest], Any]

_AFTER_TIMEOUT = {
    "no": " It did not run.",
    "yes": " An earlier attempt had an effect.",
    "unknown": " It may have had an effect, and may still be running.",
}


@dataclass(slots=True)
class Invocation:
    tool: Tool
    waits: Waiter
    started: float
    caller: Caller | None
    key: str | None
    deps: Any
    call_id: str | None
    approver: Approver | None
    timeout: float | None
    ledger: Ledger | None

    arguments: Any = None
    sent: bytes = b""
    repairs: Repairs = ()
    _id: str | None = None
    _entry: Entry | None = None
    _execution: Execution | None = None
    _outcome: Result[Any] | None = None
    _replayed: bool = False
    _span: tracing.Span | None = None

    async def run(self, args: object, repair: bool) -> Result[Any]:
        if tracing.tracer is None:
            return await self._recorded(args, repair)
        with tool_span(self.tool.name, self.tool.description, self.call_id) as self._span:
            return await self._recorded(args, repair)

    def context(self, execution: Execution, portable: bool = False) -> Context[Any] | None:
        if self.tool.context_name is None:
            return None
        self._id = self._id or new_id()
        return Context(
            caller=self.caller,
            deps=self.deps,
            call_id=self.call_id or self._id,
            key=self.key,
            attempt=execution.attempts,
            deadline=execution.deadline,
            _given_up=bool if portable else lambda: execution.given_up,
        )

    async def _recorded(self, args: object, repair: bool) -> Result[Any]:
        try:
            result = await self._steps(args, repair)
        except CRASHES as error:
            result = self._failure(error)
        except BaseException as error:
            cancelled = self._record(self._failure(error))
            if self._entry:
                patience = 0 if isinstance(error, GeneratorExit) else GRACE
                outcome = cancelled if self._outcome is None else self._outcome
                await self._entry.settle_interrupted(outcome, patience)
            raise
        return self._record(result)

    async def _steps(self, args: object, repair: bool) -> Result[Any]:
        tool, policy = self.tool, self.tool.policy
        if not tool.permits(self.caller):
            raise Stopped("permission_denied", "did not run, because this caller may not use it.")
        checked = tool.admit(args, repair, self.started)
        if isinstance(checked, Failure):
            return checked
        arguments, self.sent, self.repairs = checked
        self._adopt(arguments)
        gated = rules.needs_approval(policy, arguments)
        if self.ledger is None or not (gated or self.key):
            if gated:
                await approve_now(self)
            result = await self._execute(None)
            assert result is not None
            return result
        caller = self.caller.id if self.caller else None
        self._entry = Entry(self.ledger, self.waits, caller, tool.name, fingerprint(self.sent))
        return await self._journaled(self._entry, gated)

    def _adopt(self, arguments: Any) -> None:
        self.arguments = arguments
        rules.check_allowed(self.tool.policy, self.caller, arguments)
        self.key = rules.own_key(self.tool.policy, arguments) or self.key

    async def _journaled(self, entry: Entry, gated: bool) -> Result[Any]:
        while True:  # Round again only if another call spent the approval first.
            # A repeat needs no second approval, and must not be told that a limit kept it out.
            if (gated or self.tool.throttle) and (earlier := await entry.find(self.key)):
                return self._answer(entry, earlier)
            request = None
            if gated:
                request, arguments = await open_request(self, entry)
                if arguments is not self.arguments:
                    self._adopt(arguments)
                # A rival may have spent the last request since: then this one is needless.
                if request.state == "pending" and (earlier := await entry.find(self.key)):
                    await entry.do(entry.ledger.withdraw, request.id)
                    return self._answer(entry, earlier)
                await approve_stored(self, entry, request)
            if (result := await self._execute(request.id if request else None)) is not None:
                return result
            if request and request.expires <= time.time():
                raise Stopped("approval_required", "did not run, because its approval expired.")

    async def _execute(self, approval: str | None) -> Result[Any] | None:
        """The result, or `None` if the approval turned out to be gone."""
        throttle, entry = self.tool.throttle, self._entry
        self._execution = execution = Execution(self)
        ticket = throttle.enter() if throttle else 0
        try:
            if entry and (answer := await entry.begin(self.key, approval)) is not True:
                return self._answer(entry, answer) if answer else None
            try:
                self._outcome = await execution.run()
            except CRASHES as error:
                self._outcome = self._failure(error)
        finally:
            if throttle and execution.lingering:  # Its place is taken for as long as it runs.
                execution.lingering.add_done_callback(lambda _: throttle.leave(ticket, True))
            elif throttle:
                throttle.leave(ticket, execution.attempts > 0)
        if entry:
            await entry.settle(self._outcome)
        return self._outcome

    def _answer(self, entry: Entry, earlier: Earlier) -> Result[Any]:
        result = answer_from(earlier, entry.subject, self.tool, self.repairs, self.started)
        self._replayed = True
        return result

    def _failure(self, error: BaseException) -> Failure:
        """The failure for whatever cut the call short, with all that is known about its effect."""
        cause: BaseException | None = error
        if isinstance(error, Stopped):
            stop, cause = error, error.__cause__
        elif isinstance(error, CRASHES):
            stop = Stopped("internal", "failed, because of an internal error.")
        else:
            stop = Stopped("cancelled", "was cancelled.")
        executed = stop.executed or (self._execution.executed if self._execution else "no")
        timed_out = stop.category == "timeout"
        return failed(
            stop.category,
            f"{self.tool.name} {stop.predicate}{_AFTER_TIMEOUT[executed] if timed_out else ''}",
            self.started,
            executed=executed,
            retryable=stop.retryable or (timed_out and executed == "no"),
            repairs=self.repairs,
            exception=cause,
        )

    def _record(self, result: Result[Any]) -> Result[Any]:
        attempts = self._execution.attempts if self._execution else 0
        if self._id or self._entry or attempts > 1:
            meta = replace(
                result.meta,
                id=self._id or result.meta.id,
                attempts=attempts or 1,
                elapsed_ms=round((time.perf_counter() - self.started) * 1000, 4),
                replayed=self._replayed,
            )
            stamp(result, meta)
        if logging_on():
            self.tool.record(result, self.caller)
        if self._span:
            describe_result(self._span, result, self.tool.inputs, self.arguments)
        return result
