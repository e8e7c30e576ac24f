"""The agent loop, written once for sync and async code.

A step is one request and the calls of its reply. After a step, the run:

- ends, if the reply was a valid answer, a refusal, or no reply at all;
- pauses, if a call awaits approval. Only then does a call stay unanswered;
- stops, if a tool that is not idempotent failed and may have had an effect;
- stops, if it has reached a limit;
- and otherwise goes on, with every failure told to the model.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import takewhile
from time import perf_counter
from typing import Any

from handrail._ask.feedback import Corrections, check_finish
from handrail._ask.model_client import ModelClient, NoReply
from handrail._ask.prompts import Prompt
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
from handrail._run.links import Links
from handrail._run.transcript import Transcript, waiting_calls
from handrail._runtime.deadline import time_left
from handrail._runtime.offload import call_user_function, offload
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

    async def run(self) -> Result[Any]:
        """Return the result of the run. All that it does has one parent span and one run id."""
        id = self.transcript.id
        attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.conversation.id": id}
        with run_scope(current_run_id() or id), span("invoke_agent", attributes) as opened:
            try:
                result = await self._take_steps()
            except BaseException as error:
                if not isinstance(error, Exception):
                    if self.transcript.answers:  # It was cancelled while it was making calls.
                        self._update(executed="unknown")
                    self._finish(failed("cancelled", "The run was cancelled.", self._started))
                raise
            if result.error:
                opened.fail(result.error.category)
            return self._finish(result)

    async def _take_steps(self) -> Result[Any]:
        if self.transcript.finished:
            return await self._check_answer(Reply(self.transcript.messages[-1].content))
        if (stop := await self._record_prompt()) is not None:
            return stop
        budget, was_cut_off = self._budget, False
        while True:
            if self.transcript.answers and (stop := await self._make_calls()) is not None:
                return stop
            if (stop := budget.check_request()) is not None:
                return stop
            budget.steps += 1
            reply = await self._client.send(self._next_request(), self._waiter)
            budget.usage = self._client.usage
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
            making = [self._dispatch(at, bool(idempotent)) for at in batch]
            for at, result in zip(batch, await self._waiter.gather(making), strict=True):
                ends_the_run = self._record_result(at, result, bool(idempotent))
                if ends_the_run and stop is None and not result.success:
                    stop = result
        if stop is not None and stop.error.category == "approval_required":
            await self._request_ahead(waiting)
        else:
            self._close_turn()
        if had_effect and (unsaved := await self._save()) is not None:
            return unsaved
        return stop

    def _record_result(self, position: int, result: Result[Any], idempotent: bool) -> bool:
        """Put a call's result in the transcript. Return whether the run must pause or stop."""
        executed = executed_by(result)
        self._update(executed=worst(self.transcript.executed, executed))
        self._approvals |= dict.fromkeys(result.meta.approvals)
        if result.error and result.error.category == "approval_required":
            self._wait_for(position, next(iter(result.meta.approvals), None))
            return True
        self._budget.calls += 1
        call, answers = self.transcript.messages[-1].calls[position], list(self.transcript.answers)
        tracking = self.transcript.tracking[position]
        answer = answer_to(call, result, self._links.answered(tracking))
        answers[position] = answer
        self._links.record(call, answer)
        self._update(answers=tuple(answers))
        return not result.success and executed != "no" and not idempotent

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

    async def _dispatch(self, position: int, idempotent: bool) -> Result[Any]:
        """Make the call at `position` in the last message."""
        messages = self.transcript.messages
        call = messages[-1].calls[position]
        if idempotent:
            key = self._links.key_for_idempotent(call, len(messages), position)
        else:
            key = self._links.key_for_effect(call)
        return await self._tools.dispatch(self._request(position, key), self._waiter)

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
        stamp(result, meta, self.transcript)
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
