"""Follows a run through one invocation of its agent, whatever becomes of its history."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from threading import Lock
from weakref import finalize


@dataclass
class _Run:
    id: str
    step: object = None  # That of its latest call.
    replies: dict[str, None] = field(default_factory=dict)


_invocations: dict[int, dict[object, list[_Run]]] = {}
_lock = Lock()


def follow(
    invocation: object, place: object, step: object, new_id: str, replies: Sequence[str]
) -> tuple[str, list[str]]:
    """Return the id of a call's run, and that run's replies before the call's own.

    Args:
        invocation: An object of the framework's that lives as long as the invocation.
        place: Names the history, if the invocation may have several.
        step: Names the invocation's current step.
        new_id: The run's id if it is new.
        replies: The ids of the replies that the history still has, ending with the call's own.
    """
    with _lock:
        if (key := id(invocation)) not in _invocations:
            finalize(invocation, _invocations.pop, key)
        runs = _invocations.setdefault(key, {}).setdefault(place, [])
        run = next((each for each in runs if not each.replies.keys().isdisjoint(replies)), None)
        # Histories that share nothing are one run, unless they have calls in the same step.
        run = run or next((each for each in runs if each.step != step), None)
        if run is None:
            runs.append(run := _Run(new_id))
        run.step = step
        run.replies |= dict.fromkeys(replies)
        return run.id, [reply for reply in run.replies if reply != replies[-1]]
