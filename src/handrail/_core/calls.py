"""Finds the calls that were delivered twice, and the result that belongs to each call."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Sequence

from handrail._core.messages import Call, Message


def first_deliveries(calls: Sequence[Call]) -> list[int]:
    """Return, for each call of one reply, the position at which that call was first delivered.

    For the calls A, B, A, that is `[0, 1, 0]`.

    Servers and proxies sometimes deliver a call twice. A repeat has the same id, tool and
    arguments. Calls with an empty id are never repeats, since some servers give no ids at all.
    """
    if len({call.id for call in calls}) == len(calls):
        return list(range(len(calls)))
    first: dict[object, int] = {}
    return [
        first.setdefault((call.id, call.name, _canonical(call.arguments)), at) if call.id else at
        for at, call in enumerate(calls)
    ]


def without_repeats(calls: Sequence[Call]) -> tuple[Call, ...]:
    """Return the calls of one reply, with each call that was delivered twice listed once."""
    return tuple(calls[at] for at in dict.fromkeys(first_deliveries(calls)))


def _canonical(arguments: object) -> str:
    """Return text that ignores the spacing and key order of `arguments`, and keeps every digit."""
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, default=repr)
    try:
        return json.dumps(json.loads(text, parse_float=lambda digits: {"": digits}), sort_keys=True)
    except (ValueError, RecursionError):
        return text


def match_results(messages: Sequence[Message]) -> dict[tuple[int, int], int]:
    """Return where the result of each call is in `messages`, if it has one.

    Each key is the pair (index of the message, index of the call in it), and each value is the
    index of the result. Some servers reuse ids in each turn, so a result belongs to the latest turn
    that has its id. A result with no id belongs to the first unanswered call of the latest turn.
    """
    results: dict[tuple[int, int], int] = {}
    waiting: dict[str | None, deque[tuple[int, int]]] = {}
    for at, message in enumerate(messages):
        if message.calls:
            turn = {None: deque((at, n) for n in range(len(message.calls)))}
            waiting |= turn | {call.id: deque() for call in message.calls if call.id}
            for n, call in enumerate(message.calls):
                if call.id:
                    waiting[call.id].append((at, n))
        elif message.role == "tool":
            calls = waiting.get(message.call_id or None)
            while calls and calls[0] in results:
                calls.popleft()
            if calls:
                results[calls.popleft()] = at
    return results
