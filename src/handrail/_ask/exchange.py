"""The re-asking conversation, written once and without I/O."""

from __future__ import annotations

from dataclasses import replace
from math import inf
from time import perf_counter
from typing import Any, Self

from handrail._ask.feedback import Corrections, judge
from handrail._ask.model_client import Answer, Gateway, Unanswered
from handrail._ask.prompts import Prompt, as_messages
from handrail._contract.contract import as_contract, checker_of
from handrail._core.errors import DefinitionError
from handrail._core.logging import record
from handrail._core.messages import Call, Message, Reply, Request
from handrail._core.results import Result, Usage, failed, stamp


def check_timeout(timeout: object) -> None:
    if timeout is not None and not (type(timeout) in (int, float) and 0 < timeout < inf):  # type: ignore[operator]
        raise DefinitionError("timeout must be a positive number of seconds")


class Conversation:
    """Put `request()` to the `gateway` and `hear` the answer, until that gives a result."""

    def __init__(
        self,
        model: object,
        prompt: Prompt,
        spec: object,
        attempts: int,
        timeout: float | None,
        repair: bool,
    ) -> None:
        if type(attempts) is not int or attempts < 1:
            raise DefinitionError("attempts must be a positive integer")
        check_timeout(timeout)
        self.contract = as_contract(spec)
        self._messages = as_messages(prompt)
        self.gateway = Gateway(model)
        self.started = perf_counter()
        self._attempts, self._timeout, self._repair = attempts, timeout, repair
        self._used = 0
        self._usage = Usage()
        self._corrections = Corrections()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind and not issubclass(kind, Exception):  # Cancelled or interrupted.
            self.abandon()

    @property
    def on_last_attempt(self) -> bool:
        return self._used == self._attempts

    def request(self) -> Request:
        self._used += 1
        left = None if self._timeout is None else self._timeout - (perf_counter() - self.started)
        return Request(self._messages, self.contract.schema, (), left, self._corrections.repeats)

    def hear(self, answer: Answer, verdict: Result[Any] | None = None) -> tuple[Result[Any], bool]:
        """The verdict on an answer, unless one is given, and whether it is the final result."""
        self._usage += answer.usage
        if isinstance(answer, Unanswered):
            return self.conclude(answer.failure(self.started)), True
        if verdict is None:
            verdict = judge(answer, self.contract, self._repair, self.started)
        self._messages += _turns(answer)
        if verdict.success or verdict.error.category != "output_validation" or self.on_last_attempt:
            return self.conclude(verdict), True
        self._messages += (self._corrections.after(answer.text, verdict.error.faults),)
        return verdict, False

    def abandon(self) -> Result[Any]:
        return self.conclude(failed("cancelled", "The answer was not waited for.", self.started))

    def conclude(self, result: Result[Any]) -> Result[Any]:
        elapsed_ms = round((perf_counter() - self.started) * 1000, 4)
        meta = replace(result.meta, attempts=self._used, elapsed_ms=elapsed_ms, usage=self._usage)
        stamp(result, meta, self._messages)
        record(result, "ask", self.gateway.name, checker_of(self.contract).declared)
        return result


def _turns(reply: Reply) -> tuple[Message, ...]:
    """No tool was offered, but a provider wants every call answered all the same."""
    return (reply.as_message(), *map(_declined, reply.calls))


def _declined(call: Call) -> Message:
    return Message("tool", "There are no tools to call.", call_id=call.id, is_error=True)
