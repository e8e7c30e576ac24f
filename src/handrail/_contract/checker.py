"""Decides whether one JSON value meets a contract. Every way in ends here."""

from __future__ import annotations

from decimal import Decimal
from functools import cached_property
from typing import Any, Literal

from jiter import from_json
from pydantic_core import ValidationError, to_json

from handrail._contract.numbers import NumberGate, settle
from handrail._contract.pydantic.types import faults_of
from handrail._contract.pydantic.unions import builder
from handrail._contract.specs import Shape
from handrail._core.errors import DefinitionError
from handrail._core.faults import Path, Refused
from handrail._json.fast import has_long_number
from handrail._json.values import Limits, encode_value
from handrail._schema.close import closed
from handrail._schema.graph import Node, SchemaGraph, copy_json
from handrail._schema.validator import SchemaValidator

Extra = Literal["forbid", "ignore"] | None
Repairs = tuple[str, ...]
Checked = tuple[Any, Any, Repairs]  # The typed value, its JSON snapshot, and the repairs.

_AS_TEXT = object()


class Checker:
    """Its methods raise `Refused`, or whatever one of the user's own validators raises."""

    def __init__(self, shape: Shape, extra: Extra, formats: bool, limits: Limits) -> None:
        if extra not in (None, "forbid", "ignore"):
            raise DefinitionError('extra must be "forbid", "ignore" or None')
        if not isinstance(limits, Limits):
            raise DefinitionError("limits must be a handrail.Limits")
        self.shape = shape
        self.extra = extra or ("forbid" if shape.closed_by_default else None)
        self.formats = formats
        self.limits = limits
        self.python = shape.python
        self.keep_digits = bool(shape.python and shape.python.holds_decimals)

        self.gate = self._compile(shape.enforced)  # First as written: closing assumes it is sound.
        self.open_gate = self.gate
        self.schema = shape.advertised
        if self.extra:
            self.gate = self._compile(closed(shape.enforced))
        if self.extra == "forbid":
            self.schema, self.open_gate = closed(shape.advertised), self.gate
        self.is_valid = self.open_gate.is_valid
        self._builder = builder(shape.python, formats) if shape.python else None
        self._is_plain = bool(shape.python and shape.python.is_plain)
        self._drops_keys = self.extra == "ignore"

    def _compile(self, schema: Node | bool) -> SchemaValidator:
        return SchemaValidator(schema, formats=self.formats, keywords=self.shape.keywords)

    @cached_property
    def declared(self) -> frozenset[str]:
        return SchemaGraph(self.schema).declared

    @cached_property
    def _numbers(self) -> NumberGate:
        return NumberGate(copy_json(self.gate.schema), self.formats, self.shape.keywords)

    def check_value(self, value: Any) -> Checked:
        """Check a decoded value, which is neither changed nor kept."""
        raw = encode_value(value, self.limits)
        delicate = self.keep_digits or (self.python is not None and has_long_number(raw))
        return self.check_parsed(from_json(raw), raw, delicate, ())

    def check_parsed(
        self, value: Any, raw: bytes | None, delicate: bool, repairs: Repairs
    ) -> Checked:
        """Check a value fresh from the reader. `raw` is its JSON text, if that is at hand."""
        written = value
        if delicate:
            value = settle(written)
        if not self.is_valid(value):
            raise Refused(*self.open_gate.faults(value))
        if self._drops_keys and not self.gate.is_valid(value):
            extras = {fault.path for fault in self.gate.faults(value) if fault.kind == "extra"}
            written, value, raw = _without(written, extras), _without(value, extras), None
            repairs = (*repairs, "extra_keys_dropped")
            if not self.gate.is_valid(value):
                raise Refused(*self.gate.faults(value))
        for_python = value if self._is_plain else _AS_TEXT
        if delicate and (decimals := self._numbers.decimal_places(written)):
            value, raw = settle(written, decimals), None
            if self.python and self.python.decimal_beside_str:
                for_python = settle(written, decimals, Decimal)
        if raw is None:
            raw = to_json(value)
        if self._builder is None:
            return value, raw, repairs
        try:
            # Lax, as the schema has refused every coercion. From text unless that makes no
            # difference, so that a union picks the branch whose JSON form this is.
            if for_python is _AS_TEXT:
                return self._builder.validate_json(raw, strict=False), raw, repairs
            return self._builder.validate_python(for_python, strict=False), raw, repairs
        except ValidationError as error:
            faults = faults_of(error, value)
        raise Refused(*faults)


def _without(value: Any, dropped: set[Path], path: Path = ()) -> Any:
    if type(value) is dict:
        places = ((key, (*path, key)) for key in value)
        return {key: _without(value[key], dropped, at) for key, at in places if at not in dropped}
    if type(value) is list:
        return [_without(item, dropped, (*path, index)) for index, item in enumerate(value)]
    return value
