"""Asks a tool's rules about a call, and turns their answers into one verdict."""

from __future__ import annotations

from typing import Any

from handrail._journal.conversations import MAX_CHARACTERS, MAX_ENTRIES, History
from handrail._runtime.offload import call_user_function, offload
from handrail._tools.arguments import duplicate
from handrail._tools.attempts import context_for
from handrail._tools.context import was_read
from handrail._tools.outcomes import CRASHES, CallStopped
from handrail._tools.policy import unusable_answer
from handrail._tools.rules import ReadyMadeRule, Review, ToolRule
from handrail._tools.state import CallState

_PRUNED = "This conversation's history was pruned, so its rules cannot see what happened before."
_TOO_LARGE = (
    f"This conversation has more than {MAX_ENTRIES:,} entries or {MAX_CHARACTERS:,} characters, "
    "which is more than its rules are trusted with."
)


async def ask_rules(call: CallState) -> None:
    """Set `call.reviews`, or raise `CallStopped` if a rule refuses or fails.

    Every rule is asked, so that the log has each one's verdict. A refusal beats any review.
    """
    rules = call.tool.rules
    call.rules_read_history = False
    call.answers = answers = [await _ask(call, rule) for rule in rules]
    call.rules_are_current = True
    enforced = [answer for rule, answer in zip(rules, answers, strict=True) if not rule.is_watched]
    if refusals := [answer for answer in enforced if isinstance(answer, str)]:
        reason = " ".join(dict.fromkeys(refusals))
        raise CallStopped("permission_denied", f"did not run, because a rule refused it: {reason}")
    for answer in enforced:
        if isinstance(answer, CallStopped):
            raise answer
    reasons = [answer.reason for answer in enforced if isinstance(answer, Review)]
    if enforced and (gap := _gap_in(call.history)):
        reasons.append(gap)
    call.reviews = tuple(dict.fromkeys(reasons))


def pass_at_once(call: CallState) -> bool:
    """Return whether all ready-made rules pass on `call.history`, and store their answers if so."""
    tool, history = call.tool, call.history
    if history is None or _gap_in(history):
        return False
    subject = tool.as_judged, call.shown_arguments(), history
    answers = [rule.judge(*subject) for rule in tool.ready_made_rules]
    if all(answer is True for answer in answers):
        call.answers, call.rules_are_current = answers, True
    return call.rules_are_current


def verdicts_still_apply(call: CallState, history: History) -> bool:
    """Return whether the rules' answers apply to the conversation as it is now.

    This runs inside the claim's transaction. Ready-made rules are simply asked again. A user's own
    rule cannot run inside a transaction, so if it has read the history, any change to the history
    makes this false.
    """
    if not call.tool.rules or call.history is None or history.revision == call.history.revision:
        return True
    if call.rules_read_history or _gap_in(history) != _gap_in(call.history):
        return False
    return all(
        rule.function.judge(call.tool.as_judged, call.shown_arguments(), history) == answer
        for rule, answer in zip(call.tool.rules, call.answers, strict=True)
        if isinstance(rule.function, ReadyMadeRule) and not isinstance(answer, CallStopped)
    )


def verdicts(call: CallState) -> list[dict[str, Any]]:
    """Return each rule's name and verdict for the log record.

    Reasons are left out, because they may quote an argument.
    """
    words = {bool: "pass", Review: "review", CallStopped: "error"}
    return [
        {
            "name": rule.name,
            "verdict": words.get(type(answer), "refuse"),
            "watched": rule.is_watched,
        }
        for rule, answer in zip(call.tool.rules, call.answers, strict=False)
    ]


async def _ask(call: CallState, rule: ToolRule) -> bool | str | Review | CallStopped:
    """Return the rule's answer, or a `CallStopped` if it crashed or its answer is unusable."""
    answer: object
    try:
        if isinstance(rule.function, ReadyMadeRule):
            assert call.history is not None
            subject = call.tool.as_judged, call.shown_arguments(), call.history
            answer = await offload(call.waiter, call.arguments_json, rule.function.judge, *subject)
        else:
            arguments = await offload(call.waiter, call.arguments_json, duplicate, call.arguments)
            context = context_for(call)
            try:
                answer = await call_user_function(call.waiter, rule.function, arguments, context)
            finally:
                call.rules_read_history |= was_read(context) and not rule.is_watched
    except CRASHES as error:
        crashed = CallStopped("internal", "did not run, because one of its rules crashed.")
        crashed.__cause__ = error
        return crashed
    if answer is True or isinstance(answer, str | Review):
        return answer
    return unusable_answer(f"its rule {rule.name}", answer, "True, a str or a Review")


def _gap_in(history: History | None) -> str | None:
    """Return the reason for a review if the history was pruned or is too large, else `None`."""
    if history is None:
        return None
    return _PRUNED if history.is_pruned else _TOO_LARGE if history.is_too_large else None
