"""The rules of a run, written once and without I/O. `drivers` performs them.

A step is one request and the calls of its reply. After a step, the run:

- ends, if the reply was a valid answer, a refusal, or no reply at all;
- pauses, if a call awaits approval. Only then does a call stay unanswered;
- stops, if a tool that is not idempotent failed and may have had an effect;
- stops, if it has reached a limit;
- and otherwise goes on, with every failure told to the model.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator, Iterable
from dataclasses import replace
from time import perf_counter
from typing import Any, TypeAlias, TypeVar

from handrail._ask.feedback import Corrections, judge, stopped
from handrail._ask.model_client import Gateway, Unanswered
from handrail._ask.prompts import Prompt
from handrail._contract.contract import as_contract, checker_of
from handrail._core.errors import DefinitionError, Executed
from handrail._core.logging import record
from handrail._core.messages import Call, Message, Reply, Request
from handrail._core.results import Failure, Meta, Result, failed, new_id, stamp, succeeded, worst
from handrail._run.answering import answer_to, not_run
from handrail._run.budget import Budget
from handrail._run.keys import Keys
from handrail._run.transcript import Transcript, id_of
from handrail._tools import Caller, CallRequest, Toolbox, dispatcher_of

T = TypeVar("T")
# Yields a request and is sent its answer, or yields calls to make at once and is sent the results.
Steps: TypeAlias = Generator[Request | list[CallRequest], Any, T]

_CUT_OFF = "Your reply was cut off before its end, and none of it was used. Send a shorter one."


class Loop:
    def __init__(
        self,
        model: object,
        prompt: Prompt | Transcript,
        box: Toolbox,
        output: object,
        caller: Caller | None,
        deps: object,
        budget: Budget,
    ) -> None:
        if not isinstance(box, Toolbox):
            raise DefinitionError(f"run takes a Toolbox, not {type(box).__name__}")
        state = (
            prompt if isinstance(prompt, Transcript) else Transcript.start(prompt, caller=caller)
        )
        if state.caller != id_of(caller):
            # A journal's keys belong to a caller, so under another the calls would run again.
            raise DefinitionError(
                f"this transcript must be resumed by its caller, {state.caller!r}"
            )
        self.state = state
        self.gateway = Gateway(model)
        self._contract = None if output is str else as_contract(output)
        self._box, self._caller, self._deps, self._budget = box, caller, deps, budget
        self._keys = Keys(state)
        self._corrections = Corrections()
        self._started = budget.started

    def steps(self) -> Steps[Result[Any]]:
        if self.state.finished:
            return self._judge(Reply(self.state.messages[-1].content))
        schema = self._contract.schema if self._contract else None
        budget, was_cut_off = self._budget, False
        while True:
            if self.state.answers and (stop := (yield from self._make_calls())) is not None:
                return stop
            if (stop := budget.bar_to_asking()) is not None:
                return stop
            budget.steps += 1
            tools, repeats = self._box.describe(caller=self._caller), self._corrections.repeats
            reply = yield Request(self.state.messages, schema, tools, budget.time_left(), repeats)
            budget.usage += reply.usage
            if isinstance(reply, Unanswered):
                return reply.failure(self._started)
            result = self._hear(reply)
            is_cut_off = reply.finish == "length"
            if result is not None and (
                result.success
                or result.error.category != "output_validation"
                or budget.steps == budget.max_steps
                or (is_cut_off and was_cut_off)  # Each costs the most that a reply can.
            ):
                return result
            was_cut_off = is_cut_off

    def conclude(self, result: Result[Any]) -> Result[Any]:
        """Make the last outcome that of the whole run, and log it."""
        executed, budget = self.state.executed, self._budget
        if isinstance(result, Failure):
            # To retry a run that has done something is to do that again: it must be resumed.
            retryable = result.error.retryable and executed == "no"
            result._error = replace(result.error, executed=executed, retryable=retryable)
        elapsed_ms = round((perf_counter() - self._started) * 1000, 4)
        meta = Meta(new_id(), budget.steps, elapsed_ms, result.meta.repairs, budget.usage)
        stamp(result, meta, self.state)
        declared = checker_of(self._contract).declared if self._contract else ()
        record(result, "run", self.gateway.name, declared, self.state.caller, executed)
        return result

    def interrupt(self) -> None:
        """Log a run that was cancelled, perhaps in the middle of a call."""
        if self.state.answers:
            self.state = replace(self.state, executed="unknown")
        self.conclude(failed("cancelled", "The run was cancelled.", self._started))

    def _hear(self, reply: Reply) -> Result[Any] | None:
        """Add a reply to the transcript. Return the verdict on it, unless it has calls to make."""
        if reply.calls and reply.finish == "stop":
            self._say(reply.as_message())
            self.state = replace(self.state, answers=(None,) * len(reply.calls))
            return None
        result = self._judge(reply)
        if result.success:
            self._say(reply.as_message())
            self.state = replace(self.state, finished=True)
        elif result.error.category == "output_validation":
            self._say(reply.as_message(), *(not_run(call, _CUT_OFF) for call in reply.calls))
            if self._contract and not reply.calls:
                self._say(self._corrections.after(reply.text, result.error.faults))
            elif not reply.calls:
                self._say(Message("user", _CUT_OFF))
        return result

    def _judge(self, reply: Reply) -> Result[Any]:
        if self._contract:
            return judge(reply, self._contract, True, self._started)
        failure = stopped(reply, self._started)
        text = reply.text.encode(errors="replace").decode()
        return succeeded(text, text, (), self._started, reply.text) if failure is None else failure

    def _make_calls(self) -> Steps[Failure | None]:
        """Answer the calls of the last message, in order. Return what stops the run, if any."""
        calls, answers = self.state.messages[-1].calls, list(self.state.answers)
        waiting = [place for place, answer in enumerate(answers) if answer is None]
        stop = self._budget.bar_to_calling(len(waiting))
        while waiting and stop is None and (stop := self._budget.lateness()) is None:
            safe = waiting[: self._count_concurrent(calls[at] for at in waiting)]
            batch = safe or waiting[:1]
            waiting = waiting[len(batch) :]
            results = yield [self._order(calls[at], at, bool(safe)) for at in batch]
            for at, result in zip(batch, results, strict=True):
                executed: Executed = result.error.executed if result.error else "yes"
                self.state = replace(self.state, executed=worst(self.state.executed, executed))
                if result.error and result.error.category == "approval_required":
                    stop = result if stop is None else stop
                    continue
                self._budget.calls += 1
                answers[at] = answer = answer_to(calls[at], result)
                self._keys.note(calls[at], answer)
                if result.error and executed != "no" and not safe:
                    stop = result
        if stop is not None and stop.error.category == "approval_required":
            self.state = replace(self.state, answers=tuple(answers))
            return stop
        reason = "The run stopped before this call."
        self._say(*(a or not_run(call, reason) for call, a in zip(calls, answers, strict=True)))
        self.state = replace(self.state, answers=())
        return stop

    def _count_concurrent(self, calls: Iterable[Call]) -> int:
        """How many of the first calls are idempotent, and within their tools' `max_concurrency`."""
        running: Counter[str] = Counter()
        for call in calls:
            tool = dispatcher_of(self._box).lookup(call.name)
            if not (tool and tool.idempotent) or running[call.name] == tool.policy.max_concurrency:
                break
            running[call.name] += 1
        return running.total()

    def _order(self, call: Call, place: int, idempotent: bool) -> CallRequest:
        if idempotent:
            key = self._keys.of_idempotent(call, len(self.state.messages), place)
        else:
            key = self._keys.of_effect(call)
        left = self._budget.time_left()
        return CallRequest(
            call.name,
            call.arguments,
            self._caller,
            deps=self._deps,
            call_id=call.id,
            derived_key=key,
            timeout=None if left is None else max(left, 1e-6),
        )

    def _say(self, *messages: Message) -> None:
        self.state = replace(self.state, messages=self.state.messages + messages)
