"""All that one request offers a provider, in its dialect, and the way back from its reply."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import sha256

from handrail._core.messages import Call, Reply, ToolSpec
from handrail._dialects.export import Export, export
from handrail._dialects.providers import Dialect
from handrail._dialects.restore import Undo
from handrail._dialects.sizes import Size
from handrail._schema.graph import Node

_TURNED_OFF = "strict mode is turned off"


@dataclass(frozen=True, slots=True)
class OfferedTool:
    name: str
    spec: ToolSpec
    arguments: Export


class Offer:
    """`answer` is `None` where the provider is sent no schema for the answer."""

    def __init__(
        self, dialect: Dialect, schema: Node | None, specs: Sequence[ToolSpec], strict: bool = True
    ) -> None:
        self._dialect = dialect
        self.answer = export(schema, dialect) if schema is not None and strict else None
        if self.answer and not (self.answer.strict or dialect.loose_answers):
            self.answer = None
        self.undo = self.answer.undo if self.answer else Undo()
        self._spent = self.answer.size if self.answer else Size()
        self._names = wire_names([spec.name for spec in specs], dialect)
        self.tools = [
            OfferedTool(self._names[spec.name], spec, self._arguments(spec, strict))
            for spec in specs
        ]
        # By its own name too, which is the one that handrail's messages use.
        self._called = {name: tool for tool in self.tools for name in (tool.spec.name, tool.name)}

    def _arguments(self, spec: ToolSpec, strict: bool) -> Export:
        reason: str | None = _TURNED_OFF
        if strict:
            arguments = export(spec.input_schema, self._dialect, tool=True)
            total = self._spent.plus(arguments.size)
            if not (excess := total.excess_over(self._dialect.most_per_request)):
                self._spent = total
                return arguments
            reason = f"with the rest of the request, {excess}"
        return export(spec.input_schema, self._dialect, tool=True, why_not_strict=reason)

    def wire_name(self, name: str) -> str:
        return self._names.get(name) or _allowed(name, self._dialect)

    def restore(self, reply: Reply) -> Reply:
        text = self.undo.restore(reply.text)
        if text is reply.text and not reply.calls:
            return reply
        return replace(reply, text=text, calls=tuple(map(self._restore_call, reply.calls)))

    def _restore_call(self, call: Call) -> Call:
        if (tool := self._called.get(call.name)) is None:
            return call
        return Call(call.id, tool.spec.name, tool.arguments.undo.restore(call.arguments))


def wire_names(names: Sequence[str], dialect: Dialect) -> dict[str, str]:
    """A name that the provider takes stays. No two others become the same, in whatever order."""
    mapped = {name: name for name in names if _allowed(name, dialect) == name}
    taken = set(mapped)
    for name in sorted(set(names) - taken):
        candidate, salt = _allowed(name, dialect), name
        while candidate in taken:
            salt = sha256(salt.encode(errors="replace")).hexdigest()[:8]
            candidate = f"{_allowed(name, dialect)[: dialect.longest_name - 9]}_{salt}"
        mapped[name] = candidate
        taken.add(candidate)
    return mapped


def _allowed(name: str, dialect: Dialect) -> str:
    name = dialect.bad_in_name.sub("_", name)
    return (name if dialect.name_starts.match(name) else f"_{name}")[: dialect.longest_name]
