"""`run` and `run_async`: the short loops that put requests to a model and calls to a toolbox."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypedDict, TypeVar, Unpack, overload

from handrail._ask.prompts import Prompt
from handrail._ask.resolving import AnyModel
from handrail._contract.contract import Contract
from handrail._core.logging import current_run_id, run_scope
from handrail._core.messages import Request
from handrail._core.results import Result
from handrail._core.tracing import span
from handrail._run.budget import Budget
from handrail._run.loop import Loop
from handrail._run.transcript import Transcript
from handrail._runtime.threads import SerialThread
from handrail._runtime.waiting import ASYNC, BLOCKING, run_blocking
from handrail._tools import Caller, CallRequest, Toolbox, dispatcher_of

T = TypeVar("T")


class _Options(TypedDict, total=False):
    caller: Caller | None
    deps: Any
    max_steps: int
    max_calls: int
    token_budget: int | None
    timeout: float | None


@overload
def run(
    model: AnyModel, prompt: Prompt | Transcript, box: Toolbox, **options: Unpack[_Options]
) -> Result[str]: ...
@overload
def run(
    model: AnyModel,
    prompt: Prompt | Transcript,
    box: Toolbox,
    *,
    output: type[T] | Contract[T],
    **options: Unpack[_Options],
) -> Result[T]: ...
@overload
def run(
    model: AnyModel,
    prompt: Prompt | Transcript,
    box: Toolbox,
    *,
    output: object,
    **options: Unpack[_Options],
) -> Result[Any]: ...
def run(
    model: AnyModel,
    prompt: Prompt | Transcript,
    box: Toolbox,
    *,
    output: object = str,
    caller: Caller | None = None,
    deps: Any = None,
    max_steps: int = 10,
    max_calls: int = 50,
    token_budget: int | None = None,
    timeout: float | None = None,
) -> Result[Any]:
    """Let a model call the tools of `box` until it answers, and check that against `output`.

    With `output=str` the answer is the model's plain text. Every result has a `transcript`, which
    resumes the run when it is passed as `prompt`.
    """
    budget = Budget(max_steps, max_calls, token_budget, timeout)
    loop = Loop(model, prompt, box, output, caller, deps, budget)
    steps = loop.steps()
    outcome: Any = None

    def call(request: CallRequest) -> Result[Any]:
        return run_blocking(dispatcher_of(box).dispatch(request, BLOCKING))

    with _observed(loop) as conclude:
        while True:
            try:
                step = steps.send(outcome)
            except StopIteration as done:
                return conclude(done.value)
            if isinstance(step, Request):
                outcome = loop.gateway.put(step)
            elif len(step) == 1:
                outcome = [call(step[0])]
            else:
                jobs = [SerialThread().submit(partial(call, order), last=True) for order in step]
                outcome = [job.result() for job in jobs]


@overload
async def run_async(
    model: AnyModel, prompt: Prompt | Transcript, box: Toolbox, **options: Unpack[_Options]
) -> Result[str]: ...
@overload
async def run_async(
    model: AnyModel,
    prompt: Prompt | Transcript,
    box: Toolbox,
    *,
    output: type[T] | Contract[T],
    **options: Unpack[_Options],
) -> Result[T]: ...
@overload
async def run_async(
    model: AnyModel,
    prompt: Prompt | Transcript,
    box: Toolbox,
    *,
    output: object,
    **options: Unpack[_Options],
) -> Result[Any]: ...
async def run_async(
    model: AnyModel,
    prompt: Prompt | Transcript,
    box: Toolbox,
    *,
    output: object = str,
    caller: Caller | None = None,
    deps: Any = None,
    max_steps: int = 10,
    max_calls: int = 50,
    token_budget: int | None = None,
    timeout: float | None = None,
) -> Result[Any]:
    """`run`, for async code."""
    import asyncio

    budget = Budget(max_steps, max_calls, token_budget, timeout)
    loop = Loop(model, prompt, box, output, caller, deps, budget)
    steps = loop.steps()
    outcome: Any = None
    with _observed(loop) as conclude:
        while True:
            try:
                step = steps.send(outcome)
            except StopIteration as done:
                return conclude(done.value)
            if isinstance(step, Request):
                outcome = await loop.gateway.put_async(step)
            else:
                outcome = await asyncio.gather(
                    *(dispatcher_of(box).dispatch(order, ASYNC) for order in step)
                )


@contextmanager
def _observed(loop: Loop) -> Iterator[Callable[[Result[Any]], Result[Any]]]:
    """One span and one run id for all that a run does, and one record for how it ended."""
    attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.conversation.id": loop.state.id}
    with run_scope(current_run_id() or loop.state.id), span("invoke_agent", attributes) as opened:

        def conclude(result: Result[Any]) -> Result[Any]:
            if result.error:
                opened.fail(result.error.category)
            return loop.conclude(result)

        try:
            yield conclude
        except BaseException as error:
            if not isinstance(error, Exception):
                loop.interrupt()
            raise
