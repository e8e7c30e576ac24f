"""The edit form: controls made from a tool's schema, and the arguments that they stand for.

If a control's text comes back unchanged, the argument keeps its value from the approval request. So
a value that is left alone is never parsed, and a browser cannot change its type, digits or line
ends.
"""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from handrail._contract.contract import Contract, parse_unlogged
from handrail._core.faults import Fault, Path
from handrail._journal.reader import Call
from handrail._json.values import same
from handrail._schema.shape import SECRET_MASK
from handrail.inbox._fields import ABSENT, Field, Shape, changes, describe, label_of_path, value_at
from handrail.inbox._formats import format_of
from handrail.inbox._text import from_field, to_field, to_json

# These limits keep the posted form below `MAX_FORM_BYTES`, whatever its characters.
_MAX_CHARACTERS, _MAX_CONTROLS = 60_000, 450
_KINDS = {str: "string", int: "number", float: "number", bool: "boolean"}
_BOUNDS = {
    "minimum": "at least {}",
    "exclusiveMinimum": "more than {}",
    "maximum": "at most {}",
    "exclusiveMaximum": "less than {}",
    "maxLength": "at most {} characters",
}
_NUMBER = re.compile(r"-?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?")
_TYPES = {"string": "text", "integer": "a whole number", "number": "a number", "array": "a list"}
_TYPES |= {"boolean": "true or false", "object": "an object in braces", "null": "null"}
_FIXED = "with another value the call would never run; put it back, or deny the request"
_ANY_JSON: Contract[Any] = Contract.from_schema({})


@dataclass(slots=True)
class Control:
    """The part of the form for one field.

    Attributes:
        source: The field. Its value is `ABSENT` if the arguments lack it and an edit may add it.
        number: The number that identifies the control within its form.
        kind: "string", "number", "decimal", "secret", "choice", "json", "group" or "kept". A
            "decimal" is a number that is held as text. A "kept" value cannot be edited, because it
            is too long or is a secret that is not a string.
        initial: The control's text before any edit.
        text: The control's text now.
        choices: For a choice, the value that each option's text stands for.
        clearing: What the control's checkbox does, if there is one: "null" or "remove".
        is_fixed: Whether the call's key or `exclusive` value depends on it.
    """

    source: Field
    number: int
    kind: str = "group"
    initial: str = ""
    text: str = ""
    choices: dict[str, Any] = field(default_factory=dict)
    children: list[Control] = field(default_factory=list)
    clearing: str | None = None
    is_cleared: bool = False
    is_fixed: bool = False
    errors: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return f"{'secret' if self.kind == 'secret' else 'value'}.{self.number}"

    @property
    def is_new(self) -> bool:
        return self.source.value is ABSENT

    @property
    def input_mode(self) -> str | None:
        """The keyboard that a phone is to show. Some number pads have no minus sign."""
        if self.kind not in ("number", "decimal") or self.initial.startswith("-"):
            return None
        return "numeric" if _is_whole(self.source.shape) else "decimal"

    @property
    def hint(self) -> str:
        shape = self.source.shape
        if self.is_fixed:
            return "It says which call this is, and cannot be changed."
        if self.kind == "secret":
            return "Leave it empty to keep it as it is."
        if format := format_of(shape):
            return f"Such as {format.example}."
        words = ["JSON"] * (self.kind == "json") + ["a whole number"] * _is_whole(shape)
        for keyword, text in _BOUNDS.items():
            if type(bound := shape.first(keyword)) in (int, float):
                words.append(text.format(str(bound).removesuffix(".0")))
        sentence = ", ".join(words)
        return sentence and f"{sentence[0].upper()}{sentence[1:]}."


class EditForm:
    """The form for one approval request, filled in with what was posted.

    Attributes:
        controls: The controls of the top-level arguments.
        args: The arguments with the posted edits applied.
        changes: How `args` differs from the arguments of the approval request.
        errors: Pairs of (control, message). The control is `None` if the error belongs to none.
    """

    def __init__(self, call: Call, posted: dict[str, str]) -> None:
        self._posted, self._room = posted, _MAX_CHARACTERS
        self._count = 0
        self._by_path: dict[Path, Control] = {}
        self.errors: list[tuple[Control | None, str]] = []
        assert call.asked is not None
        args, schema, self._fixed = call.record.args, call.asked.input_schema, call.fixed
        fields = describe(args, schema)
        is_by_field = isinstance(args, dict) and all(each.value is not args for each in fields)
        whole = Field(("arguments",), args, Shape.of(schema))
        if is_by_field and (fields or whole.shape.listed("properties")):
            self.controls = self._controls(fields, (), args, whole.shape)
            self.args = self._read_all(self.controls, (), dict)
        else:
            self.controls = [self._control(whole, None)]
            self.args = self._read(self.controls[0], ())
        if not same(self.args, args):
            self._check(call)
        self.changes = [] if self.errors else changes(args, self.args, schema)

    def _controls(self, fields: list[Field], path: Path, value: Any, shape: Shape) -> list[Control]:
        """Return a control for each of `fields`, the members of the object or list `value`.

        Add empty controls for what an edit may add: each absent property, or one more list item.
        """
        if isinstance(value, list):
            # A masked secret is matched to its real value by position. So no item may be added to,
            # or removed from, a list that holds a secret.
            is_fixed = SECRET_MASK in json.dumps(value) or shape.first("prefixItems") is not None
            steps: list[Any] = [] if is_fixed else [len(value)]
            removable = set() if is_fixed else {each.path[-1] for each in fields}
        else:
            steps = [key for key in dict.fromkeys(shape.listed("properties")) if key not in value]
            optional = (each for each in fields if each.key not in shape.listed("required"))
            # An argument that has a default cannot be removed. The tool would then run with that
            # default, which the reviewer did not see.
            removable = {each.path[-1] for each in optional if each.shape.first("default") is None}
        fields = fields + [Field((*path, step), ABSENT, shape.child(step)) for step in steps]
        return [
            self._control(each, "remove" if each.path[-1] in removable else None)
            for each in fields
            if each.value is not ABSENT or self._count < _MAX_CONTROLS // 2
        ]

    def _control(self, source: Field, clearing: str | None) -> Control:
        value, shape = source.value, source.shape
        self._count += 1
        if source.key and "null" in shape.listed("type"):
            clearing = None if value is None or value is ABSENT else "null"
        control = Control(
            source, self._count, clearing=clearing, is_fixed=source.path in self._fixed
        )
        control.is_cleared = bool(clearing and self._posted.get(f"clear.{control.number}"))
        if source.children is not None or value == []:
            control.children = self._controls(source.children or [], source.path, value, shape)
            return control
        control.kind = _kind(value, shape)
        has_text = not (value is ABSENT or value is None or control.kind == "secret")
        control.initial = _as_text(value, control.kind) if has_text else ""
        if control.kind == "choice":
            options = shape.choices or [True, False]
            control.choices = {_as_text(each, "choice"): each for each in options}
            control.choices = {control.initial: value} | control.choices
        if len(control.initial) > self._room:
            control.kind, control.initial = "kept", ""
        self._room -= len(control.initial)
        is_sent = control.kind != "kept" and control.name in self._posted
        control.text = self._posted[control.name] if is_sent else control.initial
        return control

    def _read_all(self, controls: list[Control], path: Path, container: type) -> Any:
        parts: dict[Any, Any] = {}
        for control in controls:
            step = len(parts) if container is list else control.source.path[-1]
            if (value := self._read(control, (*path, step))) is not ABSENT:
                parts[step] = value
        return list(parts.values()) if container is list else parts

    def _read(self, control: Control, path: Path) -> Any:
        """Return the edited value of `control`, or `ABSENT` if the value is to be left out.

        `path` is where the value will be in the edited arguments.
        """
        value = control.source.value
        self._by_path[path] = control
        if control.is_cleared:
            return None if control.clearing == "null" else ABSENT
        if control.kind == "group":
            return self._read_all(control.children, path, type(value))
        if control.text == control.initial:
            return value
        try:
            return _parse(control)
        except ValueError as error:
            self._add_error(control, str(error))
            return value

    def _check(self, call: Call) -> None:
        """Attach each fault for which the edit would be refused to the nearest control."""
        faults = {fault.path: in_plain_words(fault) for fault in call.faults_of(self.args)}
        for path in self._fixed:
            if not same(value_at(self.args, path), value_at(call.record.args, path)):
                faults[path] = _FIXED
        for where, message in faults.items():
            paths = (where[:end] for end in range(len(where), -1, -1))
            path = next((path for path in paths if path in self._by_path), ())
            within = label_of_path(where[len(path) :])
            self._add_error(self._by_path.get(path), f"{within}: {message}" if within else message)

    def _add_error(self, control: Control | None, message: str) -> None:
        self.errors.append((control, message))
        if control:
            control.errors.append(message)


def read_json(text: str) -> Any:
    """Return the value of JSON that a person typed, or raise `ValueError` with advice."""
    result = parse_unlogged(_ANY_JSON, text, repair=False)
    if not result.success:
        raise ValueError("write JSON, with text in double quotes, and every bracket closed")
    return result.data


def in_plain_words(fault: Fault) -> str:
    """Return a fault's message, which was written for a model, as a person would put it."""
    message = fault.message
    if found := re.match(r"expected (?:an )?(\w+)", message):
        return f"write {_TYPES.get(found[1], found[1])}"
    if message.startswith("must match the pattern"):
        return "this is not in the form that the tool takes; write it as the original is written"
    message = re.sub(r"(?<=[0-9])\.0\b", "", message).replace("greater than", "more than")
    by_kind = {"missing": "this is needed", "extra": "the tool does not know this"}
    return by_kind.get(fault.kind) or re.sub("^must ", "it must ", message)


def _kind(value: Any, shape: Shape) -> str:
    """Return which kind of form control edits `value`.

    Choose by the value's type, or by the schema's type if the value is absent or null.
    """
    if value == SECRET_MASK or shape.first("writeOnly"):
        return "secret" if isinstance(value, str) or "string" in shape.listed("type") else "kept"
    if shape.choices:
        return "choice"
    types = {"number" if each == "integer" else each for each in shape.listed("type")} - {"null"}
    is_empty = value is ABSENT or value is None
    if _is_decimal(shape) and (is_empty or isinstance(value, str)):
        return "decimal"
    if not is_empty:
        types = {_KINDS.get(type(value))}
    elif types == {"string", "number"}:
        types = {"string"}
    kind = types.pop() if len(types) == 1 else None
    return {"string": "string", "number": "number", "boolean": "choice"}.get(kind or "", "json")


def _as_text(value: Any, kind: str) -> str:
    if kind in ("string", "decimal"):
        return to_field(value)
    return to_json(value, indent=2 if kind == "json" else None)


def _parse(control: Control) -> Any:
    text, shape = control.text, control.source.shape
    match control.kind:
        case "secret":
            return text
        case "choice" if text in control.choices:
            return control.choices[text]
        case "choice":
            raise ValueError("choose one of the options")
        case "number":
            return _parse_number(text.strip(), control.source.value, shape)
        case "decimal":
            return _checked_number(text.strip())
        case "json":
            return read_json(text)
    format = format_of(shape)
    if (format or shape.first("pattern")) and control.initial == control.initial.strip():
        text = text.strip()
    if format:
        format.check(text)
    return from_field(text)


def _parse_number(text: str, old: Any, shape: Shape) -> int | float:
    if re.fullmatch("-?[0-9]{1,300}", text):
        is_float = isinstance(old, float) and float(text) == int(text)
        return float(text) if is_float else int(text)
    if _is_whole(shape):
        raise ValueError("write a whole number, with digits only")
    _checked_number(text)
    if Decimal(repr(float(text))) != Decimal(text):
        raise ValueError("this number has more digits than can be kept")
    return float(text)


def _checked_number(text: str) -> str:
    if found := re.fullmatch("(-?[0-9]{1,20}),([0-9]{1,2})", text):
        raise ValueError(f"write a point in place of the comma: {found[1]}.{found[2]}")
    if not _NUMBER.fullmatch(text):
        raise ValueError("write a number such as 1250.75, with no comma or unit")
    return text


def _is_decimal(shape: Shape) -> bool:
    """Return whether the schema takes a number, or text that holds one."""
    is_either = set(shape.listed("type")) - {"null"} == {"string", "number"}
    return (is_either and bool(shape.first("pattern"))) or shape.first("format") == "decimal"


def _is_whole(shape: Shape) -> bool:
    return set(shape.listed("type")) - {"null"} == {"integer"}
