"""Makes the calls of a run's replies, and keeps their results in the transcript."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from functools import cached_property, partial
from typing import Any

from handrail._core.messages import Call, Message, Reply, answer_to, tool_message
from handrail._core.results import (
    Failure,
    Result,
    executed_by,
    failed,
    worst,
)
from handrail._run.budget import Budget
from handrail._run.events import CallFinished, CallStarted
from handrail._run.links import Links
from handrail._run.state import RunState
from handrail._run.transcript import Transcript
from handrail._runtime.deadline import deadline_after, time_left
from handrail._runtime.offload import call_user_function, offload
from handrail._runtime.waiting import Waiter
from handrail._tools import (
    Caller,
    CallRequest,
    Conversation,
    Toolbox,
    dispatcher_of,
)

Checkpoint = Callable[[Transcript], object]

# An abandoned run waits this many seconds for the idempotent calls that are still running.
_GRACE = 1.0


class CallMaker:
    """Makes one run's calls in order. Adjacent calls of idempotent tools run concurrently."""

    def __init__(
        self,
        state: RunState,
        box: Toolbox,
        caller: Caller | None,
        deps: object,
        conversation: Conversation | None,
        checkpoint: Checkpoint | None,
        budget: Budget,
        waiter: Waiter,
    ) -> None:
        self._state, self._tools, self._caller, self._deps = state, dispatcher_of(box), caller, deps
        self._conversation, self._checkpoint = conversation, checkpoint
        self._budget, self._waiter = budget, waiter

    @cached_property
    def _links(self) -> Links:
        """Read the transcript on first use, by when it has the notes on resolved calls."""
        return Links(self._state.transcript)

    async def make_pending(self) -> Failure | None:
        """Make the last message's unanswered calls, in order.

        Return the failure that pauses or stops the run, or `None` to go on.
        """
        calls = self._state.transcript.messages[-1].calls
        waiting = [at for at, answer in enumerate(self._state.transcript.answers) if answer is None]
        stop, had_effect = self._budget.check_calls(len(waiting)), False
        while waiting and stop is None and (stop := self._budget.check_deadline()) is None:
            idempotent = waiting[: self._count_concurrent(calls[at] for at in waiting)]
            batch = idempotent or waiting[:1]
            has_effect = not idempotent and self._tools.lookup(calls[batch[0]].name) is not None
            # Between two calls, one checkpoint is both after the first and before the second.
            if (had_effect or has_effect) and (unsaved := await self._save()) is not None:
                return unsaved
            waiting, had_effect = waiting[len(batch) :], has_effect
            await self._state.emit(*(CallStarted(calls[at]) for at in batch))
            if self._state.is_abandoned:
                # The calls stay in the transcript, and are made if the run is resumed.
                return self._state.cancelled()
            if self._state.is_streamed and (late := self._budget.check_deadline()) is not None:
                self._state.unsent += (CallFinished(calls[at], copy(late)) for at in batch)
                stop = late
            elif batch[1:]:
                stop = await self._make_together(batch)
            else:
                result = await self._dispatch(batch[0], bool(idempotent), alone=True)
                stop = self._record_result(batch[0], result, bool(idempotent))
        if stop is not None and stop.error.category == "approval_required":
            await self._request_ahead(waiting)
        elif None not in self._state.transcript.answers or not self._state.is_abandoned:
            self._close_turn()
        if had_effect and (unsaved := await self._save()) is not None:
            return unsaved
        return stop

    async def accept(self, reply: Reply) -> None:
        """Add a whole reply to the transcript, with its calls pending."""
        turn = len(self._state.transcript.messages) + 1
        arguments = reply.calls, turn, self._tools.are_same_arguments
        tracking = await offload(self._waiter, reply.calls, self._links.track, *arguments)
        self._state.append(reply.as_message(), answers=(None,) * len(tracking), tracking=tracking)

    async def _make_together(self, batch: Sequence[int]) -> Failure | None:
        """Make idempotent calls concurrently. Return the first result that pauses the run."""
        waiter, deadline = self._waiter, None
        running = {waiter.start(self._dispatch(at, True, alone=False)): at for at in batch}
        stops: dict[int, Failure] = {}
        try:
            while running and (done := await waiter.wait_for_any(running, deadline)):
                for job in sorted(done, key=running.__getitem__):
                    result, at = job.result(), running.pop(job)
                    if (stop := self._record_result(at, result, True)) is not None:
                        stops[at] = stop
                if running:
                    await self._state.emit()
                if self._state.is_abandoned and deadline is None:
                    deadline = deadline_after(_GRACE)
        finally:
            if running:
                self._state.update(executed="unknown")
                await waiter.cancel(running)
        return stops[min(stops)] if stops else self._state.cancelled() if running else None

    def _record_interrupted(self, position: int, idempotent: bool, result: Result[Any]) -> None:
        """Record a call that was interrupted, as by a cancellation.

        If it may have had an effect, it gets an answer, so that resuming does not repeat it.
        """
        if idempotent or executed_by(result) == "no":
            self._state.update(executed=worst(self._state.transcript.executed, executed_by(result)))
        elif self._record_result(position, result, idempotent) is not None:
            self._close_turn()

    def _record_result(
        self, position: int, result: Result[Any], idempotent: bool
    ) -> Failure | None:
        """Put a call's result in the transcript.

        Return the failure if the run must pause or stop because of it, or else `None`. The
        `CallFinished` event is only queued here. It is emitted once the transcript and the
        checkpoint reflect the result.
        """
        call = self._state.transcript.messages[-1].calls[position]
        self._state.unsent.append(CallFinished(call, result))
        executed = executed_by(result)
        self._state.update(executed=worst(self._state.transcript.executed, executed))
        self._state.approvals |= dict.fromkeys(result.meta.approvals)
        if result.error and result.error.category == "approval_required":
            self._wait_for(position, next(iter(result.meta.approvals), None))
            # Copy the result, because the run will give its own result a different `meta`.
            return copy(result)
        self._budget.calls += 1
        answers = list(self._state.transcript.answers)
        tracking = self._state.transcript.tracking[position]
        answer = answer_to(call, result, self._links.answered(tracking))
        answers[position] = answer
        self._links.record(call, answer)
        self._state.update(answers=tuple(answers))
        return None if result.success or executed == "no" or idempotent else copy(result)

    async def _request_ahead(self, positions: Iterable[int]) -> None:
        """Store approval requests for the calls after the one that paused the run.

        A person can then review all of the reply's calls at once.
        """
        for position in positions:
            request = await self._tools.request_ahead(self._request(position), self._waiter)
            self._wait_for(position, request)

    def _wait_for(self, position: int, request: str | None) -> None:
        """Note that the call at `position` waits for the approval request with the id `request`.

        Do nothing if another call of this reply already waits for that request. The two calls are
        then identical, and this one must ask for its own approval when its turn comes.
        """
        tracking = list(self._state.transcript.tracking)
        if request is not None and all(each.get("request") != request for each in tracking):
            tracking[position] = {**tracking[position], "request": request}
            self._state.approvals[request] = None
            self._state.update(tracking=tuple(tracking))

    def _close_turn(self) -> None:
        """Move the calls' answers into the messages.

        A call with no answer is reported as not run.
        """
        calls, reason = (
            self._state.transcript.messages[-1].calls,
            "The run stopped before this call.",
        )
        answers = zip(calls, self._state.transcript.answers, strict=True)
        self._state.append(
            *(a or not_run(call, reason) for call, a in answers), answers=(), tracking=()
        )

    async def _save(self) -> Failure | None:
        """Give the transcript to the checkpoint. If that fails, the run stops where it is."""
        if self._checkpoint is None:
            return None
        try:
            await call_user_function(self._waiter, self._checkpoint, self._state.transcript)
        except Exception as error:
            message = "The run stopped, because its checkpoint failed."
            return failed("internal", message, self._state.started, exception=error)
        return None

    def _count_concurrent(self, calls: Iterable[Call]) -> int:
        """Return how many leading calls are idempotent and within `max_concurrency`."""
        running: Counter[str] = Counter()
        for call in calls:
            tool = self._tools.lookup(call.name)
            if (
                not (tool and tool.policy.idempotent)
                or running[call.name] == tool.policy.max_concurrency
            ):
                break
            running[call.name] += 1
        return running.total()

    async def _dispatch(self, position: int, idempotent: bool, alone: bool) -> Result[Any]:
        """Make the call at `position` in the last message."""
        messages = self._state.transcript.messages
        on_interrupt = partial(self._record_interrupted, position, idempotent) if alone else None
        call = messages[-1].calls[position]
        if idempotent:
            key = self._links.key_for_idempotent(call, len(messages), position)
        else:
            key = self._links.key_for_effect(call)
        request = self._request(position, key)._replace(on_interrupt=on_interrupt)
        return await self._tools.dispatch(request, self._waiter)

    def _request(self, position: int, key: str | None = None) -> CallRequest:
        call, left = (
            self._state.transcript.messages[-1].calls[position],
            time_left(self._budget.deadline),
        )
        return CallRequest(
            call.name,
            call.arguments,
            self._caller,
            deps=self._deps,
            conversation=self._conversation,
            call_id=call.id,
            derived_key=key,
            timeout=None if left is None else max(left, 1e-6),
            link=self._links.link(self._state.transcript.tracking[position]),
        )


def not_run(call: Call, reason: str) -> Message:
    return tool_message(call, f"This call did not run. {reason}")
