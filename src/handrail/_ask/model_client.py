"""How a request reaches a model: finding the model, then retries, fallbacks and the deadline."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, TypeAlias

import handrail.models as models
from handrail._ask.prompts import as_text, without_given_fields
from handrail._ask.spans import chat_span
from handrail._core.errors import DefinitionError
from handrail._core.messages import MAX_RETRIES, ONE_REQUEST, Model, ModelError, Reply, Request
from handrail._core.results import Failure, failed
from handrail._core.usage import Usage
from handrail._runtime.backoff import Backoff
from handrail._runtime.deadline import deadline_after, has_passed, time_left
from handrail._runtime.threads import submit
from handrail._runtime.waiting import Waiter, discard

OneModel: TypeAlias = Model | str | Callable[[str], Any]
AnyModel: TypeAlias = OneModel | Sequence[OneModel]

# The prefixes of a model's name, and the class in `handrail.models` that each stands for.
PROVIDERS = {
    "openai": "OpenAI",
    "openai-chat": "OpenAIChat",
    "anthropic": "Anthropic",
    "gemini": "Gemini",
    "local": "Local",
}
_BACKOFF = Backoff(first=0.5, longest=8.0, jitter=0.25)
# Without a timeout, a Retry-After of more seconds than this is not waited for.
_LONGEST_PAUSE = 60.0
_NEEDS_ASYNC = "an async model needs the _async form of this function"


@dataclass(frozen=True, slots=True)
class NoReply:
    """The outcome of a request that no model replied to. `error` is from the last try."""

    error: Exception

    def failure(self, started: float) -> Failure:
        """Return the failure to report. Only the text of a `ModelError` is safe to show."""
        error = self.error
        fail = partial(failed, started=started, exception=error)
        if isinstance(error, TimeoutError):
            return fail("timeout", "The model did not answer in time.", retryable=True)
        if isinstance(error, ModelError):
            return fail("model_error", f"The model call failed: {error}", retryable=error.retryable)
        return fail("model_error", "The model call failed.")


class ModelClient:
    """Sends the model requests of one `ask` or `run`.

    After it has fallen back to another model, it uses that model for the later requests too.
    """

    def __init__(self, model: object) -> None:
        self.models = resolve(model)
        self.has_fallen_back = False
        # This counts every try that has ended, including the failed ones.
        self.usage_by_model: dict[str, Usage] = {}

    @property
    def usage(self) -> Usage:
        return sum(self.usage_by_model.values(), Usage())

    def count(self, usage: Usage) -> None:
        """Add a try's usage to that of the current model."""
        name = usage_name_of(self.models[0])
        self.usage_by_model[name] = self.usage_by_model.get(name, Usage()) + usage

    @property
    def name(self) -> str:
        return name_of(self.models[0])

    async def send(self, request: Request, waiter: Waiter) -> Reply | NoReply:
        """Send `request`, with retries and fallbacks. The reply's `usage` counts every try."""
        tries = Tries(self, request)
        while await tries.start_next(waiter):
            with chat_span(self.models[0], self.name, tries.request) as describe:
                outcome = await try_once(self.models[0], tries.request, waiter)
                describe(outcome)
            tries.record(outcome)
        return tries.outcome


class Tries:
    """Decides when one request is tried again, and on which model. Its timeout covers all tries.

    While `start_next` returns true, send `request` to the client's first model and `record` what
    came back. Then read `outcome`.
    """

    outcome: Reply | NoReply

    def __init__(self, client: ModelClient, request: Request) -> None:
        self.request = request
        self.finished = False
        self._client = client
        self._deadline = deadline_after(request.timeout)
        self._usage = Usage()
        self._retries = 0
        self._pause: float | None = None

    async def start_next(self, waiter: Waiter) -> bool:
        """Wait until the next try is due, and return whether there is one."""
        if self._pause is not None:
            await waiter.sleep(self._pause)
        if not self.finished and has_passed(self._deadline):
            self._give_up(TimeoutError("the time ran out"))
        if not self.finished and self._deadline is not None:
            self.request = replace(self.request, timeout=time_left(self._deadline))
        if not self.finished and self._client.has_fallen_back:
            self.request = without_given_fields(self.request)
        return not self.finished

    def record(self, outcome: Reply | Exception) -> None:
        """Record the outcome of a try, and decide what comes next.

        A reply ends the tries. After an error, retry the same model if possible, or else fall back
        to the next model, or else give up.
        """
        self._pause = None
        usage = outcome.usage if isinstance(outcome, Reply | ModelError) else ONE_REQUEST
        self._client.count(usage)
        if isinstance(outcome, Reply):
            if self._usage.requests:
                outcome = replace(outcome, usage=self._usage + outcome.usage)
            self.outcome, self.finished = outcome, True
            return
        self._usage += usage
        # Check the clock, because each SDK reports a timeout with a different exception.
        if has_passed(self._deadline):
            self._give_up(TimeoutError("the time ran out"))
        elif (pause := self._pause_after(outcome)) is not None:
            self._pause, self._retries = pause, self._retries + 1
            if isinstance(outcome, ModelError) and outcome.reason == "bad_generation":
                # A model that decodes greedily would repeat the bad output, so `repeats` makes it
                # sample.
                self.request = replace(self.request, repeats=self.request.repeats + 1)
        elif len(self._client.models) > 1:
            self._client.models, self._retries = self._client.models[1:], 0
            self._client.has_fallen_back = True
        else:
            self._give_up(outcome)

    def _pause_after(self, error: Exception) -> float | None:
        """Return the seconds to wait before retrying the same model, or `None` for no retry."""
        max_retries = getattr(self._client.models[0], "max_retries", MAX_RETRIES)
        if not (isinstance(error, ModelError) and error.retryable and self._retries < max_retries):
            return None
        asked = error.retry_after
        pause = _BACKOFF.pause(self._retries) if asked is None else max(0.0, asked)
        left = time_left(self._deadline)
        return pause if pause <= (_LONGEST_PAUSE if left is None else left) else None

    def _give_up(self, error: Exception) -> None:
        self.outcome, self.finished = NoReply(error), True


async def try_once(model: Any, request: Request, waiter: Waiter) -> Reply | Exception:
    """Call the model once, and return its reply or the exception that it raised.

    A sync model runs on a thread if the caller is async or the request has a timeout. The thread
    is left behind if it overruns.
    """
    deadline = deadline_after(request.timeout)
    try:
        if not waiter.may_block and getattr(model, "complete_async", None):
            reply = model.complete_async(request)
        elif not hasattr(model, "complete"):
            raise DefinitionError(_NEEDS_ASYNC)
        elif waiter.may_block and deadline is None:
            reply = model.complete(request)
        elif await waiter.wait(future := submit(model.complete, request), deadline):
            reply = future.result()
        else:
            raise TimeoutError
        if not isinstance(reply, Reply | str) and inspect.isawaitable(reply):
            if waiter.may_block:
                discard(reply)
                raise DefinitionError(_NEEDS_ASYNC)
            import asyncio

            async with asyncio.timeout(time_left(deadline)):
                reply = await reply
    except Exception as error:
        reply = error
    return normalize_reply(reply)


def normalize_reply(outcome: object) -> Reply | Exception:
    """Convert a model's outcome to a reply or an exception. A `DefinitionError` is re-raised."""
    if isinstance(outcome, DefinitionError):
        raise outcome
    if isinstance(outcome, ModelError) and outcome.reason == "filtered":
        return Reply(str(outcome), finish="refusal", usage=outcome.usage)
    if isinstance(outcome, str):
        return Reply(outcome)
    if isinstance(outcome, Reply | Exception):
        return outcome
    return ModelError(f"a model must return a str or a Reply, not {type(outcome).__name__}")


def resolve(model: object) -> list[Model]:
    """Return the models to try, in order, for whatever the user passed as `model`."""
    found = list(map(_as_model, model if isinstance(model, list | tuple) else [model]))
    if not found:
        raise DefinitionError("the list of models is empty")
    return found


def from_name(name: str, **options: Any) -> Model:
    """Return a new model for a name such as "openai:NAME"."""
    provider, _, rest = name.partition(":")
    if provider not in PROVIDERS or not rest:
        raise DefinitionError(
            f"a model's name is PROVIDER:NAME, where PROVIDER is one of {', '.join(PROVIDERS)}"
        )
    model: Model = getattr(models, PROVIDERS[provider])(rest, **options)
    return model


# Caching a named model keeps its client's connections open, or its weights loaded.
_cached_from_name = lru_cache(maxsize=16)(from_name)


def name_of(model: object) -> str:
    """Return the name under which a model appears in log records and spans."""
    return str(getattr(model, "name", None) or getattr(model, "__name__", type(model).__name__))


def usage_name_of(model: object) -> str:
    """Return the name under which a model's usage is kept. An adapter may add its host to it."""
    return str(getattr(model, "usage_name", None) or name_of(model))


def _as_model(model: Any) -> Model:
    if isinstance(model, str):
        return _cached_from_name(model)
    if isinstance(model, type):
        raise DefinitionError(f"pass an instance of {model.__name__}, not the class")
    if hasattr(model, "complete") or hasattr(model, "complete_async"):
        return model  # type: ignore[no-any-return]
    if callable(model):
        return _AsyncFunction(model) if inspect.iscoroutinefunction(model) else _Function(model)
    raise DefinitionError(
        'a model has a `complete` method, or is a name like "openai:NAME" or a function from '
        "str to str"
    )


class _Function:
    """Makes a model of a function from `str` to `str`."""

    def __init__(self, function: Callable[[str], Any]) -> None:
        self.name = name_of(function)
        self._function = function

    def complete(self, request: Request) -> Any:
        return self._function(as_text(request))


class _AsyncFunction(_Function):
    complete_async = _Function.complete
