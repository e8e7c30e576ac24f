"""One CEL expression: checked when the file is read and when its tool is known, and evaluated."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache
from typing import Any

from handrail._core.errors import DefinitionError, import_extra
from handrail._policy.context import JudgedCall
from handrail._policy.expressions import values
from handrail._policy.expressions.comparing import COMPARISONS
from handrail._policy.expressions.constants import check_spelling, check_type, check_value
from handrail._policy.expressions.syntax import EACH, Path, Syntax
from handrail._policy.expressions.values import SAFE, Rounding, Unjudged
from handrail._policy.numbers import as_decimal
from handrail._policy.rules.base import NamedTool
from handrail._policy.rules.names import did_you_mean, is_glob, schemas_at
from handrail._schema.graph import keys_of
from handrail._schema.shape import Shape

MAX_TURNS = 10_000  # The library stops the loops of one evaluation after this many turns.
MAX_COST = 100_000_000  # The characters and items that loops and searches may have to visit.
_TYPES = {bool: ("BOOL", "true or false"), str: ("STRING", "a string")}
_TEXT = {"type": "string"}
_CALLER = Shape({"properties": {"id": _TEXT, "scopes": {"type": "array", "items": _TEXT}}})
_DOUBLE = re.compile(r"\d*\.\d+(?:[eE][-+]?\d{1,3})?")
_STATUS = re.compile(r"^[A-Z_]+: (?:ERROR: <input>:)?| \[[A-Z_]+\]$| \(in container ''\)")
_ANY = Shape(True)


class Expression:
    """An expression over `args`, `caller`, `tool` and `now`. Equal texts are equal expressions.

    Args:
        text: Its source.
        gives: The type of its value, or `None` for any.
        further: The names of further variables.

    Raises:
        DefinitionError: If it cannot be compiled, or cannot give that type.
    """

    def __init__(self, text: str, gives: type | None, further: tuple[str, ...] = ()) -> None:
        self.text, self._gives = text, gives
        self._tool: str | None = None
        cel, environment = _environment(further)
        try:
            compiled = environment.compile(text)
        except RuntimeError as error:
            raise DefinitionError(f"the expression is wrong at {_cause(error)}") from None
        if gives and compiled.return_type().name() not in ("DYN", _TYPES[gives][0]):
            raise DefinitionError(f"the expression must give {_TYPES[gives][1]}")
        self._syntax = syntax = Syntax(compiled.serialize())
        self._compiled, self._error = environment.deserialize(bytes(syntax.exact)), cel.Type.ERROR
        self._numeric = {_keys(path) for path in syntax.numeric}
        self._has_large_doubles = any(abs(number) >= SAFE for number in syntax.doubles)
        # Maps each variable that is used to the keys that are read of it, or `None` for all.
        self._reads: dict[str, set[str] | None] = {}
        for name, *keys in syntax.paths | syntax.tested:
            known = self._reads.setdefault(name, set())
            is_whole = known is None or keys[:1] in ([], [EACH])
            self._reads[name] = None if is_whole else {keys[0], *(known or ())}
        for key in (self._reads.get("caller") or set()) - {"id", "scopes"}:
            raise DefinitionError(f"a caller has id and scopes, but no {key}")
        self._check_constants()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    @property
    def tested(self) -> list[Path]:
        """The arguments that it tests with `has`."""
        return [_keys(path)[1:] for path in self._syntax.tested if path[0] == "args"]

    @property
    def named_tools(self) -> list[str]:
        """The names that it compares `tool` with."""
        return [name for path, name in self._syntax.compared if path == ("tool",)]

    def about(self, tool: str) -> Expression:
        """Return the expression with `tool` fixed, for a toolbox that has it under another name."""
        expression = copy(self)
        expression._tool = tool
        return expression

    def check_arguments(self, tool: NamedTool, is_under_glob: bool = False) -> None:
        """Raise `DefinitionError` if it reads an argument that the tool lacks, or misreads one."""
        syntax, tested = self._syntax, self.tested * is_under_glob
        for name, *path in sorted(map(_keys, syntax.paths | syntax.tested)):
            if name != "args" or any(tuple(path[: len(each)]) == each for each in tested):
                continue
            check_path(tool, path)
        self._check_comparisons("args", tool.shape)
        if not is_under_glob:
            self.check_values([tool])

    def check_values(self, tools: Sequence[NamedTool]) -> None:
        """Raise `DefinitionError` if it looks for a value that none of these tools takes."""
        for path, constant in self._syntax.compared:
            name, *keys = _keys(path)
            if name == "args" and keys:
                check_value([t.shape for t in tools if t.has_argument(keys)], keys, constant)

    def _check_comparisons(self, name: str, shape: Shape) -> None:
        for path, constant in self._syntax.compared:
            if path[0] == name and len(path) > 1 and path[-1] != EACH:
                check_type(shape, _keys(path)[1:], constant)
        for path, constant in self._syntax.compared + self._syntax.ordered:
            if path[0] == name:
                check_spelling(shape, _keys(path)[1:], constant)

    def shortcut(self, shape: Shape) -> Callable[[Any], Any] | None:
        """Return a quick way to evaluate it, if it reads only plain values and lists of them.

        That function takes the validated arguments. It returns `None` if they need more care.
        """
        syntax, keys = self._syntax, self._reads.get("args") or set()
        kinds: list[tuple[str, Any]]
        kinds = [(key, values.plain_type(schemas_at(shape, [key]))) for key in keys]
        is_simple = not (syntax.has_arithmetic or syntax.repeated or syntax.products)
        if not (is_simple and keys and len(self._reads) == 1) or self._has_large_doubles:
            return None
        if any(kind is None or (kind is str and ("args", k) in self._numeric) for k, kind in kinds):
            return None
        evaluate, plainly = self._compiled.eval, values.plainly

        def quickly(arguments: Any) -> Any:
            given = {}
            for key, kind in kinds:
                value = given[key] = plainly(arguments.get(key), kind)
                if value is None:
                    return None
            try:
                return evaluate(None, {"args": given}).plain_value()
            except RuntimeError:  # Its loops are too long, which `evaluate` will report.
                return None

        return quickly

    def evaluate(self, call: JudgedCall, further: Mapping[str, Any] | None = None) -> Any:
        """Return its value for a call, or raise `Unjudged`."""
        first = Rounding((), self._has_large_doubles)
        value = self._evaluate(call, further, first)
        if any(self._evaluate(call, further, other) != value for other in first.others()):
            raise Unjudged(values.TOO_PRECISE)
        return value

    def _evaluate(
        self, call: JudgedCall, further: Mapping[str, Any] | None, rounding: Rounding
    ) -> Any:
        token = values.rounding.set(rounding)
        try:
            data = {name: self._variable(name, call, further) for name in self._reads}
            if self._syntax.repeated or self._syntax.products:
                self._check_cost(data)
            result = self._compiled.eval(data=data)
        except (RuntimeError, OverflowError) as error:
            is_costly = "budget" in str(error)
            cause = f"its loops take more than {MAX_TURNS:,} turns" if is_costly else _cause(error)
            raise Unjudged(cause) from None
        finally:
            values.rounding.reset(token)
        value = result.plain_value()
        # The library gives an error as a value too, whose text would pass for a string.
        if type(value) is not bool and result.type() == self._error:
            raise Unjudged(_cause(value))
        if self._gives and type(value) is not self._gives:
            raise Unjudged(f"it did not give {_TYPES[self._gives][1]}")
        return value

    def _variable(self, name: str, call: JudgedCall, further: Mapping[str, Any] | None) -> Any:
        value: Any
        if name == "now":
            return datetime.fromtimestamp(call.time, UTC)
        if name == "tool":
            return self._tool or call.tool
        if name == "caller":
            id, scopes = (call.caller.id, call.caller.scopes) if call.caller else ("", frozenset())
            value, shape = {"id": id, "scopes": sorted(scopes)}, _CALLER
        elif name == "args":
            value, shape = call.args, call.shape
        else:
            value, shape = (further or {}).get(name), _ANY
        if (keys := self._reads[name]) is not None and isinstance(value, dict):
            value = {key: value[key] for key in keys if key in value}
        return values.converted(value, shape, shape.root, (name,), self._numeric)

    def _check_cost(self, data: dict[str, Any]) -> None:
        def size(path: Path) -> int:
            return sum(map(_size, _at(data, _keys(path))))

        syntax = self._syntax
        items = sum(len(v) for v in _parts(data) if isinstance(v, list | dict))
        turns = min(MAX_TURNS, items**syntax.depth)
        cost = turns * sum(map(size, syntax.repeated))
        if cost + sum(size(one) * size(other) for one, other in syntax.products) > MAX_COST:
            raise Unjudged("the arguments are too large for it")

    def _check_constants(self) -> None:
        for text in _DOUBLE.findall(self.text):
            if float(text) in self._syntax.doubles and Decimal(repr(float(text))) != Decimal(text):
                raise DefinitionError(f"{text} has more digits than a double keeps")
        self._check_comparisons("caller", _CALLER)
        for name in filter(is_glob, self.named_tools):
            raise DefinitionError(f"tool can never equal the glob {name!r}: use startsWith")
        compared = [(_keys(path), constant) for path, constant in self._syntax.compared]
        for path, constant in compared:
            number = as_decimal(constant) if isinstance(constant, str) else None
            if number is not None and path in self._numeric and (path, number) not in compared:
                why = "it is read as a number here, so leave out the quotes"
                raise DefinitionError(f"{path[-1]} can never equal {constant!r}: {why}")


def check_path(tool: NamedTool, path: Sequence[str]) -> None:
    """Raise `DefinitionError` unless an expression can read this argument of the tool."""
    for end in range(1, len(path) + 1):
        if not tool.has_argument(path[:end]):
            known = [
                key for node in schemas_at(tool.shape, path[: end - 1]) for key in keys_of(node)
            ]
            name = did_you_mean(path[end - 1], known)
            raise DefinitionError(
                f"{tool.name} has no argument {'.'.join([*path[: end - 1], name])}"
            )
    if any(node.get("format") == "password" for node in schemas_at(tool.shape, path)):
        raise DefinitionError(f"{'.'.join(path)} is a secret, which no expression can read")


@cache
def _environment(further: tuple[str, ...]) -> tuple[Any, Any]:
    cel = import_extra("cel_expr_python.cel", "policy")
    strings = import_extra("cel_expr_python.ext.ext_strings", "policy")
    kind = cel.Type
    variables = dict.fromkeys(("args", "caller"), kind.Map(kind.STRING, kind.DYN))
    variables |= {"tool": kind.STRING, "now": kind.TIMESTAMP} | dict.fromkeys(further, kind.DYN)
    functions = [
        cel.FunctionDecl(name, [cel.Overload(name, kind.DYN, [kind.DYN, kind.DYN], impl=operation)])
        for name, operation in (values.OPERATIONS | COMPARISONS).items()
    ]
    extensions = [strings.ExtStrings(), cel.CelExtension("exact", functions)]
    return cel, cel.NewEnv(variables=variables, extensions=extensions)


def _cause(error: object) -> str:
    return _STATUS.sub("", str(error)).strip()


def _keys(path: Path) -> Path:
    return tuple(key for key in path if key != EACH)


def _at(value: Any, keys: Path) -> Iterator[Any]:
    if not keys:
        yield value
    elif isinstance(value, list):
        yield from (found for item in value for found in _at(item, keys))
    elif isinstance(value, dict) and keys[0] in value:
        yield from _at(value[keys[0]], keys[1:])


def _parts(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, list | dict):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _parts(item)


def _size(value: Any) -> int:
    """Return the characters in a value. Each item counts as ten, since it costs about that."""
    return sum(len(part) if isinstance(part, str) else 10 for part in _parts(value))
