"""The public functions `run` and `run_stream`, and their async twins."""

from __future__ import annotations

from typing import Any, TypedDict, TypeVar, Unpack, overload

from handrail._ask.model_client import AnyModel
from handrail._ask.prompts import Prompt
from handrail._contract.contract import Contract, bind
from handrail._core.results import Result
from handrail._run.budget import Budget
from handrail._run.calls import Checkpoint
from handrail._run.loop import Loop
from handrail._run.stream import AsyncRunStream, RunStream
from handrail._run.transcript import Transcript
from handrail._runtime.waiting import ASYNC, BLOCKING, run_blocking
from handrail._tools import Caller, Conversation, Toolbox

T = TypeVar("T")


class _Options(TypedDict, total=False):
    caller: Caller | None
    deps: Any
    conversation: Conversation | None
    checkpoint: Checkpoint | None
    max_steps: int
    max_calls: int
    token_budget: int | None
    timeout: float | None
    source: str | None
    context: Any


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
    conversation: Conversation | None = None,
    checkpoint: Checkpoint | None = None,
    max_steps: int = 10,
    max_calls: int = 50,
    token_budget: int | None = None,
    timeout: float | None = None,
    source: str | None = None,
    context: Any = None,
) -> Result[Any]:
    """Let a model call the tools of `box` until it answers, and check the answer.

    Args:
        model: A name such as "openai:NAME", a `Model`, or a list of them to fall back on.
        prompt: A prompt as `ask` takes it, or the `Transcript` of a run to resume.
        box: The tools that the model may call.
        output: The spec that the answer must meet. With `str`, it is the model's plain text.
        caller: Who the calls are made for. The model is offered only this caller's tools.
        deps: Any object, which tools receive as `context.deps`.
        conversation: The conversation that this run is a turn of. The user's words at the end of
            the prompt and every call are recorded in it, and its caller makes the calls.
        checkpoint: A function, sync or async, that is given the transcript to save before and
            after each call of a tool that is not idempotent. If it raises, the run stops.
        max_steps: The most replies to ask for, re-asks included.
        max_calls: The most tool calls, refused ones included. If the calls of one reply do not
            all fit, none of them is made.
        token_budget: The most input and output tokens together, or `None` for no limit. The calls
            of the reply that passes it are not made.
        timeout: Seconds allowed for all requests and calls together, or `None` for no limit.
        source: The text that the answer's `Grounded` values must be in. It is not sent to a model.
        context: Any object, which Pydantic's validators receive as `info.context`.

    Returns:
        A `Success` with the answer, or a `Failure` whose `executed` is the worst of the run's
        calls. Pass its `transcript` as `prompt` to resume the run, with fresh limits.

    Raises:
        DefinitionError: An argument is invalid, or the transcript belongs to another caller.

    Example:
        result = handrail.run("openai:NAME", "Refund order 17.", box, max_steps=5)
        if result.error and result.error.category == "approval_required":
            save(result.transcript.to_json())
    """
    output = output if output is str else bind(output, source, context)
    budget = Budget(max_steps, max_calls, token_budget, timeout)
    loop = Loop(
        model, prompt, box, output, caller, deps, conversation, checkpoint, budget, BLOCKING
    )
    return run_blocking(loop.run())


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
    conversation: Conversation | None = None,
    checkpoint: Checkpoint | None = None,
    max_steps: int = 10,
    max_calls: int = 50,
    token_budget: int | None = None,
    timeout: float | None = None,
    source: str | None = None,
    context: Any = None,
) -> Result[Any]:
    """Do what `run` does, in async code. Sync models and tools run on threads.

    Args:
        model: A name such as "openai:NAME", a `Model`, or a list of them to fall back on.
        prompt: A prompt as `ask` takes it, or the `Transcript` of a run to resume.
        box: The tools that the model may call.
        output: The spec that the answer must meet. With `str`, it is the model's plain text.
        caller: Who the calls are made for. The model is offered only this caller's tools.
        deps: Any object, which tools receive as `context.deps`.
        conversation: The conversation that this run is a turn of. The user's words at the end of
            the prompt and every call are recorded in it, and its caller makes the calls.
        checkpoint: A function, sync or async, that is given the transcript to save before and
            after each call of a tool that is not idempotent. If it raises, the run stops.
        max_steps: The most replies to ask for, re-asks included.
        max_calls: The most tool calls, refused ones included. If the calls of one reply do not
            all fit, none of them is made.
        token_budget: The most input and output tokens together, or `None` for no limit. The calls
            of the reply that passes it are not made.
        timeout: Seconds allowed for all requests and calls together, or `None` for no limit.
        source: The text that the answer's `Grounded` values must be in. It is not sent to a model.
        context: Any object, which Pydantic's validators receive as `info.context`.

    Returns:
        The result, as `run` gives it.

    Raises:
        DefinitionError: An argument is invalid, or the transcript belongs to another caller.
    """
    output = output if output is str else bind(output, source, context)
    budget = Budget(max_steps, max_calls, token_budget, timeout)
    loop = Loop(model, prompt, box, output, caller, deps, conversation, checkpoint, budget, ASYNC)
    return await loop.run()


@overload
def run_stream(
    model: AnyModel, prompt: Prompt | Transcript, box: Toolbox, **options: Unpack[_Options]
) -> RunStream[str]: ...
@overload
def run_stream(
    model: AnyModel,
    prompt: Prompt | Transcript,
    box: Toolbox,
    *,
    output: type[T] | Contract[T],
    **options: Unpack[_Options],
) -> RunStream[T]: ...
@overload
def run_stream(
    model: AnyModel,
    prompt: Prompt | Transcript,
    box: Toolbox,
    *,
    output: object,
    **options: Unpack[_Options],
) -> RunStream[Any]: ...
def run_stream(
    model: AnyModel,
    prompt: Prompt | Transcript,
    box: Toolbox,
    *,
    output: object = str,
    caller: Caller | None = None,
    deps: Any = None,
    conversation: Conversation | None = None,
    checkpoint: Checkpoint | None = None,
    max_steps: int = 10,
    max_calls: int = 50,
    token_budget: int | None = None,
    timeout: float | None = None,
    source: str | None = None,
    context: Any = None,
) -> RunStream[Any]:
    """Do what `run` does, and give events while it goes on.

    Text arrives as `Delta((), text)`, and a typed answer as the events of `stream`. Each call has
    a `CallStarted` and a `CallFinished`. A `Restart` voids the events since the last call.

    Args:
        model: A name such as "openai:NAME", a `Model`, or a list of them to fall back on.
        prompt: A prompt as `ask` takes it, or the `Transcript` of a run to resume.
        box: The tools that the model may call.
        output: The spec that the answer must meet. With `str`, it is the model's plain text.
        caller: Who the calls are made for. The model is offered only this caller's tools.
        deps: Any object, which tools receive as `context.deps`.
        conversation: The conversation that this run is a turn of. The user's words at the end of
            the prompt and every call are recorded in it, and its caller makes the calls.
        checkpoint: A function, sync or async, that is given the transcript to save before and
            after each call of a tool that is not idempotent. If it raises, the run stops.
        max_steps: The most replies to ask for, re-asks included.
        max_calls: The most tool calls, refused ones included. If the calls of one reply do not
            all fit, none of them is made.
        token_budget: The most input and output tokens together, or `None` for no limit. The calls
            of the reply that passes it are not made.
        timeout: Seconds allowed for all requests and calls together, or `None` for no limit.
        source: The text that the answer's `Grounded` values must be in. It is not sent to a model.
        context: Any object, which Pydantic's validators receive as `info.context`.

    Returns:
        A `RunStream`, with the run's `result` and its `transcript` so far. Leaving its `with` block
        early closes the connection to the model, and makes the result `cancelled`.

    Raises:
        DefinitionError: An argument is invalid, or the transcript belongs to another caller.

    Example:
        with handrail.run_stream("openai:NAME", "Where is order 17?", box) as events:
            for event in events:
                if isinstance(event, handrail.Delta):
                    print(event.text, end="")
        save(events.transcript.to_json())
    """
    output = output if output is str else bind(output, source, context)
    budget = Budget(max_steps, max_calls, token_budget, timeout)
    return RunStream(
        Loop(model, prompt, box, output, caller, deps, conversation, checkpoint, budget, BLOCKING)
    )


@overload
def run_stream_async(
    model: AnyModel, prompt: Prompt | Transcript, box: Toolbox, **options: Unpack[_Options]
) -> AsyncRunStream[str]: ...
@overload
def run_stream_async(
    model: AnyModel,
    prompt: Prompt | Transcript,
    box: Toolbox,
    *,
    output: type[T] | Contract[T],
    **options: Unpack[_Options],
) -> AsyncRunStream[T]: ...
@overload
def run_stream_async(
    model: AnyModel,
    prompt: Prompt | Transcript,
    box: Toolbox,
    *,
    output: object,
    **options: Unpack[_Options],
) -> AsyncRunStream[Any]: ...
def run_stream_async(
    model: AnyModel,
    prompt: Prompt | Transcript,
    box: Toolbox,
    *,
    output: object = str,
    caller: Caller | None = None,
    deps: Any = None,
    conversation: Conversation | None = None,
    checkpoint: Checkpoint | None = None,
    max_steps: int = 10,
    max_calls: int = 50,
    token_budget: int | None = None,
    timeout: float | None = None,
    source: str | None = None,
    context: Any = None,
) -> AsyncRunStream[Any]:
    """Do what `run_stream` does, in async code. Sync models and tools run on threads.

    Args:
        model: A name such as "openai:NAME", a `Model`, or a list of them to fall back on.
        prompt: A prompt as `ask` takes it, or the `Transcript` of a run to resume.
        box: The tools that the model may call.
        output: The spec that the answer must meet. With `str`, it is the model's plain text.
        caller: Who the calls are made for. The model is offered only this caller's tools.
        deps: Any object, which tools receive as `context.deps`.
        conversation: The conversation that this run is a turn of. The user's words at the end of
            the prompt and every call are recorded in it, and its caller makes the calls.
        checkpoint: A function, sync or async, that is given the transcript to save before and
            after each call of a tool that is not idempotent. If it raises, the run stops.
        max_steps: The most replies to ask for, re-asks included.
        max_calls: The most tool calls, refused ones included. If the calls of one reply do not
            all fit, none of them is made.
        token_budget: The most input and output tokens together, or `None` for no limit. The calls
            of the reply that passes it are not made.
        timeout: Seconds allowed for all requests and calls together, or `None` for no limit.
        source: The text that the answer's `Grounded` values must be in. It is not sent to a model.
        context: Any object, which Pydantic's validators receive as `info.context`.

    Returns:
        An `AsyncRunStream`, to be read inside an `async with` block.

    Raises:
        DefinitionError: An argument is invalid, or the transcript belongs to another caller.
    """
    output = output if output is str else bind(output, source, context)
    budget = Budget(max_steps, max_calls, token_budget, timeout)
    return AsyncRunStream(
        Loop(model, prompt, box, output, caller, deps, conversation, checkpoint, budget, ASYNC)
    )
