"""Converts a contract's schema to the strongest one that a provider takes."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import lru_cache

from pydantic_core import from_json, to_json

from handrail._dialects.forms import Flattener
from handrail._dialects.loose import fits_root, loosen, wrap
from handrail._dialects.providers import Dialect, Inexpressible, Size, measure
from handrail._dialects.restore import Undo, map_nulls
from handrail._dialects.strict import StrictWriter
from handrail._schema.graph import Node, SchemaGraph
from handrail._schema.marks import without_marks


@dataclass(frozen=True)
class Export:
    """A schema in the form that is sent to a provider. Requests share it, so never change it.

    If the export is strict, `unenforced` has a (path, keyword) for each constraint that the
    provider does not enforce, and only handrail checks. If it is not strict, `why_not_strict` has
    the reason, and the provider enforces nothing.
    """

    schema: Node
    undo: Undo
    why_not_strict: str | None = None
    unenforced: tuple[tuple[str, str], ...] = ()
    size: Size = field(default_factory=Size)

    @property
    def strict(self) -> bool:
        return self.why_not_strict is None


def export(
    schema: Node, dialect: Dialect, *, tool: bool = False, why_not_strict: str | None = None
) -> Export:
    """Convert `schema` to `dialect`, in strict mode if that can express it.

    `tool` says that the schema is for a tool's arguments rather than for an answer. Passing a
    reason as `why_not_strict` disables strict mode.
    """
    return _export(to_json(schema), dialect, tool, why_not_strict)


@lru_cache(maxsize=2048)
def _export(text: bytes, dialect: Dialect, tool: bool, why_not_strict: str | None) -> Export:
    schema = without_marks(from_json(text))
    declared = SchemaGraph(schema).declared
    wrapper = "value"
    while wrapper in declared:  # Otherwise a reply with no wrapper could look wrapped.
        wrapper += "_"
    if why_not_strict is None:
        try:
            return _export_strict(schema, dialect, tool, wrapper)
        except Inexpressible as reason:
            why_not_strict = str(reason)
        except RecursionError:
            why_not_strict = "its references are nested too deeply"
    key = None if fits_root(schema) and _has_allowed_keys(schema, dialect, tool) else wrapper
    return Export(loosen(schema, key), Undo(key), why_not_strict)


def _export_strict(schema: Node, dialect: Dialect, tool: bool, wrapper: str) -> Export:
    root = Flattener({"type": "object"} | schema if tool and fits_root(schema) else schema).root
    writer = StrictWriter(dialect, root)
    written = writer.place(root)
    if len(only := written.get("anyOf", [written])) == 1 and "$ref" in only[0]:
        written = writer.definitions[only[0]["$ref"].rpartition("/")[2]]
    stands_alone = written.get("type") == "object" or (dialect.any_root and not tool)
    stands_alone &= _has_allowed_keys(written, dialect, tool)
    written = written if stands_alone else wrap(written, wrapper)
    if writer.definitions:
        written = written | {"$defs": writer.definitions}
    size = measure(written)
    if excess := size.excess_over(dialect.limits):
        raise Inexpressible(excess)
    undo = Undo(
        None if stands_alone else wrapper, map_nulls(root) if dialect.requires_all else None
    )
    return Export(written, undo, None, tuple(writer.unenforced), size._replace(tools=int(tool)))


def _has_allowed_keys(root: Node, dialect: Dialect, tool: bool) -> bool:
    """Return whether the provider accepts a tool's parameter names as top-level keys.

    If it does not, the caller wraps the parameters, since nested keys have no such rule.
    """
    if not (tool and dialect.parameter_name):
        return True
    return all(map(dialect.parameter_name.fullmatch, root.get("properties", ())))
