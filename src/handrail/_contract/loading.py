"""Reads a result's envelope back, refusing any that handrail could not have written."""

from __future__ import annotations

from functools import cache
from typing import Any, TypeVar, overload

from pydantic_core import to_json

from handrail._contract.checker import Checker
from handrail._contract.contract import Contract, as_contract, checker_of, outputs_of
from handrail._contract.read import read
from handrail._core.faults import Fault, Refused, summarize
from handrail._core.results import Error, Failure, Meta, Result, stamp, succeeded
from handrail._core.usage import USAGE_PARTS, USAGE_TOTALS, usage_from
from handrail._json.values import DEEPEST, Limits

T = TypeVar("T")


def _object(properties: dict[str, Any], *, required: bool = True) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties) * required}


_TEXT, _FLAG, _NULL = {"type": "string"}, {"type": "boolean"}, {"type": "null"}
_COUNT = {"type": "integer", "minimum": 0}
_PATH = {"type": "array", "items": {"type": ["string", "integer"]}}
_SPAN = {"type": ["array", "null"], "items": _COUNT, "minItems": 2, "maxItems": 2}
_ERROR = {
    "category": _TEXT,
    "message": _TEXT,
    "executed": _TEXT,
    "retryable": _FLAG,
    "faults": {"type": "array", "items": _object({"path": _PATH, "kind": _TEXT, "message": _TEXT})},
}
_USAGE = _object(dict.fromkeys(USAGE_TOTALS + USAGE_PARTS, _COUNT)) | {"required": [*USAGE_TOTALS]}
_META = {
    "id": _TEXT,
    "attempts": _COUNT,
    "elapsed_ms": {"type": "number"},
    "repairs": {"type": "array", "items": _TEXT},
    "usage": _USAGE,
    "usage_by_model": {"type": "object", "additionalProperties": _USAGE},
    "replayed": _FLAG,
    "approvals": {"type": "array", "items": _TEXT},
    "edited_args": {},
    "evidence": {"type": "array", "items": _object({"path": _PATH, "span": _SPAN})},
}
_ENVELOPE = {
    "allOf": [
        _object({"success": _FLAG, "data": {}, "error": {}}),
        _object({"meta": _object(_META, required=False)}, required=False),
    ],
    "if": {"properties": {"success": {"const": True}}},
    "then": {"properties": {"error": _NULL}},
    "else": {"properties": {"data": _NULL, "error": _object(_ERROR)}},
}


@cache
def _envelope() -> Checker:
    return checker_of(Contract(_ENVELOPE, limits=Limits(max_bytes=2**31, max_depth=DEEPEST)))


@overload
def load_result(obj: dict[str, Any] | str, spec: type[T] | Contract[T]) -> Result[T]: ...
@overload
def load_result(obj: dict[str, Any] | str, spec: object = ...) -> Result[Any]: ...
def load_result(obj: dict[str, Any] | str, spec: object = Any) -> Result[Any]:
    """Load a result that `to_dict()` or `to_json()` wrote.

    Args:
        obj: The envelope, as a dict or as JSON text.
        spec: What the data must meet. The data is built as that type, and its validators run. By
            default the data stays plain JSON.

    Returns:
        The `Success` or `Failure`, with its `meta`.

    Raises:
        ValueError: If the data does not meet `spec`, or handrail could not have written the
            envelope, as with a success that has an error.
        DefinitionError: If the spec cannot be enforced.

    Example:
        >>> text = parse("[1, 2]", list[int]).to_json()
        >>> load_result(text, set[int]).data
        {1, 2}
    """
    contract = None if spec is Any else as_contract(spec)
    try:
        checker = _envelope()
        envelope = (
            read(checker, obj, False) if isinstance(obj, str) else checker.check_value(obj)
        )[0]
        meta = _meta(envelope.get("meta", {}))
        if error := envelope["error"]:
            return Failure(_error(error), meta=meta)
        snapshot = to_json(envelope["data"])
        data = outputs_of(contract).instance(envelope["data"]) if contract else envelope["data"]
    except Refused as refused:
        raise ValueError(summarize("not a result that can be loaded:", refused.faults)) from None
    return stamp(succeeded(data, snapshot, (), 0), meta)


def _meta(plain: dict[str, Any]) -> Meta:
    fields = {name: plain[name] for name in _META if name in plain}
    if "usage" in fields:
        fields["usage"] = usage_from(fields["usage"])
    if "usage_by_model" in fields:
        fields["usage_by_model"] = {m: usage_from(u) for m, u in plain["usage_by_model"].items()}
    fields |= {name: tuple(plain.get(name, ())) for name in ("repairs", "approvals")}
    fields["evidence"] = {
        tuple(e["path"]): e["span"] and tuple(e["span"]) for e in plain.get("evidence", ())
    }
    return Meta(**fields)


def _error(plain: dict[str, Any]) -> Error:
    faults = tuple(Fault(tuple(f["path"]), f["kind"], f["message"]) for f in plain["faults"])
    return Error(plain["category"], plain["message"], plain["executed"], plain["retryable"], faults)
