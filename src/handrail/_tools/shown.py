"""Turns the arguments that a reviewer saw, or edited, back into the tool's input.

A reviewer sees the arguments after validation, with defaults filled in and secrets masked, so that
form cannot simply be validated again. In this module, `sent` is the model's JSON, `shown` is what
the reviewer saw, and `edit` is what the reviewer put in its place.
"""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from functools import partial
from typing import Any

from handrail._contract.checker import Checker
from handrail._contract.rebuild import SECRET_MASK
from handrail._core.faults import Refused
from handrail._journal.requests import StoredRequest
from handrail._tools.arguments import are_equal, canonical, comparable, show
from handrail._tools.outcomes import CallStopped
from handrail._tools.tool import Tool

_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]{1,4})?")


def check_edit(
    tool: Tool, arguments: Any, sent: bytes, request: StoredRequest
) -> tuple[Any, bytes]:
    """Return an approval request's edit as validated arguments and their JSON.

    Raises `CallStopped` if the tool's contract refuses the edit, or if applying it would also
    change values that the reviewer left alone, or a number that they typed.
    """
    refusal = CallStopped(
        "input_validation",
        "did not run, because a reviewer's edit would also change values that they left alone.",
    )
    found = []
    for each in _inputs_for_edit(tool.inputs, arguments, sent, request):
        try:
            edited, as_json, _ = tool.check_arguments(json.dumps(each), False)
        except CallStopped as stop:
            refusal = stop
            continue
        result = show(tool.inputs, edited)
        if not _keeps_numbers(request.edit, result):
            reason = "did not run, because the tool would change a number that a reviewer typed."
            refusal = CallStopped("input_validation", reason)
        elif _keeps_items(request.edit, request.shown, result):
            found.append((_count_differences(request.edit, result), edited, as_json))
    if not found:
        raise refusal
    return min(found, key=lambda each: each[0])[1:]


def with_shown_defaults(inputs: Checker, arguments: Any, sent: bytes, shown: Any) -> Any:
    """Return the arguments, with each default set to the value that a reviewer was `shown`.

    A default such as a random id differs on each validation. Returns `None` if the tool has changed
    so that the shown arguments cannot be reproduced.
    """
    now = show(inputs, arguments)
    if are_equal(now, shown):
        return arguments
    try:
        arguments = inputs.check_value(_merge(shown, shown, now, json.loads(sent)))[0]
    except Refused:
        return None
    return arguments if are_equal(show(inputs, arguments), shown) else None


def _inputs_for_edit(
    inputs: Checker, arguments: Any, sent: bytes, request: StoredRequest
) -> list[Any]:
    """Return one or two raw inputs that may give the reviewer's edit once they are validated.

    Validation may have kept a list's order, or changed it, as it does for a set. So one candidate
    matches list items to `sent` by position, and the other takes a changed list as typed. A
    candidate is dropped if it would give the tool a mask in place of a secret.
    """
    parts = request.edit, request.shown, show(inputs, arguments), json.loads(sent)
    in_order, as_typed = _merge(*parts), _merge(*parts, in_order=False)
    found = [in_order] if are_equal(in_order, as_typed) else [in_order, as_typed]
    return [each for each in found if _count_masks(each) <= _count_masks(parts[-1])]


def _keeps_numbers(edit: Any, result: Any) -> bool:
    """Return whether each number of an edit is the same after validation.

    Suppose that a validator turns dollars into cents. The reviewer then sees cents, and types
    cents. The validator would multiply the new amount again, and the tool would get a sum that
    nobody saw.
    """
    typed, validated = set(_numbers_in(edit, ())), set(_numbers_in(result, ()))
    fields = {keys for keys, _ in validated}
    return not any(keys in fields for keys, _ in typed - validated)


def _numbers_in(value: Any, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Decimal]]:
    """Yield each number with the keys that lead to it. A `Decimal` is a string in JSON."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _numbers_in(item, (*keys, key))
    elif isinstance(value, list):
        for item in value:
            yield from _numbers_in(item, keys)
    elif _NUMBER.fullmatch(text := str(value)):
        yield keys, Decimal(text)


def _keeps_items(edit: Any, shown: Any, result: Any, in_list: bool = False) -> bool:
    """Return whether the list items that an edit left unchanged are also unchanged in `result`."""
    if in_list and are_equal(edit, shown):
        return are_equal(edit, result)
    if all(type(part) is dict for part in (edit, shown, result)):
        keys = edit.keys() & shown.keys() & result.keys()
        return all(_keeps_items(edit[key], shown[key], result[key], in_list) for key in keys)
    if not all(type(part) is list for part in (edit, shown, result)):
        return True
    edited, was, now = (Counter(map(canonical, part)) for part in (edit, shown, result))
    if not (edited & was).keys() <= now.keys():
        return False
    changed = (
        [item for item in part if canonical(item) not in edited or canonical(item) not in was]
        for part in (edit, shown, result)
    )
    edit, shown, result = changed
    is_paired = len(edit) == len(shown) == len(result)
    return not is_paired or all(map(partial(_keeps_items, in_list=True), edit, shown, result))


def _count_differences(a: Any, b: Any) -> int:
    """Return in how many places two JSON values differ."""
    if type(a) is type(b) is dict:
        return sum(_count_differences(a.get(key), b.get(key)) for key in a.keys() | b.keys())
    if type(a) is type(b) is list:
        return abs(len(a) - len(b)) + sum(map(_count_differences, a, b))
    return int(not are_equal(a, b))


def _count_masks(value: Any) -> int:
    return json.dumps(value).count(f'"{SECRET_MASK}"')


def _merge(wanted: Any, shown: Any, now: Any, sent: Any, in_order: bool = True) -> Any:
    """Return the raw input that will be shown as `wanted` once it is validated.

    `sent` is the model's input, `shown` is how the reviewer saw it, and `now` is how it would be
    shown today. Where the reviewer left a value as shown, the value from `sent` is used, so a
    masked secret keeps its real value and no validator transforms a value twice. A default stays
    omitted unless it now differs from the one that was shown, as a random default does. If
    `in_order` is false, a changed list is taken as typed, and not merged item by item.
    """
    parts = (wanted, shown, now, sent)
    if in_order and all(type(part) is list and len(part) == len(wanted) for part in parts):
        return list(map(_merge, *parts))
    if not all(type(part) is dict for part in parts):
        return sent if are_equal(wanted, shown) else wanted
    merged = {key: value for key, value in sent.items() if key not in shown}
    for key, value in wanted.items():
        if key in sent and key in shown:
            merged[key] = _merge(value, shown[key], now.get(key), sent[key], in_order)
        elif not (
            key in shown
            and are_equal(value, shown[key])
            and (key not in now or are_equal(value, now[key]) or comparable(value) is None)
        ):
            merged[key] = value
    return merged
