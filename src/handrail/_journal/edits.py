"""Checks the arguments with which a reviewer replaces those of an approval request."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from handrail._contract.contract import Contract, checker_of
from handrail._core.errors import DefinitionError
from handrail._core.faults import Fault, Path, Refused, summarize
from handrail._json.values import Limits, encode_value, same
from handrail._schema.graph import SchemaGraph
from handrail._schema.shape import SECRET_MASK

_ABSENT = object()


class EditRefused(DefinitionError, ValueError):
    """The edited arguments do not fit the approval request. `faults` says where."""

    def __init__(self, faults: Sequence[Fault]) -> None:
        super().__init__(summarize("the edit was refused:", faults))
        self.faults = tuple(faults)


def check_edit(edit: Any, shown: Any, schema: dict[str, Any] | None) -> Any:
    """Return a copy of `edit` if it meets the stored schema, or raise `EditRefused`.

    Values that the reviewer left as `shown` are not checked, because the call will use what the
    model sent for them. As shown, they may not meet the schema: a secret is masked, and a validator
    may have changed a value.
    """
    if schema is None:
        raise EditRefused([Fault((), "type", "this request has no schema, so it cannot be edited")])
    try:
        edit = json.loads(encode_value(edit, Limits()))
    except Refused as refused:
        raise EditRefused(refused.faults) from None
    if not isinstance(edit, dict):
        raise EditRefused([Fault((), "type", "the arguments must be one JSON object")])
    faults = _misplaced_masks(edit, shown, ())
    try:
        # Formats are left to the tool's own contract, which may take a time with no offset.
        checker_of(Contract.from_schema(schema, formats=False)).check_value(edit)
    except Refused as refused:
        faults += (f for f in refused.faults if not same(_at(edit, f.path), _at(shown, f.path)))
    if faults:
        raise EditRefused(faults)
    return edit


def masked(edit: Any, shown: Any, schema: dict[str, Any] | None) -> Any:
    """Return `edit` for display, with each secret that the reviewer typed replaced by a mask."""
    graph = SchemaGraph(schema or True)

    def is_secret(node: Any) -> bool:
        return any(
            each.get("writeOnly") or each.get("format") == "password"
            for each in graph.value_schemas([node])
        )

    secret_keys = {
        key
        for node in graph.nodes
        for key, held in node.get("properties", {}).items()
        if is_secret(held)
    }

    def mask(value: Any, path: Path) -> Any:
        if isinstance(value, dict):
            return {key: mask(item, (*path, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [mask(item, (*path, at)) for at, item in enumerate(value)]
        was = _at(shown, path)
        is_hidden = was == SECRET_MASK or not secret_keys.isdisjoint(path)
        return SECRET_MASK if is_hidden and value is not None and value != was else value

    return mask(edit, ())


def with_earlier_secrets(edit: Any, earlier: Any) -> Any:
    """Return `edit` with each mask replaced by the secret that an `earlier` edit put there.

    A second reviewer sees the first reviewer's secret as a mask. If that mask were kept, the call
    would go back to the secret that the model sent.
    """
    if isinstance(edit, dict) and isinstance(earlier, dict):
        return {key: with_earlier_secrets(item, earlier.get(key)) for key, item in edit.items()}
    if isinstance(edit, list) and isinstance(earlier, list) and len(edit) == len(earlier):
        return list(map(with_earlier_secrets, edit, earlier))
    return earlier if edit == SECRET_MASK and earlier is not None else edit


def _misplaced_masks(edit: Any, shown: Any, path: Path) -> list[Fault]:
    """Return a fault for each secret's mask that is not at the position where it was shown.

    Items of a list are known only by position, so a list with a mask must keep its length and
    its order.
    """
    if isinstance(edit, dict):
        shown = shown if isinstance(shown, dict) else {}
        parts: list[Any] = [(key, item, shown.get(key)) for key, item in edit.items()]
    elif isinstance(edit, list):
        in_place = isinstance(shown, list) and len(shown) == len(edit)
        places = {json.dumps(item, sort_keys=True) for item in shown} if in_place else set()
        parts = []
        for at, item in enumerate(edit):
            has_moved = json.dumps(item, sort_keys=True) in places and not same(item, shown[at])
            parts.append((at, item, shown[at] if in_place and not has_moved else None))
    else:
        is_misplaced = edit == SECRET_MASK and shown != SECRET_MASK
        return [Fault(path, "ambiguous", "this secret has moved; type it in full")] * is_misplaced
    return [f for step, item, was in parts for f in _misplaced_masks(item, was, (*path, step))]


def _at(value: Any, path: Path) -> Any:
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return _ABSENT
    return value
