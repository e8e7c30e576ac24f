"""Consults a tool's own rules: `allow`, `approval` and `key`.

Each sees a copy of the arguments, so that none can change what runs. A rule that crashes refuses
the call, and so does one whose permissive answer is not a real boolean, like a forgotten `return`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from handrail._runtime.waiting import discard
from handrail._tools.arguments import duplicate
from handrail._tools.context import Caller
from handrail._tools.outcomes import CRASHES, Stopped
from handrail._tools.policy import Policy


def check_allowed(policy: Policy, caller: Caller | None, arguments: Any) -> None:
    if policy.allow is None:
        return
    answer = _consult("allow", policy.allow, caller, duplicate(arguments))
    if not answer:
        reason = "did not run, because this caller may not use it with these arguments."
        raise Stopped("permission_denied", reason)
    if answer is not True:
        raise unclear("its allow rule", answer, "True or False")


def needs_approval(policy: Policy, arguments: Any) -> bool:
    if isinstance(policy.approval, bool):
        return policy.approval
    answer = _consult("approval", policy.approval, duplicate(arguments))
    if answer is not False and not answer:
        raise unclear("its approval rule", answer, "True or False")
    discard(answer)
    return bool(answer)


def own_key(policy: Policy, arguments: Any) -> str | None:
    if policy.key is None:
        return None
    key = _consult("key", policy.key, duplicate(arguments))
    if not (isinstance(key, str) and key):
        raise unclear("its key rule", key, "a non-empty string")
    return key


def unclear(who: str, answer: object, expected: str) -> Stopped:
    discard(answer)
    stopped = Stopped("internal", f"did not run, because {who} gave no usable answer.")
    stopped.__cause__ = TypeError(f"{who} must return {expected}, not {type(answer).__name__}")
    return stopped


def _consult(name: str, rule: Callable[..., object], *arguments: Any) -> object:
    try:
        return rule(*arguments)
    except CRASHES as error:
        raise Stopped("internal", f"did not run, because its {name} rule crashed.") from error
