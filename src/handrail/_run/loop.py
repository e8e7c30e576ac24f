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
from collections.abc import Iterable, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any

from handrail._ask.feedback import Corrections, check_finish
from handrail._ask.model_client import ModelClient, NoReply
from handrail._ask.prompts import Prompt
from handrail._contract.contract import as_contract, checker_of
from handrail._core.calls import without_repeats
from handrail._core.errors import DefinitionError, Executed
from handrail._core.faults import Fault
from handrail._core.logging import current_run_id, record, run_scope
from handrail._core.messages import Call, Message, Reply, Request, answer_to
from handrail._core.results import (
    Failure,
    Meta,
    Result,
    failed,
    new_id,
    replace_error,
    stamp,
    worst,
)
from handrail._core.tracing import span
from handrail._run.answer import CUT_OFF, check_answer, feedback_for
from handrail._run.budget import Budget
from handrail._run.transcript import JournalKeys, Transcript, caller_id
from handrail._runtime.deadline import time_left
from handrail._runtime.offload import offload
from handrail._runtime.waiting import Waiter
from handrail._tools import Caller, CallRequest, Toolbox, dispatcher_of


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
        budget: Budget,
        waiter: Waiter,
    ) -> None:
        if not isinstance(box, Toolbox):
            raise DefinitionError(f"run takes a Toolbox, not {type(box).__name__}")
        if not isinstance(prompt, Transcript):
            prompt = Transcript.start(prompt, caller=caller)
        if prompt.caller != caller_id(caller):
            # A journal's keys belong to a caller, so under another the calls would run again.
            raise DefinitionError(
                f"this transcript must be resumed by its caller, {prompt.caller!r}"
            )
        self.transcript = prompt
        self._client = ModelClient(model)
        self._contract = None if output is str else as_contract(output)
        self._box, self._tools, self._caller, self._deps = box, dispatcher_of(box), caller, deps
        self._budget, self._waiter, self._started = budget, waiter, budget.started
        self._keys = JournalKeys(prompt)
        self._corrections = Corrections()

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
        budget, was_cut_off = self._budget, False
        while True:
            if self.transcript.answers and (stop := await self._make_calls()) is not None:
                return stop
            if (stop := budget.check_request()) is not None:
                return stop
            budget.steps += 1
            reply = await self._client.send(self._next_request(), self._waiter)
            budget.usage += reply.usage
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
            self._append(reply.as_message(), answers=(None,) * len(reply.calls))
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
        return Message("user", told) if told else self._corrections.message_for(text, faults)

    async def _check_answer(self, reply: Reply) -> Result[Any]:
        if (failure := check_finish(reply, self._started)) is not None:
            return failure
        arguments = reply.text, self._contract, self._tool_names, self._started
        return await offload(self._waiter, reply.text, check_answer, *arguments)

    def _tool_names(self) -> list[str]:
        return [tool.name for tool in self._box.describe(caller=self._caller)]

    async def _make_calls(self) -> Failure | None:
        """Answer the calls of the last message, in order. Return what stops the run, if any."""
        calls, answers = self.transcript.messages[-1].calls, list(self.transcript.answers)
        waiting = [at for at, answer in enumerate(answers) if answer is None]
        stop = self._budget.check_calls(len(waiting))
        while waiting and stop is None and (stop := self._budget.check_deadline()) is None:
            idempotent = waiting[: self._count_concurrent(calls[at] for at in waiting)]
            batch = idempotent or waiting[:1]
            waiting = waiting[len(batch) :]
            making = [self._dispatch(calls[at], at, bool(idempotent)) for at in batch]
            for at, result in zip(batch, await self._waiter.gather(making), strict=True):
                executed: Executed = result.error.executed if result.error else "yes"
                self._update(executed=worst(self.transcript.executed, executed))
                if result.error and result.error.category == "approval_required":
                    stop = result if stop is None else stop
                    continue
                self._budget.calls += 1
                answers[at] = answer = answer_to(calls[at], result)
                self._keys.record(calls[at], answer)
                if result.error and executed != "no" and not idempotent:
                    stop = result
        if stop is not None and stop.error.category == "approval_required":
            self._update(answers=tuple(answers))
            return stop
        reason = "The run stopped before this call."
        told = (a or _not_run(call, reason) for call, a in zip(calls, answers, strict=True))
        self._append(*told, answers=())
        return stop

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

    async def _dispatch(self, call: Call, position: int, idempotent: bool) -> Result[Any]:
        """Make the call at `position` in the last message."""
        if idempotent:
            key = self._keys.for_idempotent(call, len(self.transcript.messages), position)
        else:
            key = self._keys.for_effect(call)
        left = time_left(self._budget.deadline)
        request = CallRequest(
            call.name,
            call.arguments,
            self._caller,
            deps=self._deps,
            call_id=call.id,
            derived_key=key,
            timeout=None if left is None else max(left, 1e-6),
        )
        return await self._tools.dispatch(request, self._waiter)

    def _finish(self, result: Result[Any]) -> Result[Any]:
        """Make the last outcome the result of the whole run, and log it."""
        executed, budget = self.transcript.executed, self._budget
        if isinstance(result, Failure):
            # Retrying a run that has had an effect would repeat the effect. It must be resumed.
            retryable = result.error.retryable and executed == "no"
            replace_error(result, replace(result.error, executed=executed, retryable=retryable))
        elapsed_ms = round((perf_counter() - self._started) * 1000, 4)
        meta = Meta(new_id(), budget.steps, elapsed_ms, result.meta.repairs, budget.usage)
        stamp(result, meta, self.transcript)
        declared = checker_of(self._contract).declared if self._contract else ()
        record(result, "run", self._client.name, declared, self.transcript.caller, executed)
        return result

    def _append(self, *messages: Message, **changes: Any) -> None:
        self._update(messages=self.transcript.messages + messages, **changes)

    def _update(self, **changes: Any) -> None:
        self.transcript = replace(self.transcript, **changes)


def _not_run(call: Call, reason: str) -> Message:
    return Message("tool", f"This call did not run. {reason}", call_id=call.id, is_error=True)
