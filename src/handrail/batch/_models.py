"""Calls a batch's models at the job's pace, in this process or on a Dask worker."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from handrail._ask.model_client import from_name, name_of, resolve, try_once, usage_name_of
from handrail._core.errors import DefinitionError
from handrail._core.messages import MAX_RETRIES, Model, ModelError, Reply, Request
from handrail._core.usage import Usage
from handrail._runtime.waiting import BLOCKING, run_blocking
from handrail.batch._cluster import Cluster, ClusterError
from handrail.batch._pace import Pace

# A 429 is not the row's fault, so a rate-limited request gets this many tries for each one that
# `ask` allows.
_TRIES_WHEN_THROTTLED = 4
_SECRET_OPTIONS = frozenset({"api_key", "client", "extra_headers"})
_building = threading.Lock()


@dataclass(frozen=True)
class ModelSpec:
    """A model as the user gave it.

    A model that is given by name is built in the process that calls it, with that process's keys.
    """

    given: object
    options: Mapping[str, Any]

    @property
    def name(self) -> str:
        return self.given if isinstance(self.given, str) else name_of(self.given)

    def __call__(self, request: Request) -> Any:
        """Send one request, and return the reply or the error.

        An error is returned and not raised, so that it is never mistaken for a failure of Dask.
        """
        try:
            with _building:  # Otherwise the first requests would each load their own copy.
                model = self.model
            if isinstance(outcome := run_blocking(try_once(model, request, BLOCKING)), Exception):
                raise outcome
            return outcome
        except (ModelError, TimeoutError, DefinitionError) as error:
            return error
        except Exception as error:
            # Return only the type, because the error's text may hold a secret and the error may not
            # pickle.
            return ModelError(type(error).__name__)

    @cached_property
    def model(self) -> Model:
        if isinstance(self.given, str):
            return from_name(self.given, **self.options)
        return resolve(self.given)[0]


def model_specs(model: object, options: Mapping[str, Any], on_cluster: bool) -> list[ModelSpec]:
    """Return the model and its fallbacks, after checking that the batch can call them."""
    models = model if isinstance(model, list | tuple) else [model]
    if not models:
        raise DefinitionError("the list of models is empty")
    if options and not all(isinstance(each, str) for each in models):
        raise DefinitionError("model_options apply only to a model that is given by name")
    found = [ModelSpec(each, options) for each in models]
    for spec in found:
        (_check_for_cluster if on_cluster else _check_for_threads)(spec)
    return found


def _check_for_threads(spec: ModelSpec) -> None:
    if inspect.iscoroutinefunction(spec.given) or not hasattr(spec.model, "complete"):
        raise DefinitionError("a batch calls its model on threads, so it cannot be async only")


def _check_for_cluster(spec: ModelSpec) -> None:
    if not (isinstance(spec.given, str) or _is_importable(spec.given)):
        raise DefinitionError(
            'on a cluster, a model is a name such as "openai:NAME" or a function that the workers '
            "can import; any other would be sent to them, with whatever key it holds"
        )
    if secret := _SECRET_OPTIONS.intersection(spec.options):
        raise DefinitionError(
            f"{min(secret)} would be sent to the workers; put keys in their environment instead"
        )


def _is_importable(model: object) -> bool:
    return (
        inspect.isfunction(model)
        and model.__module__ != "__main__"
        and getattr(inspect.getmodule(model), model.__qualname__, None) is model
    )


class PacedModel:
    """A `Model` that waits for the job's `Pace` before each request.

    An error that would fail every row, such as a refused key, ends the job.
    """

    def __init__(
        self, spec: ModelSpec, pace: Pace, timeout: float | None, cluster: Cluster | None
    ) -> None:
        self.name = spec.name
        self.max_retries = getattr(
            spec.given, "max_retries", spec.options.get("max_retries", MAX_RETRIES)
        )
        self._pace, self._timeout = pace, timeout
        self._call: Callable[[Request], Any] = cluster.remote(spec) if cluster else spec
        self._local = None if cluster else spec.model

    @property
    def usage_name(self) -> str:
        """The name under which this model's usage is recorded.

        On a cluster the name lacks the server's host, because only the worker knows that.
        """
        return self.name if self._local is None else usage_name_of(self._local)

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
            outcome = self._call(request)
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
