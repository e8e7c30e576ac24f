"""The public API of contracts: `Contract`, its `Reader`, and `parse`."""

from __future__ import annotations

from functools import cached_property
from time import perf_counter
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from pydantic_core import PydanticSerializationError, to_json

from handrail._contract import specs
from handrail._contract.checker import Checker, Extra
from handrail._contract.outputs import Outputs
from handrail._contract.read import read
from handrail._contract.unwrap import unwrapper_of
from handrail._core.errors import DefinitionError
from handrail._core.faults import Refused
from handrail._core.logging import logging_on, record
from handrail._core.results import Failure, Result, failed, succeeded
from handrail._json.values import Limits, NotJson
from handrail._schema.graph import as_dict

if TYPE_CHECKING:
    from handrail._streaming.early_check import EarlyCheck
    from handrail._streaming.event_builder import ItemCheck
    from handrail._streaming.events import Event

T = TypeVar("T")

_LIMITS = Limits()
_CACHED_SPECS = 512
_cache: dict[object, Contract[Any]] = {}


class Contract(Generic[T]):
    """A spec, compiled once. A contract can be passed wherever a spec can.

    Args:
        spec: A Python type, a shorthand dict such as `{"total": "int"}`, a JSON Schema dict, or
            another contract, whose options are kept unless they are given again.
        extra: What happens to unknown keys: "forbid" refuses them and "ignore" drops them. `None`
            refuses them for a type or shorthand, and takes a JSON Schema as written.
        formats: Whether to check `format` keywords.
        limits: The largest and deepest value to accept.

    Raises:
        DefinitionError: If the spec cannot be enforced, or an option is invalid.

    Example:
        >>> point = Contract({"x": "int", "y": "int"}, extra="ignore")
        >>> point.parse('{"x": 1, "y": 2, "z": 3}').data
        {'x': 1, 'y': 2}
    """

    @overload
    def __init__(
        self,
        spec: type[T] | Contract[T],
        *,
        extra: Extra = ...,
        formats: bool = ...,
        limits: Limits = ...,
    ) -> None: ...
    @overload
    def __init__(
        self: Contract[Any],
        spec: object,
        *,
        extra: Extra = ...,
        formats: bool = ...,
        limits: Limits = ...,
    ) -> None: ...
    def __init__(
        self, spec: object, *, extra: Extra = None, formats: bool = True, limits: Limits = _LIMITS
    ) -> None:
        if isinstance(spec, Contract):
            inner = spec._checker
            spec, extra, formats = spec._spec, extra or inner.extra, formats and inner.formats
            limits = inner.limits if limits is _LIMITS else limits
        self._spec: object = spec
        if isinstance(spec, specs.Shape):
            shape = spec
        elif isinstance(spec, dict):
            shape = self._spec = specs.from_dict(spec)
        else:
            shape = specs.from_python(spec)
        self._checker: Checker = Checker(shape, extra, formats, limits)

    @classmethod
    def from_schema(
        cls,
        schema: dict[str, Any] | bool,
        *,
        extra: Extra = None,
        formats: bool = True,
        limits: Limits = _LIMITS,
    ) -> Contract[Any]:
        """Return the contract for a JSON Schema, even one that `Contract` would not recognize.

        Args:
            schema: A JSON Schema of draft 4 or later. It may be `{}` or a boolean.
            extra: "forbid" refuses unknown keys, "ignore" drops them, and `None` takes the schema
                as written.
            formats: Whether to check `format` keywords.
            limits: The largest and deepest value to accept.

        Raises:
            DefinitionError: If the schema is invalid, or refers to another document.
        """
        return cls(specs.from_schema(schema), extra=extra, formats=formats, limits=limits)

    @property
    def schema(self) -> dict[str, Any]:
        """The JSON Schema that is enforced. Each access returns a new copy."""
        return as_dict(self._checker.schema)

    def validate(self, value: object) -> Result[T]:
        """Check a value that is already decoded. Bad data never raises.

        Args:
            value: JSON as dicts, lists and scalars, or an instance of the contract's Python type.

        Returns:
            A `Success` with the typed value, or a `Failure` with the faults.
        """
        started = perf_counter()
        result: Result[T]
        try:
            try:
                data, snapshot, repairs = self._checker.check_value(value)
            except NotJson:
                data, snapshot, repairs = self._outputs.check(value)
            result = succeeded(data, snapshot, repairs, started)
        except Exception as error:
            result = refusal(error, "The value was refused:", started)
        if logging_on():
            record(result, "validate", self._checker.shape.name, self._checker.declared)
        return result

    def parse(self, text: str, *, repair: bool = True) -> Result[T]:
        """Read a model's reply and check it. Bad data never raises.

        Args:
            text: The reply.
            repair: Whether to accept slips that have only one reading, such as a code fence or a
                trailing comma. If false, the text must be one plain JSON document.

        Returns:
            A `Success` with the typed value, or a `Failure` with the faults.

        Raises:
            DefinitionError: If `text` is not a str.
        """
        result = self._parse(text, repair)
        if logging_on():
            record(result, "parse", self._checker.shape.name, self._checker.declared)
        return result

    def reader(self) -> Reader[T]:
        """Return a `Reader` for one reply that arrives in pieces."""
        return Reader(self)

    def _parse(self, text: str, repair: bool) -> Result[T]:
        """Do all that `parse` does, except write the log record."""
        started = perf_counter()
        if not isinstance(text, str):
            raise DefinitionError(
                f"parse takes a str, not {type(text).__name__}; for a decoded value, use validate"
            )
        try:
            data, snapshot, repairs = read(self._checker, text, repair)
        except Exception as error:
            return refusal(error, "The reply was refused:", started, text)
        return succeeded(data, snapshot, repairs, started, text)

    @cached_property
    def _outputs(self) -> Outputs:
        return Outputs(self._checker)

    @cached_property
    def _stream_checks(self) -> tuple[EarlyCheck, ItemCheck | None]:
        from handrail._contract.items import item_check
        from handrail._streaming.early_check import EarlyCheck

        checker = self._checker
        return EarlyCheck(checker.validator.schema, checker.formats), item_check(checker)

    def __reduce__(self) -> tuple[Any, ...]:
        checker = self._checker  # Compiled validators do not pickle, so they are made again.
        return _rebuild, (self._spec, checker.extra, checker.formats, checker.limits)

    def __repr__(self) -> str:
        return f"Contract({self._checker.shape.name or '…'})"


class Reader(Generic[T]):
    """Reads one reply as it arrives, and reports its progress as events.

    Args:
        contract: What the reply must meet. `contract.reader()` is the usual way to get a reader.

    Example:
        >>> reader = Contract(list[int]).reader()
        >>> events = reader.feed("[1, ") + reader.feed("2]")
        >>> reader.finish().data
        [1, 2]
    """

    def __init__(self, contract: Contract[T]) -> None:
        from handrail._streaming.reader import EventReader  # Not loaded until a reply is streamed.

        self._contract = contract
        limits, unwrapper = contract._checker.limits, unwrapper_of(contract._checker)
        self._events = EventReader(
            *contract._stream_checks, limits, unwrapper.wrapper_keys, unwrapper.asks_for_calls
        )
        self._result: Result[T] | None = None

    def feed(self, chunk: str) -> list[Event]:
        """Read the next piece of the reply, in time proportional to its length.

        Args:
            chunk: The next characters of the reply. It may be cut anywhere.

        Returns:
            The `Delta`, `Value`, `Item`, `Invalid` and `Restart` events that the piece caused.

        Raises:
            DefinitionError: If `chunk` is not a str, or `finish` has been called.
        """
        if not isinstance(chunk, str) or self._result is not None:
            raise DefinitionError("feed takes a str, and only until finish is called")
        return self._events.feed(chunk)

    def snapshot(self) -> Any:
        """Return the document so far as plain JSON, or `None` if it has not begun.

        The snapshot is not validated, and leaves out a number that is not finished.
        """
        return self._events.snapshot()

    def finish(self) -> Result[T]:
        """End the reply, and return exactly what `parse` returns for all that was fed."""
        if self._result is None:
            self._result = self._contract.parse(self._events.text())
        return self._result


def checker_of(contract: Contract[Any]) -> Checker:
    """Return the checker of JSON input, for other packages of handrail."""
    return contract._checker


def outputs_of(contract: Contract[Any]) -> Outputs:
    """Return the checker of Python objects, for other packages of handrail."""
    return contract._outputs


def parse_unlogged(contract: Contract[T], text: str, repair: bool) -> Result[T]:
    """Parse `text` without writing a log record, for operations that write their own."""
    return contract._parse(text, repair)


def _rebuild(spec: object, extra: Extra, formats: bool, limits: Limits) -> Contract[Any]:
    return Contract(spec, extra=extra, formats=formats, limits=limits)


def refusal(error: Exception, heading: str, started: float, raw: str | None = None) -> Failure:
    """Return the failure for what a check raised: its faults, or a crash in a user's validator."""
    if isinstance(error, Refused):
        return failed("output_validation", heading, started, faults=error.faults, raw=raw)
    return failed("internal", "A validator crashed.", started, exception=error, raw=raw)


def as_contract(spec: object) -> Contract[Any]:
    """Return the contract for a spec, which is compiled on first use and then cached."""
    if isinstance(spec, Contract):
        return spec
    try:
        key = spec if isinstance(spec, type) else _key_of(spec)
        contract = _cache.get(key)
    except (TypeError, PydanticSerializationError):
        return Contract(spec)
    if contract is None:
        if len(_cache) >= _CACHED_SPECS:
            _cache.clear()
        contract = _cache[key] = Contract(spec)
    return contract


def _key_of(spec: object) -> object:
    # The spec itself is not enough: `int | str` equals `str | int`, and a dict may be changed.
    return to_json(spec) if isinstance(spec, dict) else (spec, repr(spec))


@overload
def parse(text: str, spec: type[T] | Contract[T], *, repair: bool = ...) -> Result[T]: ...
@overload
def parse(text: str, spec: object, *, repair: bool = ...) -> Result[Any]: ...
def parse(text: str, spec: object, *, repair: bool = True) -> Result[Any]:
    """Read a model's reply and check it against a spec. Bad data never raises.

    Args:
        text: The reply.
        spec: A Python type, a shorthand dict such as `{"total": "int"}`, a JSON Schema dict or a
            `Contract`. It is compiled on first use.
        repair: Whether to accept slips that have only one reading, such as a code fence or a
            trailing comma. If false, the text must be one plain JSON document.

    Returns:
        A `Success` with the typed value, or a `Failure` with the faults.

    Raises:
        DefinitionError: If the spec cannot be enforced, or `text` is not a str.

    Example:
        >>> result = parse('Here you are: {"total": 12,}', {"total": "int"})
        >>> result.data, result.meta.repairs
        ({'total': 12}, ('prose', 'trailing_comma'))
    """
    return as_contract(spec).parse(text, repair=repair)
