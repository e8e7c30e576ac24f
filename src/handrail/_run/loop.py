"""The agent loop, written once for sync and async code.

A step is one request and the calls of its reply. After a step, the run:

- ends, if the reply was a valid answer, a refusal, or no reply at all;
- pauses, if a call awaits approval. Only then does a call stay unanswered;
- stops, if a tool that is not idempotent failed and may have had an effect;
- stops, if it has reached a limit;
- and otherwise goes on, with every failure told to the model.

A streamed run is the same loop. It pauses in `_emit` until its reader wants more, so nothing new
starts while the reader has an event. A reader who leaves sets `is_abandoned`, and lets it end.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import aclosing
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import takewhile
from time import perf_counter
from typing import Any

from handrail._ask.feedback import Corrections, check_finish
from handrail._ask.model_client import ModelClient, NoReply
from handrail._ask.prompts import Prompt
from handrail._ask.reply_stream import ReplyStream
from handrail._contract.contract import as_contract, checker_of
from handrail._core.calls import without_repeats
from handrail._core.errors import DefinitionError
from handrail._core.faults import Fault
from handrail._core.logging import current_run_id, record, run_scope
from handrail._core.messages import Call, Message, Reply, Request, answer_to, tool_message
from handrail._core.results import (
    Failure,
    Meta,
    Result,
    executed_by,
    failed,
    new_id,
    replace_error,
    stamp,
    worst,
)
from handrail._core.tracing import span
from handrail._journal.database import JournalError
from handrail._run.answer import CUT_OFF, check_answer, feedback_for
from handrail._run.budget import Budget
from handrail._run.events import CallFinished, CallStarted, RunEvent
from handrail._run.links import Links
from handrail._run.transcript import Transcript, waiting_calls
from handrail._runtime.deadline import deadline_after, time_left
from handrail._runtime.offload import call_user_function, offload
from handrail._runtime.pausing import pause_with
from handrail._runtime.waiting import Waiter
from handrail._tools import (
    Caller,
    CallRequest,
    Conversation,
    Toolbox,
    caller_in,
    dispatcher_of,
    record_user_texts,
)

Checkpoint = Callable[[Transcript], object]

_GRACE = 1.0  # Seconds that an abandoned run waits for the idempotent calls that are under way.


class Loop:
    """One call of `run`. `transcript` is its state, and is replaced after each change."""

    def __init__(
        self,
        model: object,
        prompt: Prompt | Transcript,
        box: Toolbox,
        output: object,
        caller: Caller | None,
        deps: object,
        conversation: Conversation | None,
        checkpoint: Checkpoint | None,
        budget: Budget,
        waiter: Waiter,
    ) -> None:
        if not isinstance(box, Toolbox):
            raise DefinitionError(f"run takes a Toolbox, not {type(box).__name__}")
        if checkpoint is not None and not callable(checkpoint):
            raise DefinitionError("checkpoint must be a function of (transcript)")
        caller = caller_in(conversation, caller)
        if not isinstance(prompt, Transcript):
            prompt = Transcript.start(prompt, caller=caller)
        if prompt.caller != (caller.id if caller else None):
            # A journal's keys belong to a caller, so under another the calls would run again.
            raise DefinitionError(
                f"this transcript must be resumed by its caller, {prompt.caller!r}"
            )
        self._box, self._tools, self._caller, self._deps = box, dispatcher_of(box), caller, deps
        self._tools.check_calls_in(conversation, caller)
        self.transcript = replace(prompt, tracking=waiting_calls(prompt))
        self._client = ModelClient(model)
        self._contract = None if output is str else as_contract(output)
        self._conversation, self._checkpoint = conversation, checkpoint
        self._budget, self._waiter, self._started = budget, waiter, budget.started
        self._links = Links(prompt)
        self._corrections = Corrections()
        self._approvals: dict[str, None] = {}  # The requests that it waits for or has spent.
        self._replies: ReplyStream | None = None
        self._unsent: list[RunEvent] = []
        self.is_abandoned = False
        self.result: Result[Any] | None = None

    def stream_replies(self) -> ReplyStream:
        """Make this a streamed run, whose `run` must be driven by a `Pausable`."""
        self._replies = ReplyStream(self._client, self._contract, self._waiter)
        return self._replies

    def cancel(self) -> None:
        """Finish as `cancelled`, unless there is a result already."""
        if self.result is None:
            self._finish(self._cancelled())

    async def run(self) -> Result[Any]:
        """Return the result of the run. All that it does has one parent span and one run id."""
        id = self.transcript.id
        attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.conversation.id": id}
        with run_scope(current_run_id() or id), span("invoke_agent", attributes) as opened:
            try:
                result = await self._take_steps()
            except BaseException as error:
                if not isinstance(error, Exception):
                    self.cancel()
                raise
            if self.is_abandoned:
                result = self._cancelled()
            if result.error:
                opened.fail(result.error.category)
            return self._finish(result)

    async def _take_steps(self) -> Result[Any]:
        if self.is_abandoned:
            return self._cancelled()
        if self.transcript.finished:
            return await self._check_answer(Reply(self.transcript.messages[-1].content))
        if (stop := await self._record_prompt()) is not None:
            return stop
        budget, was_cut_off = self._budget, False
        while True:
            if self.transcript.answers:
                stop = await self._make_calls()
                await self._emit()
                if stop is not None:
                    return stop
            if self.is_abandoned:
                return self._cancelled()
            if (stop := budget.check_request()) is not None:
                return stop
            budget.steps += 1
            reply = await self._get_reply()
            budget.usage = self._client.usage
            if reply is None:
                return self._cancelled()
            if isinstance(reply, NoReply):
                return reply.failure(self._started)
            result = await self._handle_reply(reply)
            is_cut_off = reply.finish == "length"
            if result is not None and (
                result.success
                or result.error.category != "output_validation"
                or budget.steps == budget.max_steps
                or (is_cut_off and was_cut_off)  # Each such reply costs the most that a reply can.
            ):
                return result
            was_cut_off = is_cut_off
            await self._leave_reply(reply, result)

    async def _get_reply(self) -> Reply | NoReply | None:
        """Return the model's next reply, or `None` if the run was abandoned while that came."""
        request, replies = self._next_request(), self._replies
        if replies is None:
            return await self._client.send(request, self._waiter)
        # Text that is no valid answer is read to its end, since calls may follow it.
        async with aclosing(replies.steps(request, stop_if_invalid=False)) as steps:
            async for events in steps:
                await self._emit(*events)
                if self.is_abandoned:
                    return None
        if replies.faults and isinstance(replies.outcome, Reply):  # It would never have ended.
            return replace(replies.outcome, finish="length")
        return replies.outcome

    async def _leave_reply(self, reply: Reply, verdict: Result[Any] | None) -> None:
        """Void the events of a reply that is not the answer. Prose that leads to calls stands."""
        if (replies := self._replies) is None:
            return
        has_typed_events = self._contract is not None and replies.has_events
        restart = replies.restart(
            verdict.error.faults if verdict is not None and verdict.error else ()
        )
        if has_typed_events or not self.transcript.answers:
            await self._emit(restart)

    async def _emit(self, *events: RunEvent) -> None:
        """Hand the unsent events and then `events` to the reader, if the run has one."""
        ready, self._unsent = [*self._unsent, *events], []
        if ready and self._replies and not self.is_abandoned:
            await pause_with(ready)

    def _cancelled(self) -> Failure:
        return failed("cancelled", "The run was cancelled.", self._started)

    def _next_request(self) -> Request:
        schema = self._contract.schema if self._contract else None
        tools, timeout = self._box.describe(caller=self._caller), time_left(self._budget.deadline)
        return Request(self.transcript.messages, schema, tools, timeout, self._corrections.repeats)

    async def _handle_reply(self, reply: Reply) -> Result[Any] | None:
        """Add a reply to the transcript. Return the verdict on it, if it is an answer."""
        if reply.finish == "pause" and not reply.calls:  # The model continues in the next step.
            self._append(reply.as_message())
            return None
        reply = replace(reply, calls=without_repeats(reply.calls)) if reply.calls[1:] else reply
        if reply.calls and reply.finish == "stop":
            turn = len(self.transcript.messages) + 1
            arguments = reply.calls, turn, self._tools.are_same_arguments
            tracking = await offload(self._waiter, reply.calls, self._links.track, *arguments)
            self._append(reply.as_message(), answers=(None,) * len(tracking), tracking=tracking)
            return None
        result = await self._check_answer(reply)
        if result.success:
            self._append(reply.as_message(), finished=True)
        elif result.error.category == "output_validation":
            self._append(reply.as_message(), *(_not_run(call, CUT_OFF) for call in reply.calls))
            if not reply.calls:
                self._append(self._correction(reply.text, result.error.faults))
        return result

    def _correction(self, text: str, faults: Sequence[Fault]) -> Message:
        told = feedback_for(faults, is_typed=self._contract is not None)
        if told:
            return Message("user", told, generated=True)
        return self._corrections.message_for(text, faults)

    async def _check_answer(self, reply: Reply) -> Result[Any]:
        if (failure := check_finish(reply, self._started)) is not None:
            return failure
        arguments = reply.text, self._contract, self._tool_names, self._started
        return await offload(self._waiter, reply.text, check_answer, *arguments)

    def _tool_names(self) -> list[str]:
        return [tool.name for tool in self._box.describe(caller=self._caller)]

    async def _make_calls(self) -> Failure | None:
        """Answer the calls of the last message, in order. Return what stops the run, if any."""
        calls = self.transcript.messages[-1].calls
        waiting = [at for at, answer in enumerate(self.transcript.answers) if answer is None]
        stop, had_effect = self._budget.check_calls(len(waiting)), False
        while waiting and stop is None and (stop := self._budget.check_deadline()) is None:
            idempotent = waiting[: self._count_concurrent(calls[at] for at in waiting)]
            batch = idempotent or waiting[:1]
            has_effect = not idempotent and self._tools.lookup(calls[batch[0]].name) is not None
            # Between two calls, one checkpoint is both after the first and before the second.
            if (had_effect or has_effect) and (unsaved := await self._save()) is not None:
                return unsaved
            waiting, had_effect = waiting[len(batch) :], has_effect
            await self._emit(*(CallStarted(calls[at]) for at in batch))
            if self.is_abandoned:  # The calls stay in the transcript, for a resumption to make.
                return self._cancelled()
            if self._replies and (late := self._budget.check_deadline()) is not None:
                self._unsent += (CallFinished(calls[at], copy(late)) for at in batch)
                stop = late
            elif batch[1:]:
                stop = await self._make_together(batch)
            else:
                result = await self._dispatch(batch[0], bool(idempotent), alone=True)
                stop = self._record_result(batch[0], result, bool(idempotent))
        if stop is not None and stop.error.category == "approval_required":
            await self._request_ahead(waiting)
        elif None not in self.transcript.answers or not self.is_abandoned:
            self._close_turn()
        if had_effect and (unsaved := await self._save()) is not None:
            return unsaved
        return stop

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
                    await self._emit()
                if self.is_abandoned and deadline is None:
                    deadline = deadline_after(_GRACE)
        finally:
            if running:
                self._update(executed="unknown")
                await waiter.cancel(running)
        return stops[min(stops)] if stops else self._cancelled() if running else None

    def _record_interrupted(self, position: int, idempotent: bool, result: Result[Any]) -> None:
        """Answer a call that may have had its effect, so that a resumption does not make it."""
        if idempotent or executed_by(result) == "no":
            self._update(executed=worst(self.transcript.executed, executed_by(result)))
        elif self._record_result(position, result, idempotent) is not None:
            self._close_turn()

    def _record_result(
        self, position: int, result: Result[Any], idempotent: bool
    ) -> Failure | None:
        """Put a call's result in the transcript. Return it, if the run must pause or stop.

        Its event is sent later, when the transcript and the checkpoint have all that follows.
        """
        call = self.transcript.messages[-1].calls[position]
        self._unsent.append(CallFinished(call, result))
        executed = executed_by(result)
        self._update(executed=worst(self.transcript.executed, executed))
        self._approvals |= dict.fromkeys(result.meta.approvals)
        if result.error and result.error.category == "approval_required":
            self._wait_for(position, next(iter(result.meta.approvals), None))
            return copy(result)  # The run's result gets a `meta` of its own.
        self._budget.calls += 1
        answers = list(self.transcript.answers)
        tracking = self.transcript.tracking[position]
        answer = answer_to(call, result, self._links.answered(tracking))
        answers[position] = answer
        self._links.record(call, answer)
        self._update(answers=tuple(answers))
        return None if result.success or executed == "no" or idempotent else copy(result)

    async def _request_ahead(self, positions: Iterable[int]) -> None:
        """Store the requests of the calls behind a paused one, so a person sees them together."""
        for position in positions:
            request = await self._tools.request_ahead(self._request(position), self._waiter)
            self._wait_for(position, request)

    def _wait_for(self, position: int, request: str | None) -> None:
        """Note the request that a call waits for. An identical call must ask in its own turn."""
        tracking = list(self.transcript.tracking)
        if request is not None and all(each.get("request") != request for each in tracking):
            tracking[position] = {**tracking[position], "request": request}
            self._approvals[request] = None
            self._update(tracking=tuple(tracking))

    def _close_turn(self) -> None:
        """Add the answers to the messages. A call that has none is answered as not run."""
        calls, reason = self.transcript.messages[-1].calls, "The run stopped before this call."
        answers = zip(calls, self.transcript.answers, strict=True)
        self._append(*(a or _not_run(call, reason) for call, a in answers), answers=(), tracking=())

    async def _save(self) -> Failure | None:
        """Give the transcript to the checkpoint. If that fails, the run stops where it is."""
        if self._checkpoint is None:
            return None
        try:
            await call_user_function(self._waiter, self._checkpoint, self.transcript)
        except Exception as error:
            message = "The run stopped, because its checkpoint failed."
            return failed("internal", message, self._started, exception=error)
        return None

    async def _record_prompt(self) -> Failure | None:
        """Record the user's words that end the prompt. A run that has begun ends in none."""
        said = takewhile(_is_from_user, reversed(self.transcript.messages))
        texts = [message.content for message in said][::-1]
        try:
            if self._conversation and texts:
                await record_user_texts(self._conversation, texts, self.transcript.id, self._waiter)
        except JournalError as error:
            message = f"The run did not start, because the journal {error.reason}."
            return failed("internal", message, self._started, exception=error)
        return None

    def _count_concurrent(self, calls: Iterable[Call]) -> int:
        """Return how many of the first calls are idempotent and within their `max_concurrency`."""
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
        messages = self.transcript.messages
        on_interrupt = partial(self._record_interrupted, position, idempotent) if alone else None
        call = messages[-1].calls[position]
        if idempotent:
            key = self._links.key_for_idempotent(call, len(messages), position)
        else:
            key = self._links.key_for_effect(call)
        request = self._request(position, key)._replace(on_interrupt=on_interrupt)
        return await self._tools.dispatch(request, self._waiter)

    def _request(self, position: int, key: str | None = None) -> CallRequest:
        call, left = self.transcript.messages[-1].calls[position], time_left(self._budget.deadline)
        return CallRequest(
            call.name,
            call.arguments,
            self._caller,
            deps=self._deps,
            conversation=self._conversation,
            call_id=call.id,
            derived_key=key,
            timeout=None if left is None else max(left, 1e-6),
            link=self._links.link(self.transcript.tracking[position]),
        )

    def _finish(self, result: Result[Any]) -> Result[Any]:
        """Make the last outcome the result of the whole run, and log it."""
        executed, budget = self.transcript.executed, self._budget
        if isinstance(result, Failure):
            # Retrying a run that has had an effect would repeat the effect. It must be resumed.
            retryable = result.error.retryable and executed == "no"
            replace_error(result, replace(result.error, executed=executed, retryable=retryable))
        elapsed_ms = round((perf_counter() - self._started) * 1000, 4)
        meta = Meta(new_id(), budget.steps, elapsed_ms, result.meta.repairs, self._client.usage)
        meta = replace(
            meta, approvals=tuple(self._approvals), usage_by_model=self._client.usage_by_model
        )
        self.result = stamp(result, meta, self.transcript)
        declared = checker_of(self._contract).declared if self._contract else ()
        further = {"conversation": self._conversation.id} if self._conversation else None
        record(
            result, "run", self._client.name, declared, self.transcript.caller, executed, further
        )
        return result

    def _append(self, *messages: Message, **changes: Any) -> None:
        self._update(messages=self.transcript.messages + messages, **changes)

    def _update(self, **changes: Any) -> None:
        self.transcript = replace(self.transcript, **changes)


def _not_run(call: Call, reason: str) -> Message:
    return tool_message(call, f"This call did not run. {reason}")


def _is_from_user(message: Message) -> bool:
    return message.role == "user" and not message.generated
