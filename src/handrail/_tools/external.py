"""A tool that a framework advertises and runs: JSON goes in, and a framework's value comes out."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, is_dataclass
from functools import cache
from typing import Any, NamedTuple, get_args, get_origin

from pydantic import BaseModel, RootModel, SecretStr, ValidationError
from pydantic_core import to_json

from handrail._contract.checker import Checked
from handrail._contract.contract import Contract, as_contract, outputs_of
from handrail._contract.outputs import Outputs
from handrail._contract.pydantic.types import faults_of
from handrail._core.errors import DefinitionError, ToolError
from handrail._core.faults import Fault
from handrail._core.outcomes import CRASHES, CallStopped
from handrail._json.values import DEEPEST, Limits
from handrail._policy.copying import duplicate, fields_of
from handrail._policy.equality import as_json
from handrail._runtime.offload import is_async
from handrail._runtime.waiting import on_new_loop
from handrail._schema.graph import Node
from handrail._schema.normalize import NormalSchema
from handrail._schema.shape import Shape
from handrail._tools.signature import read_signature
from handrail._tools.tool import Tool

_FRAMEWORKS = ("agents", "google", "langchain", "langgraph", "pydantic_ai", "strands")
_RESULT_LIMITS = Limits(max_bytes=256 * 2**20, max_depth=DEEPEST)
# If a result has more than its value, the journal stores it under these two keys.
PACKED_KEYS = _VALUE, _EXTRA = "handrail/value", "handrail/extra"
_MARKS = {"read_only", "idempotent"}
_ABSENT: Any = object()


@dataclass(frozen=True, slots=True)
class ExternalTool:
    """A tool as its framework advertises it, for `Gate.call`.

    Args:
        name: The name that the model calls.
        input_schema: The JSON Schema of its arguments.
        description: What the model is told of the tool. A reviewer is shown it too.
        function: The user's function, if it is known. Results must meet its return annotation. If
            it is sync and outlasts its `timeout`, its late result settles the call.
        hints: An MCP tool's annotations. Unless the options make the tool sensitive, its
            `readOnlyHint` and `idempotentHint` count as `read_only` and `idempotent`.
        returns_pair: Whether the function returns its result together with an artifact.
        output_schema: An MCP tool's. What it marks as `format: password` is not stored.
    """

    name: str
    input_schema: Mapping[str, Any]
    description: str = ""
    function: Callable[..., Any] | None = None
    hints: Mapping[str, Any] | None = None
    returns_pair: bool = False
    output_schema: Mapping[str, Any] | None = None


class Returned(NamedTuple):
    """What the `run` of `Gate.call` returns, if its framework is to be given more than the value.

    Attributes:
        output: What the framework is to be given.
        value: The result inside `output`, which checks and rules see.
        is_special: Whether `output` is one of the framework's special values, to which no
            annotation applies.
        extra: Returns the further JSON that is needed, beside the value, to rebuild `output`.
    """

    output: Any
    value: Any
    is_special: bool = False
    extra: Callable[[], Any] | None = None


class _Arguments(dict[str, Any]):
    """The values that the tool will get, as JSON in one spelling, with secrets wrapped.

    Attributes:
        text: The JSON from which the framework makes those values. It lacks the fixed defaults,
            because a tool may check which arguments the model really gave.
    """

    text: bytes

    def __deepcopy__(self, memo: object) -> _Arguments:
        copied = _Arguments(duplicate(dict(self)))
        copied.text = self.text
        return copied


class CompiledTool(Tool):
    """An `ExternalTool` in the pipeline. `bound_to` makes the copy that serves one call."""

    can_run_alone = False
    _validate: Callable[[str], Any] | None = None

    def __init__(self, function: Callable[..., Any], *, input: Any, **options: Any) -> None:
        self.external: ExternalTool = input
        self._has_own_output = options.get("output") is not None
        output = options["output"] if self._has_own_output else _annotated_result(input)
        self._is_typed = output is not None
        self._normal = NormalSchema(input.input_schema)
        options |= {"description": input.description, "output": Any if output is None else output}
        super().__init__(function, input=Contract.from_schema(self._normal.schema), **options)
        if input.output_schema and not self.result_shape.has_secrets:
            self.result_shape = Shape(dict(input.output_schema))
        policy, hints = self.policy, input.hints or {}
        # A server's hint is trusted only where the program has asked for no care and no retry.
        if not (policy.is_sensitive or policy.attempts > 1 or _MARKS & options.keys()):
            policy.read_only = hints.get("readOnlyHint") is True
            policy.idempotent = policy.read_only or hints.get("idempotentHint") is True
        self.counts_jobs = policy.max_concurrency is not None
        self.data_to_record = lambda data: unpack(data)[0]
        # A replay gives plain JSON, so only this copy keeps the result's type.
        self._typed, self.output_schemas = copy(self), self.output_schemas
        self.outputs = _any_json()
        self.names_are_checked = True  # The gate does that, because it knows the other tools.

    def standalone(self) -> Tool:
        with suppress(DefinitionError):  # The function may need its framework's context.
            if function := self.external.function:
                return Tool(function, name=self.name, output=Any)
        return super().standalone()

    def bound_to(
        self, start: Callable[[str], Any], validate: Callable[[str], Any] | None, awaits: bool
    ) -> CompiledTool:
        """Return the tool for one call. Both functions are given the arguments as JSON text."""
        bound, function = object.__new__(CompiledTool), self.external.function
        vars(bound).update(vars(self), _validate=validate, is_async=awaits)
        bound.function = lambda arguments: start(arguments.text.decode())
        if awaits and self.policy.timeout and function and not is_async(function):
            # Cancelling would not stop a sync function, but would lose its result. On a loop of
            # its own, the framework's call can outlast the run and still settle its record.
            bound.function = lambda arguments: on_new_loop(start(arguments.text.decode()))
            bound.is_async = False
        return bound

    def check_arguments(self, args: object, repair: bool) -> Checked:
        sent, text, repairs = super().check_arguments(args, repair)
        values = filled = self.shape.filled(sent)
        given = self._normal.omit_null_defaults(sent) if self._normal.has_null_defaults else sent
        to_run = text if given is sent else to_json(given)
        if self._validate:
            values = _as_validated(filled, self._validated(to_run, sent), self.shape)
            if (pinned := _with_made_defaults(given, filled, values)) != given:
                try:
                    to_run = super().check_arguments(pinned, False)[1]
                except CallStopped:  # A default need not meet the schema: a time may lack its zone.
                    values = _with_keys_of(filled, values)
        arguments = _Arguments(self.shape.with_secrets(self.shape.spelled(values), _as_secret))
        arguments.text = to_run
        return arguments, text, repairs

    def _validated(self, text: bytes, sent: Any) -> Any:
        assert self._validate is not None
        try:
            return self._validate(text.decode())
        except ValidationError as error:
            faults = tuple(faults_of(error, sent))
        except (ValueError, ToolError) as error:
            faults = (Fault((), "constraint", str(error)),)
        except CRASHES as error:
            raise CallStopped("internal", "did not run, because a validator crashed.") from error
        reason = "did not run, because its arguments were refused:"
        raise CallStopped("input_validation", reason, faults=faults)

    def values(self, arguments: Any) -> Any:
        return dict(arguments)

    def other_keys(self, arguments: Any) -> list[str]:
        if not self.policy.key:
            return []
        as_sent = self.shape.filled(json.loads(arguments.text))
        return super().other_keys(self.shape.with_secrets(as_sent, _as_secret))

    def check_result(self, arguments: Any, returned: Any) -> tuple[Any, Any]:
        _, value, is_special, extra = (
            returned if isinstance(returned, Returned) else Returned(returned, returned)
        )
        if self._has_own_output or (self._is_typed and not is_special):
            snapshot = self._check_typed(arguments, value)
        elif self.policy.ensure or self.policy.max_result_bytes:
            snapshot = super().check_result(arguments, json.loads(_encode(value)))[1]
        else:
            snapshot = _encode(value)
        # The framework's own form of a result could not be masked, so none with a secret is kept.
        if extra and not (self.result_shape.has_secrets or _holds_secret(returned.output)):
            with suppress(Exception):  # If there is no such form, a replay has only the value.
                snapshot = to_json({_VALUE: json.loads(snapshot), _EXTRA: extra()})
        return returned, snapshot

    def _check_typed(self, arguments: Any, value: Any) -> Any:
        try:
            return Tool.check_result(self._typed, arguments, value)[1]
        except CallStopped as stop:
            python = self._typed.outputs.python
            has_any = python is None or any(part["type"] == "any" for part in python.parts)
            if stop.category != "output_validation" or not has_any:
                raise
        # A bare `dict` may hold objects with no JSON form, which a framework shows as text.
        return Tool.check_result(self._typed, arguments, json.loads(_encode(value)))[1]


def unpack(stored: Any) -> tuple[Any, Any]:
    """Split a stored result into `(value, JSON from Returned.extra or None)`."""
    if isinstance(stored, dict) and stored.keys() == {_VALUE, _EXTRA}:
        return stored[_VALUE], stored[_EXTRA]
    return stored, None


def _as_validated(sent: Any, value: Any, shape: Shape, schemas: Sequence[Node] = ()) -> Any:
    """Return a validated value as JSON, whatever its serializers would hide or change.

    Where a validator has put an object in place of what was `sent`, such as a database's row in
    place of its id, that stays as it was sent.
    """
    schemas = schemas or shape.root
    if isinstance(value, RootModel):
        value = value.root
    if (fields := _fields_by_alias(value, sent)) is not None:
        if not isinstance(sent, dict) and sent not in (None, _ABSENT):
            return sent
        before = sent if isinstance(sent, dict) else {}
        listed = {key for node in schemas for key in node.get("properties", ())}
        if not listed and len(fields) == len(before):  # The keys of a mapping are values too.
            before = dict(zip(fields, before.values(), strict=True))
        found = {
            key: _as_validated(before.get(key, _ABSENT), item, shape, shape.under(schemas, key))
            for key, item in fields.items()
            if key in before or key in listed
        }
        return before | {key: item for key, item in found.items() if item is not _ABSENT}
    if isinstance(value, list | tuple) and isinstance(sent, list) and len(sent) == len(value):
        return [_as_validated(*pair, shape, schemas) for pair in zip(sent, value, strict=True)]
    secrets: list[Any] = []
    with suppress(ValueError):
        plain = as_json(value, secrets, None)
        return _as_secret(value) if secrets else plain
    return sent


def _fields_by_alias(value: Any, sent: Any = None) -> dict[str, Any] | None:
    if isinstance(value, dict):
        return dict(zip(as_json(dict.fromkeys(value)), value.values(), strict=False))
    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        aliases = {
            name: field.validation_alias or field.alias
            for name, field in fields.items()
            if not (isinstance(sent, dict) and name in sent)
        }
        return {
            alias if isinstance(alias := aliases.get(name), str) else name: item
            for name, item in value
        }
    return fields_of(value) if is_dataclass(value) else None


def _with_made_defaults(sent: Any, filled: Any, values: Any) -> Any:
    """Return `sent` with the defaults that validation has made, such as a random id.

    The framework validates the arguments again, and must not make others.
    """
    if all(type(part) is list and len(part) == len(sent) for part in (sent, filled, values)):
        return list(map(_with_made_defaults, sent, filled, values))
    if not all(type(part) is dict for part in (sent, filled, values)):
        return sent
    made = {
        key: value
        for key, value in values.items()
        if value and filled.get(key) is None and not _holds_secret(value)
    }
    given = {key: _with_made_defaults(sent[key], filled[key], values.get(key)) for key in sent}
    return made | given if sent.keys() <= values.keys() else given


def _with_keys_of(sent: Any, values: Any) -> Any:
    if type(sent) is type(values) is list and len(sent) == len(values):
        return list(map(_with_keys_of, sent, values))
    if type(sent) is type(values) is dict and sent.keys() <= values.keys():
        return {key: _with_keys_of(sent[key], values[key]) for key in sent}
    return values


def _as_secret(value: Any) -> Any:
    if hasattr(value, "get_secret_value"):
        return value
    if isinstance(value, list | tuple | set | frozenset):
        return list(map(_as_secret, value))
    return SecretStr(value)


def _holds_secret(value: Any, depth: int = 0) -> bool:
    if isinstance(value, str | int | float | bytes | None):
        return False
    if hasattr(value, "get_secret_value") or depth > 50:
        return True
    parts: Iterable[Any] = ()
    if isinstance(value, Mapping):
        parts = value.values()
    elif isinstance(value, list | tuple | set | frozenset):
        parts = value
    elif fields := _fields_by_alias(value):
        parts = fields.values()
    return any(_holds_secret(part, depth + 1) for part in parts)


def _encode(value: Any) -> bytes:
    """Return any object as JSON. What has no JSON form becomes text, as it does for the model."""
    try:
        return to_json(value, fallback=str, bytes_mode="base64", inf_nan_mode="strings")
    except ValueError:
        return to_json(ascii(value))


@cache
def _any_json() -> Outputs:
    return outputs_of(Contract.from_schema(True, limits=_RESULT_LIMITS))


def _annotated_result(tool: ExternalTool) -> Contract[Any] | None:
    """Return the contract of the function's return annotation, if that can be one."""
    with suppress(DefinitionError):
        annotation = read_signature(tool.function).output_type() if tool.function else Any
        if tool.returns_pair:
            annotation = get_args(annotation)[0] if get_origin(annotation) is tuple else Any
        if annotation is not Any and not _is_for_the_framework(annotation):
            contract = Contract(as_contract(annotation), limits=_RESULT_LIMITS)
            outputs_of(contract)
            return contract
    return None


def _is_for_the_framework(annotation: Any) -> bool:
    """Return whether an annotation names bytes, or a class of a framework, such as `Command`."""
    kind = get_origin(annotation) or annotation
    package = str(getattr(kind, "__module__", "")).partition(".")[0]
    return (
        kind is bytes
        or package.removesuffix("_core") in _FRAMEWORKS
        or any(map(_is_for_the_framework, get_args(annotation)))
    )
