"""How the drafts of JSON Schema differ. No other module interprets `$schema`."""

from __future__ import annotations

from typing import Any, NamedTuple

# This schema accepts only an integer with no decimal point. It names draft 4, the last draft in
# which 6.0 is not an integer, since a schema may embed a subschema of another draft.
WHOLE_NUMBER = {"$schema": "http://json-schema.org/draft-04/schema#", "type": "integer"}


class Draft(NamedTuple):
    """The features of one draft. The defaults are those of 2020-12."""

    has_prefix_items: bool = True  # Before 2020-12, `items` may be a list instead.
    ref_hides_siblings: bool = False  # Up to draft 7, keywords beside a `$ref` are ignored.
    has_conditionals: bool = True  # Draft 7 added `if`, `then` and `else`.
    has_const: bool = True  # Draft 6 added `const`, and `propertyNames` with it.
    id_keyword: str = "$id"

    def item_schemas(self, node: dict[str, Any]) -> tuple[list[Any], Any]:
        """Return (the schemas of an array's leading items, the schema of every later item)."""
        items = node.get("items", True)
        if isinstance(items, list):
            return items, node.get("additionalItems", True)
        return node.get("prefixItems", []) if self.has_prefix_items else [], items


_LATEST = Draft()
_2019 = _LATEST._replace(has_prefix_items=False)
_7 = _2019._replace(ref_hides_siblings=True)
_6 = _7._replace(has_conditionals=False)
_4 = _6._replace(has_const=False, id_keyword="id")
_OLDER = {"draft/2019-09": _2019, "draft-07": _7, "draft-06": _6, "draft-04": _4}


def draft_of(schema: dict[str, Any] | bool) -> Draft:
    """Return the draft that the validator applies to `schema`: 2020-12, unless it names another."""
    uri = str(schema.get("$schema")) if isinstance(schema, dict) else ""
    name = uri.partition("//json-schema.org/")[2].rstrip("#").removesuffix("/schema")
    return _OLDER.get(name, _LATEST)
