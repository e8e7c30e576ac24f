"""One pure function, from a call, its history and the time to a verdict.

`judge` runs its checks in order, and the first verdict wins.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from handrail._core.outcomes import CRASHES, CallStopped
from handrail._journal.calls import Row
from handrail._journal.expiry import is_ahead
from handrail._journal.facts import Facts
from handrail._journal.history import History
from handrail._journal.identity import Place
from handrail._policy import wording
from handrail._policy.context import JudgedCall
from handrail._policy.options import Policy
from handrail._policy.rules.base import ReadyMadeRule, Review, ToolRule

RuleAnswer = bool | str | Review | CallStopped


class Case(NamedTuple):
    """A call to be judged.

    Attributes:
        call: What its ready-made rules are given, if it has any.
        has_key: Whether the program, or the tool's `key`, gave it a key.
        needs_approval: Whether the tool's `approval` asks for a person.
        approved_for: If a person has approved the call, the reasons that they were shown.
        own_answers: The answers of the user's own rules, by their positions, once they are known.
        can_be_settled: Whether anyone can settle an unknown outcome in its conversation.
    """

    policy: Policy
    call: JudgedCall | None
    place: Place
    has_key: bool
    needs_approval: bool
    approved_for: tuple[str, ...] | None
    own_answers: Mapping[int, RuleAnswer] | None
    can_be_settled: bool


@dataclass(slots=True)
class Verdict:
    """What is to become of a call.

    Attributes:
        answers: Each rule's answer.
        is_judged: Whether the rules were run. They are not for a replay or a locked tool.
    """

    answers: tuple[RuleAnswer, ...] = ()
    is_judged: bool = False


@dataclass(slots=True)
class Run(Verdict):
    """Start the tool."""


@dataclass(slots=True)
class AskRules(Verdict):
    """The user's own rules may block, so ask them outside any transaction, and judge again."""


@dataclass(slots=True, kw_only=True)
class Hold(Verdict):
    """A person must decide, for these reasons."""

    reasons: tuple[str, ...]


@dataclass(slots=True, kw_only=True)
class Replay(Verdict):
    """Give the stored result of an earlier call."""

    earlier: Row


@dataclass(slots=True, kw_only=True)
class Refuse(Verdict):
    """Do not run the call.

    Attributes:
        stop: What the model is told.
        obstacle: The call that is in the way, if there is one.
        is_final: Whether this closes the call's approval request, because waiting will not help.
        is_notice: Whether the model may confirm the call, and so run it after all.
        may_wait: Whether the obstacle is likely to end soon, so that the call can wait for it.
    """

    stop: CallStopped
    obstacle: Row | None = None
    is_final: bool = False
    is_notice: bool = False
    may_wait: bool = False


def judge(case: Case, facts: Facts, now: float) -> Verdict:
    if verdict := _by_earlier_calls(case, facts) or _by_denial(facts, now):
        return verdict
    policy = case.policy
    if policy.has_own_rules and case.own_answers is None:
        return AskRules()
    answers = tuple(_answer(case, at, rule, facts) for at, rule in enumerate(policy.rules))
    named = [(r.name, a) for r, a in zip(policy.rules, answers, strict=True) if not r.is_watched]
    enforced = [answer for _, answer in named]
    verdict = (
        _by_rules(named, facts)
        or _by_reviews(case, facts, enforced)
        or _by_notices(case, facts)
        or _by_exclusive_value(facts)
        or Run()
    )
    verdict.answers, verdict.is_judged = answers, True
    return verdict


def _by_earlier_calls(case: Case, facts: Facts) -> Verdict | None:
    """Replay or refuse a call whose work another has done, or whose tool is locked."""
    if facts.own and facts.own.state == "denied":
        return Refuse(stop=wording.denied(facts.own), obstacle=facts.own)
    holder = facts.holder
    if holder and facts.is_equal and holder.executed == "yes":
        return Replay(earlier=holder)
    for lock in facts.locks:
        if case.can_be_settled or lock.state == "running" or lock.run == case.place.run:
            return Refuse(stop=wording.locked(lock, case.can_be_settled), obstacle=lock)
    if holder is None:
        return None
    if not facts.is_equal:
        return Refuse(stop=wording.key_taken(case.has_key), obstacle=holder, is_final=True)
    if wording.has_failure_to_replay(holder):
        return Replay(earlier=holder)
    return Refuse(stop=wording.key_in_doubt(holder), obstacle=holder)


def _by_denial(facts: Facts, now: float) -> Verdict | None:
    """Refuse a denied call until the user's next message, or for a while where no user speaks."""
    denial, spoke = facts.denial, facts.header.spoke
    if denial is None:
        return None
    if spoke is not None and denial.scope is not None and denial.bound == denial.scope:
        stands = spoke < (denial.revision or 0)
    else:
        stands = now < (denial.expires or 0) and not is_ahead(denial, now)
    return Refuse(stop=wording.denied(denial), obstacle=denial) if stands else None


def _answer(case: Case, at: int, rule: ToolRule, facts: Facts) -> RuleAnswer:
    if not isinstance(rule.function, ReadyMadeRule):
        assert case.own_answers is not None
        return case.own_answers[at]
    assert case.call is not None
    try:
        return rule.function.judge(case.call, facts.history)
    except CRASHES as error:
        return wording.rule_crashed(error)


def _by_rules(enforced: list[tuple[str, RuleAnswer]], facts: Facts) -> Verdict | None:
    if refusals := [(name, answer) for name, answer in enforced if isinstance(answer, str)]:
        # A request stays open unless it is this call's own or was edited: a later call may pass.
        request = facts.request
        is_edited = request is not None and request.edit is not None
        is_final = is_edited or (request is not None and request is facts.own)
        return Refuse(stop=wording.refused_by_rules(refusals, is_edited), is_final=is_final)
    return next((Refuse(stop=a) for _, a in enforced if isinstance(a, CallStopped)), None)


def _by_reviews(case: Case, facts: Facts, enforced: list[RuleAnswer]) -> Verdict | None:
    """Refuse a repeat that is never allowed, or hold a call that needs a person."""
    repeats, earlier = case.policy.repeats, facts.earlier
    if earlier and repeats == "refuse":
        stop = wording.repeat_refused(earlier, _may_show(case, facts))
        return Refuse(stop=stop, obstacle=earlier, is_final=True)
    reasons = [answer.reason for answer in enforced if isinstance(answer, Review)]
    reasons += reasons_from_history(case.policy, facts, case.has_key)
    if earlier and repeats == "review":
        reasons.append(wording.why_repeat(earlier))
    if case.approved_for is None:
        is_cleared = not (reasons or case.needs_approval)
    else:
        is_cleared = set(reasons) <= set(case.approved_for)
    if is_cleared:
        return None
    # The reviewer also sees that it is a repeat, so approving it confirms the repeat.
    reasons += [wording.why_repeat(row) for row in _to_confirm(facts)]
    return Hold(reasons=tuple(dict.fromkeys(reasons)))


def reasons_from_history(policy: Policy, facts: Facts, has_key: bool) -> list[str]:
    """Return the reasons for a review that lie in earlier calls, other than a repeat."""
    reasons = [gap] if policy.reads_history and (gap := _gap_in(facts.history)) else []
    if facts.denial:
        reasons.append(wording.why_denied(facts.denial))
    if facts.failure and policy.repeats in ("review", "refuse") and not has_key:
        reasons.append(wording.why_after_failure(facts.failure))
    return reasons


def _by_notices(case: Case, facts: Facts) -> Verdict | None:
    """Tell the model of an earlier call that it may be doing again, unless it has confirmed it."""
    for row in _to_confirm(facts):
        is_confirmed = row.id in facts.noticed and row.state != "running"
        if not (is_confirmed or wording.why_repeat(row) in (case.approved_for or ())):
            can_confirm = bool(case.place.run and case.place.reply) or row in facts.untold
            if row is facts.earlier:
                stop = wording.repeat_notice(row, _may_show(case, facts), can_confirm)
            elif row.executed == "yes":
                stop = wording.found_to_have_run(row, case.place)
            else:
                stop = wording.lock_notice()
            return Refuse(stop=stop, obstacle=row, is_notice=can_confirm)
    return None


def _to_confirm(facts: Facts) -> list[Row]:
    """Return the call that this one repeats, any lock that nobody can lift, and any untold call."""
    return [row for row in (facts.earlier, *facts.locks, *facts.untold) if row]


def _by_exclusive_value(facts: Facts) -> Verdict | None:
    holder = facts.value_holder
    if holder is None or holder.executed != "unknown":
        return None
    stop = wording.value_held(holder)
    return Refuse(stop=stop, obstacle=holder, may_wait=holder.state == "running")


def _may_show(case: Case, facts: Facts) -> bool:
    """Return whether the model may learn the result of the call that it repeats."""
    assert facts.earlier is not None
    return facts.is_earlier_here and case.place.connection in (None, facts.earlier.connection)


def _gap_in(history: History | None) -> str | None:
    if history is None:
        return None
    if history.is_pruned:
        return wording.PRUNED
    return wording.TOO_LARGE if history.is_too_large else None
