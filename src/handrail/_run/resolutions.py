"""Tells the model that a person has confirmed a call whose outcome was unknown.

Resolving a claim unlocks its tool. Without this note the model would still read that the call may
have failed, and trying again would repeat the effect.
"""

from __future__ import annotations

import json
from dataclasses import replace

from handrail._core.messages import CONFIRMED, Message, is_confirmed
from handrail._runtime.waiting import Waiter
from handrail._tools import Conversation, Dispatcher

_UNKNOWN = "; executed: unknown]"
# Only this many of the latest unknown outcomes are looked up, which bounds the query.
_MAX_CALLS = 100


async def with_resolutions(
    messages: tuple[Message, ...],
    tools: Dispatcher,
    conversation: Conversation | None,
    waiter: Waiter,
) -> tuple[Message, ...]:
    """Return `messages`, with a note on the result of each call that is now known to have run."""
    unknown = {at: alias for at, each in enumerate(messages) if (alias := _alias_if_unknown(each))}
    if not unknown:
        return messages
    results = await tools.confirmed_results([*unknown.values()][-_MAX_CALLS:], conversation, waiter)
    noted = list(messages)
    for at, alias in unknown.items():
        if alias in results:
            noted[at] = replace(noted[at], content=noted[at].content + _note(results[alias]))
    return tuple(noted)


def _alias_if_unknown(message: Message) -> str | None:
    if message.is_error and _UNKNOWN in message.content and not is_confirmed(message):
        return message.tracking.get("alias") if message.tracking else None
    return None


def _note(stored_result: str) -> str:
    result = json.loads(stored_result)
    if not result["success"]:  # The person did not say what the tool returned.
        return f"\n{CONFIRMED}]"
    return f"\n{CONFIRMED} Its result: {json.dumps(result['data'], ensure_ascii=False)}]"
