"""Puts a plain function behind the whole pipeline, for a framework that calls it as it is."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cached_property, update_wrapper
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from pydantic import BaseModel
from pydantic_core import to_json, to_jsonable_python

from handrail._contract.checker import Checked
from handrail._contract.pydantic.core_schema import is_users
from handrail._core.content import shortened
from handrail._core.errors import DefinitionError
from handrail._core.logging import exceptions
from handrail._core.outcomes import CallStopped
from handrail._core.results import (
    Success,
    data_as_json,
    shown_limit,
    text_for_model,
)
from handrail._journal.conversations import check_conversation_id
from handrail._policy.context import check_caller
from handrail._policy.table import joined
from handrail._runtime.waiting import ASYNC, BLOCKING, Waiter, run_blocking
from handrail._tools.conversation import Conversation
from handrail._tools.dispatcher import Dispatcher, report_exception, run_observed
from handrail._tools.signature import read_signature
from handrail._tools.state import CallRequest
from handrail._tools.tool import Tool

_JSON_SCALARS = frozenset({str, int, float, bool, type(None)})
_VALIDATED_TWICE = (
    "a validator changes an argument each time that it runs, and the framework may have run it "
    "already; convert the value inside the function"
)

# `Toolbox.tool` returns a function unchanged, so only this table knows that it was given options.
_declared: WeakKeyDictionary[Any, Mapping[str, Any]] = WeakKeyDictionary()
# A wrapper that was wrapped again would take its outer call for one that it repeats.
_wrappers: WeakSet[Any] = WeakSet()


class WrappedTool(Tool):
    """A tool whose arguments arrive as JSON, or as the objects that a framework has made of it."""

    def check_arguments(self, args: object, repair: bool) -> Checked:
        if not isinstance(args, dict):
            return super().check_arguments(args, repair)
        arguments, sent, repairs = super().check_arguments(_as_input(args), repair)
        arguments = _with_instances(args, arguments)
        if self._has_own_validators and not self._is_stable(args, arguments):
            reason = "did not run, because its arguments may have been converted twice."
            raise CallStopped("internal", reason) from DefinitionError(_VALIDATED_TWICE)
        return arguments, sent, repairs

    @cached_property
    def _has_own_validators(self) -> bool:
        parts = self.inputs.python.parts if self.inputs.python else ()
        return any(
            (isinstance(part.get("function"), dict) and is_users(part["function"]))
            or part.get("post_init")
            for part in parts
        )

    def _is_stable(self, given: Any, arguments: Any) -> bool:
        """Return whether validating the arguments once more leaves them as they are."""
        try:
            again = super().check_arguments(_as_input(arguments), False)[0]
        except CallStopped:
            return False
        return bool(_with_instances(given, again) == arguments)


def note_options(function: Callable[..., Any], options: Mapping[str, Any]) -> None:
    """Remember the options that a toolbox was given for a function, so that `wrap` keeps them."""
    with suppress(TypeError):  # A built-in, or an object that cannot be hashed.
        _declared[function] = options


def declared_options(function: Callable[..., Any]) -> dict[str, Any]:
    """Return what a toolbox was last given for this function, or for one that it decorates."""
    options: dict[str, Any] = {}
    with suppress(TypeError):
        options |= _declared.get(inspect.unwrap(function, stop=_declared.__contains__), {})
    if options.get("input") is not None:
        raise DefinitionError("wrap reads a function's parameters, so it cannot follow input=")
    return {name: value for name, value in options.items() if name != "name"}


def define(
    dispatcher: Dispatcher,
    function: Callable[..., Any],
    options_of: Callable[[str], Mapping[str, Any]],
) -> Tool:
    """Return the tool for a function, and make it the one that recovers calls of that name."""
    name = read_signature(function).name
    name = type(function).__name__ if name == "__call__" else name
    if inspect.isfunction(function) and function in _wrappers:
        raise DefinitionError(f"{name!r} is wrapped already: wrap the function itself")
    earlier = dispatcher.lookup(name)
    if earlier and earlier.function == function:
        return earlier
    options: Any = joined(name, declared_options(function), options_of(name), "the gate")
    tool = dispatcher.define(function, options | {"name": name}, WrappedTool)
    if isinstance(earlier, WrappedTool):
        # Closures of one name may hold different accounts, and a record does not say whose it is.
        tool.can_run_alone = earlier.can_run_alone = False
        tool.throttle = earlier.throttle
    dispatcher.replace(tool)
    return tool


def requester(
    request: Callable[..., CallRequest], name: str, *sources: Any
) -> Callable[[dict[str, Any]], CallRequest]:
    """Return a function from arguments to a request, which asks each of `sources` that is one.

    The sources are those of the conversation, the caller and the call's id.
    """

    def check(conversation: Any, caller: Any, *_: Any) -> None:
        if conversation is None:
            raise DefinitionError("wrap needs a conversation, or it could not know a repeat")
        if not (callable(conversation) or isinstance(conversation, Conversation)):
            check_conversation_id(conversation)
        check_caller(None if callable(caller) else caller)

    def request_for(args: dict[str, Any]) -> CallRequest:
        check(*(values := [each() if callable(each) else each for each in sources]))
        return request(name, args, *values, None)

    check(*sources)
    return request_for


def wrapper_of(
    dispatcher: Dispatcher, tool: Tool, request_for: Callable[[dict[str, Any]], CallRequest]
) -> Callable[..., Any]:
    """Return a function that looks like the tool's own, and makes each call through the pipeline.

    `request_for` names the caller, conversation and id of a call with the given arguments.
    """
    signature = read_signature(tool.function).split_context()[0]
    parameters = signature.parameters
    positions = [each.name for each in parameters if each.kind is not each.KEYWORD_ONLY]
    # A framework writes such a default out, even if the annotation does not allow it.
    optional = {each.name for each in parameters if each.default is None}

    async def call_with(args: tuple[Any, ...], named: dict[str, Any], waiter: Waiter) -> Any:
        given = dict(zip(positions, args, strict=False))
        if len(args) > len(positions) or given.keys() & named.keys():
            raise TypeError(f"{tool.name}() got too many positional arguments")
        given = {k: v for k, v in (given | named).items() if not (v is None and k in optional)}
        try:
            call, stages = dispatcher.prepare(request_for(given).but(tool=tool), waiter)
        except Exception:  # A framework tells only the model of a tool's exception.
            exceptions.exception("handrail: %s did not run", tool.name)
            raise
        result = await run_observed(call, stages.whole)
        report_exception(call)
        return _value_of(result) if result.success else result.unwrap()

    def blocking(*args: Any, **named: Any) -> Any:
        return run_blocking(call_with(args, named, BLOCKING))

    async def asynchronous(*args: Any, **named: Any) -> Any:
        return await call_with(args, named, ASYNC)

    # The function's own attributes stay behind, since one may lead a framework past the wrapper.
    wrapper: Any = update_wrapper(
        asynchronous if tool.is_async else blocking, tool.function, updated=()
    )
    if tool.context_name or not inspect.isroutine(tool.function):
        hints = {each.name: signature.hint(each.annotation, each.name) for each in parameters}
        wrapper.__name__, wrapper.__doc__ = tool.name, signature.docstring
        wrapper.__annotations__ = hints | {"return": signature.output_type()}
        wrapper.__signature__ = inspect.Signature(
            [each.replace(annotation=hints[each.name]) for each in parameters],
            return_annotation=signature.output_type(),
        )
    _wrappers.add(wrapper)
    return wrapper  # type: ignore[no-any-return]


def _value_of(result: Success[Any]) -> Any:
    """Return the result's value, or the text for a model if that is past `max_shown_chars`.

    A text also tells of a reviewer's edit. Any other value must keep its type.
    """
    if isinstance(result.data, str) and result.meta.edited_args is not None:
        return text_for_model(result)
    if not (limit := shown_limit(result)):
        return result.data
    data = data_as_json(result)
    whole = data if isinstance(data, str) else to_json(data).decode()
    return result.data if shortened(whole, limit) == whole else text_for_model(result)


def _as_input(value: Any) -> Any:
    """Return a value as the JSON that validates to it. What has no such form is left to refuse."""
    if type(value) in _JSON_SCALARS:
        return value
    if isinstance(value, dict):
        return {_as_key(key): _as_input(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_input(item) for item in value]
    if isinstance(value, set | frozenset):  # A set's order differs between processes.
        return sorted(map(_as_input, value), key=repr)
    if isinstance(value, BaseModel):
        return _as_input(value.model_dump(by_alias=True, round_trip=True, warnings=False))
    if is_dataclass(value) and not isinstance(value, type):
        return {f.name: _as_input(getattr(value, f.name)) for f in fields(value) if f.init}
    if hasattr(value, "get_secret_value"):
        return _as_input(value.get_secret_value())
    try:
        return to_jsonable_python(value)
    except ValueError:
        return value


def _as_key(key: Any) -> Any:
    if type(key) is str:
        return key
    try:
        return next(iter(to_jsonable_python({key: None})))
    except (ValueError, TypeError):
        return key


def _with_instances(given: Any, built: Any) -> Any:
    """Return `built` with each model or dataclass that was given in place of its rebuilt copy.

    Its validators have run already, and it may hold what its JSON leaves out.
    """
    if type(given) is type(built) and (isinstance(given, BaseModel) or is_dataclass(given)):
        return given
    if isinstance(given, dict) and type(built) is dict:
        return {key: _with_instances(given.get(key), item) for key, item in built.items()}
    if type(given) in (list, tuple) and type(built) in (list, tuple) and len(given) == len(built):
        return type(built)(map(_with_instances, given, built))
    return built
