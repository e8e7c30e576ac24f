"""Finds what a compiled expression reads and compares.

The library shows its syntax tree only as a protocol buffer, `cel.expr.CheckedExpr`. The numbers
below are the field numbers of that message.
"""

from __future__ import annotations

import struct
from collections import defaultdict
from typing import Any, NamedTuple

# A variable and the keys under it, such as ("args", "lines", "price"). It has no list indexes.
Path = tuple[str, ...]
# In a path, this stands for what a loop takes in turn: a list's items, or a map's keys.
EACH = "\0"
_Fields = defaultdict[int, list[Any]]

# Each operator is renamed to a function of the same length, in `values.py` or `comparing.py`.
ARITHMETIC = {"_+_": "add", "_-_": "sub", "_*_": "mul", "_/_": "div"}
_EQUALITY = {"_==_": "same", "_!=_": "diff", "@in": "mem"}
_ORDER = ("_<_", "_<=_", "_>_", "_>=_")
_NUMERIC = (*_EQUALITY, *_ORDER, *ARITHMETIC, "_%_")
# The work of these grows with the product of the sizes of their operands.
_QUADRATIC = ("contains", "indexOf", "lastIndexOf", "join", "matches", "replace", "split")
_CONSTANT, _NAME, _SELECT, _CALL, _LIST, _MAP, _LOOP = range(3, 10)
_DYNAMIC, _PRIMITIVE = 1, 3  # The primitive types 2 to 4 are int, uint and double.


class _Operand(NamedTuple):
    """A part of an expression: a path, or constants, or something that is made from `reads`."""

    path: Path | None = None
    constants: tuple[Any, ...] = ()
    reads: frozenset[Path] = frozenset()
    is_list: bool = False


class Syntax:
    """The facts about one expression.

    Attributes:
        paths: What it reads.
        tested: The paths that it tests with `has`.
        numeric: The paths that it compares or computes with a number, or with what may be one.
        compared: Each path and constant that it tests for equality.
        ordered: Each path and constant that it tests for order.
        doubles: Its constants that are doubles.
        repeated: The paths that a loop reads again on every turn.
        products: The pairs of paths whose sizes multiply in its cost.
        depth: How deeply its loops nest.
        exact: The compiled expression, with its arithmetic and some comparisons renamed.
    """

    def __init__(self, serialized: bytes) -> None:
        self.paths: set[Path] = set()
        self.tested: set[Path] = set()
        self.numeric: set[Path] = set()
        self.repeated: set[Path] = set()
        self.compared: list[tuple[Path, Any]] = []
        self.ordered: list[tuple[Path, Any]] = []
        self.products: list[tuple[Path, Path]] = []
        self.doubles: list[float] = []
        self.depth = 0
        self.has_arithmetic = False
        self.exact = bytearray(serialized)
        checked = _fields(_fields(memoryview(self.exact))[2][0])
        self._types = {entry[1][0]: _fields(entry[2][0]) for entry in map(_fields, checked[3])}
        self._use(checked[4][0], {}, 0)

    def _use(self, node: memoryview, scope: dict[str, Any], depth: int) -> _Operand:
        """Walk a node whose value is used as a whole."""
        operand, bound_at = self._walk(node, scope, depth)
        if operand.path:
            self.paths.add(operand.path)
            operand = operand._replace(reads=frozenset([operand.path]))
        if bound_at < depth:
            self.repeated |= operand.reads
        return operand

    def _walk(self, node: memoryview, scope: dict[str, Any], depth: int) -> tuple[_Operand, int]:
        """Return what a node stands for, and the depth of the loop in which that last changed."""
        kind, parts = next((k, _fields(v[0])) for k, v in _fields(node).items() if k >= _CONSTANT)
        if kind == _NAME:
            name = _text(parts[1])
            found: tuple[_Operand, int] = scope.get(name, (_Operand((name,)), 0))
            return found
        if kind == _SELECT:
            operand, bound_at = self._walk(parts[1][0], scope, depth)
            path = operand.path and (*operand.path, _text(parts[2]))
            if path and parts[3]:
                self.tested.add(path)
                return _Operand(), depth
            return _Operand(path, reads=operand.reads), bound_at
        if kind == _CALL and _text(parts[2]) == "_[_]":
            operand, bound_at = self._walk(parts[3][0], scope, depth)
            index = self._use(parts[3][1], scope, depth).constants
            if operand.path and index:
                keys = [key for key in index if isinstance(key, str)]
                return _Operand((*operand.path, *keys)), bound_at
            return _Operand(reads=self._use(parts[3][0], scope, depth).reads), depth
        return self._made(kind, parts, scope, depth), depth

    def _made(self, kind: int, parts: _Fields, scope: dict[str, Any], depth: int) -> _Operand:
        if kind == _CONSTANT:
            value = _constant(parts)
            self.doubles += [value] * isinstance(value, float)
            return _Operand(constants=(value,))
        if kind == _LOOP:
            return self._loop(parts, scope, depth)
        nodes = parts[1] + parts[3] if kind == _CALL else parts[1]
        if kind == _MAP:
            entries = map(_fields, parts[2])
            nodes = [node for entry in entries for node in entry[3] + entry[4]]
        operands = [self._use(node, scope, depth) for node in nodes]
        reads = frozenset(path for operand in operands for path in operand.reads)
        if kind == _CALL:
            numbers = list(map(self._is_number, nodes))
            self._note_call(function := _text(parts[2]), operands, numbers)
            if function in ARITHMETIC and False not in numbers:
                self.has_arithmetic = True
                parts[2][0][:] = ARITHMETIC[function].encode()
            elif function in _EQUALITY and None in numbers and all(o.reads for o in operands):
                parts[2][0][:] = _EQUALITY[function].encode()
        constants = [value for each in operands for value in each.constants if kind == _LIST]
        return _Operand(None, tuple(constants), reads, is_list=kind == _LIST)

    def _loop(self, parts: _Fields, scope: dict[str, Any], depth: int) -> _Operand:
        self.depth = max(self.depth, depth + 1)
        items = self._use(parts[2][0], scope, depth)
        item = _Operand(items.path and (*items.path, EACH), items.constants, items.reads)
        inner = scope | {
            _text(parts[1]): (item, depth + 1),
            _text(parts[3]): (_Operand(), depth + 1),
        }
        steps = [self._use(parts[field][0], inner, depth + 1) for field in range(4, 8)]
        return _Operand(reads=items.reads.union(*(step.reads for step in steps)))

    def _is_number(self, node: memoryview) -> bool | None:
        """Return whether a node is a number, or `None` if that depends on the call."""
        kind = self._types.get(_fields(node)[2][0])  # A dynamic value has no entry.
        return None if kind is None or kind[_DYNAMIC] else kind[_PRIMITIVE] in ([2], [3], [4])

    def _note_call(
        self, function: str, operands: list[_Operand], numbers: list[bool | None]
    ) -> None:
        if function in _QUADRATIC:
            others = [path for operand in operands[1:] for path in operand.reads]
            self.products += [(one, other) for one in operands[0].reads for other in others]
        if function not in _NUMERIC:
            return
        for one, other, is_number in zip(operands, operands[::-1], numbers[::-1], strict=True):
            if not one.path:
                continue
            # Two amounts that are both text would otherwise be put in alphabetical order.
            may_be_amount = function in _ORDER and is_number is None
            if is_number or may_be_amount or {int, float} & {*map(type, other.constants)}:
                self.numeric.add(one.path)
            path = (*one.path, EACH) if function == "@in" and one is operands[1] else one.path
            if function == "@in" or (function in _EQUALITY and not other.is_list):
                self.compared += [(path, value) for value in other.constants]
            elif function in _ORDER:
                self.ordered += [(path, value) for value in other.constants]


def _constant(parts: _Fields) -> Any:
    if parts[5]:
        return struct.unpack("<d", parts[5][0])[0]
    if parts[2]:
        return bool(parts[2][0])
    return _text(parts[6]) if parts[6] else next(iter(parts[3] + parts[4]), None)


def _text(values: list[memoryview]) -> str:
    return bytes(values[0]).decode() if values else ""


def _fields(message: memoryview) -> _Fields:
    """Return a message's values by field number: integers, and views of its other values."""
    found: _Fields = defaultdict(list)
    at = 0

    def integer() -> int:
        nonlocal at
        value = shift = 0
        while True:
            byte, at = message[at], at + 1
            value, shift = value | (byte & 127) << shift, shift + 7
            if byte < 128:
                return value

    while at < len(message):
        number, wire_type = divmod(integer(), 8)
        if wire_type == 0:
            found[number].append(integer())
        else:
            length = integer() if wire_type == 2 else 8 if wire_type == 1 else 4
            found[number].append(message[at : at + length])
            at += length
    return found
