"""Makes the calls of a run's replies, and keeps their results in the transcript."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from functools import cached_property

from handrail._core.messages import Call, Message, Reply, answer_to, tool_message
from handrail._core.results import (
    Failure,
    executed_by,
    failed,
    worst,
)
from handrail._policy.judge import Refuse
from handrail._run.budget import Budget
from handrail._run.events import CallFinished, CallStarted
from handrail._run.places import Places
from handrail._run.state import RunState
from handrail._run.transcript import Transcript
from handrail._runtime.deadline import deadline_after, time_left
from handrail._runtime.offload import call_user_function, offload
from handrail._runtime.waiting import Waiter
from handrail._tools import (
    Caller,
    CallRequest,
    CallState,
    Conversation,
    Toolbox,
    dispatcher_of,
    run_observed,
)

Checkpoint = Callable[[Transcript], object]

# An abandoned run waits this many seconds for the read-only calls that are still running.
_GRACE = 1.0


class CallMaker:
    """Makes one run's calls in order. Adjacent calls of read-only tools run concurrently."""

    def __init__(
        self,
        state: RunState,
        box: Toolbox,
        caller: Caller | None,
        deps: object,
        conversation: Conversation,
        checkpoint: Checkpoint | None,
        budget: Budget,
        waiter: Waiter,
    ) -> None:
        self._state, self._tools, self._caller, self._deps = state, dispatcher_of(box), caller, deps
        self._conversation, self._checkpoint = conversation, checkpoint
        self._budget, self._waiter = budget, waiter

    @cached_property
    def _places(self) -> Places:
        """Read the transcript on first use, by when it has the notes on settled calls."""
        return Places(self._state.transcript, self._conversation.id)

    async def make_pending(self) -> Failure | None:
        """Make the last message's unanswered calls, in order.

        Return the failure that pauses or stops the run, or `None` to go on.
        """
        calls = self._state.transcript.messages[-1].calls
        waiting = [at for at, answer in enumerate(self._state.transcript.answers) if answer is None]
        stop, had_effect = self._budget.check_calls(len(waiting)), False
        while waiting and stop is None and (stop := self._budget.check_deadline()) is None:
            batch = waiting[: self._count_concurrent(calls[at] for at in waiting) or 1]
            tool = self._tools.lookup(calls[batch[0]].name)
            has_effect = tool is not None and not tool.policy.idempotent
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
                stop = self._record_result(batch[0], await self._dispatch(batch[0], alone=True))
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
        tracking = await offload(self._waiter, reply.calls, self._places.track, *arguments)
        self._state.append(reply.as_message(), answers=(None,) * len(tracking), tracking=tracking)

    async def _make_together(self, batch: Sequence[int]) -> Failure | None:
        """Make read-only calls concurrently. Return the first result that pauses the run."""
        waiter, deadline = self._waiter, None
        running = {waiter.start(self._dispatch(at, alone=False)): at for at in batch}
        stops: dict[int, Failure] = {}
        try:
            while running and (done := await waiter.wait_for_any(running, deadline)):
                for job in sorted(done, key=running.__getitem__):
                    made, at = job.result(), running.pop(job)
                    if (stop := self._record_result(at, made)) is not None:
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

    def _record_interrupted(self, position: int, made: CallState) -> None:
        """Record a call that was interrupted, as by a cancellation.

        If it may have had an effect, it gets an answer, so that resuming does not repeat it.
        """
        executed = "no" if made.result is None else executed_by(made.result)
        if made.tool.policy.idempotent or executed == "no":
            self._state.update(executed=worst(self._state.transcript.executed, executed))
        elif self._record_result(position, made) is not None:
            self._close_turn()

    def _record_result(self, position: int, made: CallState) -> Failure | None:
        """Put a call's result in the transcript.

        Return the failure if the run must pause or stop because of it, or else `None`. The
        `CallFinished` event is only queued here. It is emitted once the transcript and the
        checkpoint reflect the result.
        """
        call, result = self._state.transcript.messages[-1].calls[position], made.result
        assert result is not None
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
        answer = answer_to(call, result, self._places.answered(tracking, made))
        answers[position] = answer
        self._places.record(call, answer)
        self._state.update(answers=tuple(answers))
        goes_on = executed == "no" or made.tool.policy.idempotent
        return None if result.success or goes_on else copy(result)

    async def _request_ahead(self, positions: Iterable[int]) -> None:
        """Store approval requests for the calls after the one that paused the run.

        A person can then review all of the reply's calls at once.
        """
        for position in positions if self._conversation._store.is_journal else ():
            row = await self._tools.request_ahead(self._request(position), self._waiter)
            self._wait_for(position, row.approval if row else None)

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
        """Return how many leading calls are read-only and within `max_concurrency`."""
        running: Counter[str] = Counter()
        for call in calls:
            tool = self._tools.lookup(call.name)
            if (
                not (tool and tool.policy.read_only)
                or running[call.name] == tool.policy.max_concurrency
            ):
                break
            running[call.name] += 1
        return running.total()

    async def _dispatch(self, position: int, alone: bool) -> CallState:
        """Make the call at `position` in the last message."""
        messages = self._state.transcript.messages
        call = messages[-1].calls[position]
        if (tool := self._tools.lookup(call.name)) and tool.policy.idempotent:
            key = self._places.key_for_idempotent(call, len(messages), position)
        else:
            key = self._places.key_for_effect(call)
        made, stages = self._tools.prepare(self._request(position, key), self._waiter)
        try:
            await run_observed(made, stages.whole)
            if made.facts and isinstance(verdict := made.verdict, Refuse):
                self._state.news += (row for row in made.facts.untold if row is verdict.obstacle)
        except BaseException:
            if alone:
                self._record_interrupted(position, made)
            raise
        return made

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
            timeout=None if left is None else max(left, 1e-6),
            place=self._places.place(self._state.transcript.tracking[position], key),
        )


def not_run(call: Call, reason: str) -> Message:
    return tool_message(call, f"This call did not run. {reason}")
