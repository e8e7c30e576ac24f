"""A model as a batch uses it: paced by the driver, and called here or on a worker."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from handrail._ask.gateway import MAX_RETRIES, complete
from handrail._ask.resolving import name_of, resolve
from handrail._errors import DefinitionError
from handrail._protocols import ModelError, Reply, Request
from handrail._results import Usage
from handrail.batch._cluster import Cluster, ClusterError
from handrail.batch._pace import Pace

# A 429 is no fault of the row, so it gets this many tries for each one that `ask` allows.
_TRIES_WHEN_THROTTLED = 4


def label(model: object) -> str:
    return model if isinstance(model, str) else name_of(model)


def usable(model: object, on_cluster: bool) -> list[object]:
    """The model and its fallbacks, as they were given: a worker builds its own from a name."""
    models = list(model) if isinstance(model, list | tuple) else [model]
    if not models:
        raise DefinitionError("the list of models is empty")
    for each in models:
        _check(each, on_cluster)
    return models


def _check(model: object, on_cluster: bool) -> None:
    if not on_cluster:
        if inspect.iscoroutinefunction(model) or not hasattr(resolve(model)[0], "complete"):
            raise DefinitionError("a batch calls its model on threads, so it cannot be async only")
    elif not isinstance(model, str) and not _is_importable(model):
        raise DefinitionError(
            'on a cluster, a model is a name such as "openai:NAME" or a function that the workers '
            "can import; any other would be sent to them, with whatever key it holds"
        )


def _is_importable(model: object) -> bool:
    return (
        inspect.isfunction(model)
        and model.__module__ != "__main__"
        and getattr(inspect.getmodule(model), model.__qualname__, None) is model
    )


@dataclass(frozen=True)
class _OneTry:
    """Gives back what the model raised, so that it is not taken for a failure of the cluster."""

    model: object

    def __call__(self, request: Request) -> Any:
        try:
            return complete(resolve(self.model)[0], request)
        except (ModelError, TimeoutError, DefinitionError) as error:
            return error
        except Exception as error:  # Its text may hold a secret, and it may not pickle.
            return ModelError(type(error).__name__)


class Paced:
    """A `Model` whose every try waits its turn. What no row can get past halts the job."""

    def __init__(
        self, model: object, pace: Pace, timeout: float | None, cluster: Cluster | None
    ) -> None:
        self.name = label(model)
        self.max_retries = getattr(model, "max_retries", MAX_RETRIES)
        self._pace, self._timeout = pace, timeout
        self._try: Callable[[Request], Any] = _OneTry(model)
        if cluster:
            self._try = cluster.remote(self._try)

    def complete(self, request: Request) -> Any:
        request, refused = replace(request, timeout=self._timeout), Usage()
        for left in reversed(range(_TRIES_WHEN_THROTTLED)):
            outcome = self._send(request)
            if not (left and isinstance(outcome, ModelError) and outcome.kind == "rate_limit"):
                break
            refused += outcome.usage
        if isinstance(outcome, ModelError):
            outcome.usage += refused
        if isinstance(outcome, Exception):
            raise outcome
        reply = Reply(outcome) if isinstance(outcome, str) else outcome
        return replace(reply, usage=reply.usage + refused) if isinstance(reply, Reply) else reply

    def _send(self, request: Request) -> Any:
        sent = self._pace.wait()
        try:
            outcome = self._try(request)
        except (ClusterError, DefinitionError) as error:
            self._pace.halt(error)
        if isinstance(outcome, DefinitionError):
            self._pace.halt(outcome)
        if not isinstance(outcome, ModelError):
            self._pace.speed_up(sent)
        elif outcome.kind == "rate_limit":
            self._pace.slow_down(sent, outcome.retry_after)
        elif outcome.kind == "credentials":
            self._pace.halt(DefinitionError(f"{self.name} refused the credentials: {outcome}"))
        return outcome
