"""The re-asking conversation, written once and without I/O. `drivers` performs it."""

from __future__ import annotations

from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from time import perf_counter
from typing import Any, TypeAlias

from handrail._contract.contract import Contract
from handrail._errors import DefinitionError
from handrail._faults import Fault, summarize
from handrail._protocols import Message, Reply, Request
from handrail._records import record
from handrail._results import Result, Usage, failed, stamp

Prompt: TypeAlias = str | Sequence[Message | Mapping[str, Any]]
# Yields each request, and is sent the reply or the exception that the model raised.
Conversation: TypeAlias = Generator[Request, Reply | Exception, Result[Any]]

_CUT_OFF = Fault((), "truncated", "cut off at the length limit; send a shorter answer")


def as_messages(prompt: Prompt) -> tuple[Message, ...]:
    if isinstance(prompt, str):
        return (Message("user", prompt),)
    try:
        messages = tuple(m if isinstance(m, Message) else Message(**m) for m in prompt)
    except TypeError:
        messages = ()
    if not messages:
        raise DefinitionError("a prompt is a string, or a list of messages with a role and content")
    return messages


def converse(
    name: str | None,
    prompt: Prompt,
    contract: Contract[Any],
    attempts: int,
    timeout: float | None,
    repair: bool,
) -> Conversation:
    if type(attempts) is not int or attempts < 1:
        raise DefinitionError("attempts must be a positive integer")
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise DefinitionError("timeout must be a positive number of seconds")
    started, messages, usage = perf_counter(), as_messages(prompt), Usage()
    schema = contract.schema
    used = 0
    while True:
        left = None if timeout is None else timeout - (perf_counter() - started)
        if left is not None and left <= 0:
            result: Result[Any] = failed("timeout", "No valid reply came in time.", started)
            break
        used += 1
        reply = yield Request(messages, schema, timeout=left)
        if isinstance(reply, Exception):
            usage += Usage(requests=1)
            if isinstance(reply, TimeoutError):
                result = failed(
                    "timeout", "The model did not answer in time.", started, exception=reply
                )
            else:
                result = failed("model_error", "The model call failed.", started, exception=reply)
            break
        usage += reply.usage
        result = _judge(reply, contract, repair, started)
        messages += (Message("assistant", reply.text, turn=reply.turn),)
        if result.success or result.error.category != "output_validation" or used == attempts:
            break
        feedback = summarize("Send the JSON again, with these corrected:", result.error.faults)
        messages += (Message("user", feedback),)

    elapsed_ms = round((perf_counter() - started) * 1000, 4)
    stamp(result, replace(result.meta, attempts=used, elapsed_ms=elapsed_ms, usage=usage), messages)
    record(result, "ask", name, contract._checker.declared)
    return result


def _judge(reply: Reply, contract: Contract[Any], repair: bool, started: float) -> Result[Any]:
    if reply.finish == "refusal":
        return failed("refusal", "The model declined to answer.", started, raw=reply.text)
    if reply.finish == "length":
        heading = "The reply was refused:"
        return failed("output_validation", heading, started, faults=[_CUT_OFF], raw=reply.text)
    return contract._parse(reply.text, repair)
