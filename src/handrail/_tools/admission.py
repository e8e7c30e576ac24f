"""Admits a call: has it judged, and stores it as pending or running.

One transaction reads the facts, gets the verdict and stores the call. Whatever may block is done
between two such transactions: the user's rules, validators and approver, a wait, or a recovery. The
next transaction then judges the call afresh, so a verdict never rests on facts that have changed.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from handrail._core.outcomes import CRASHES, CallStopped
from handrail._journal import clock, decisions, totals
from handrail._journal.calls import Row
from handrail._journal.database import Transaction
from handrail._journal.facts import Facts, read_facts
from handrail._journal.records import Request
from handrail._journal.store import DEFAULT_TIMEOUT
from handrail._policy import wording
from handrail._policy.context import ApprovalRequest, was_read
from handrail._policy.copying import duplicate
from handrail._policy.judge import (
    AskRules,
    Case,
    Hold,
    Refuse,
    Replay,
    RuleAnswer,
    Run,
    Verdict,
    judge,
)
from handrail._policy.likeness import most_alike
from handrail._policy.options import unusable_answer
from handrail._policy.rules.base import ReadyMadeRule, Review, ToolRule
from handrail._runtime.backoff import Backoff
from handrail._runtime.deadline import deadline_after, has_passed
from handrail._runtime.offload import call_user_function, offload
from handrail._tools import recording, recovery
from handrail._tools.edits import adopt_request
from handrail._tools.identity import identify, note_continued
from handrail._tools.replay import replay
from handrail._tools.secrets import without_echoes
from handrail._tools.state import CallState

_POLLING = Backoff(first=0.004, longest=0.05, jitter=0.75)
# Without a limit, a rule whose reason changes each time would have the approver asked for ever.
_MAX_QUESTIONS = 9
_NO_FACTS = Facts()
_TURN_FOR_OTHERS = 0.002  # Seconds in which another process can take SQLite's lock.


@dataclass(slots=True)
class _Sweep(Verdict):
    """A request has expired or a lease has lapsed. Record that, and judge again."""


@dataclass(slots=True)
class _Adopt(Verdict):
    """The call must switch to its approval request's arguments, which may have been edited."""


@dataclass(slots=True, kw_only=True)
class _CatchUp(Verdict):
    """A running total is behind, as when its rule is new. Update it, and judge again."""

    meter: totals.Meter


@dataclass(slots=True, kw_only=True)
class _Recover(Verdict):
    """An earlier call may have had its effect. Try to settle that before asking a person."""

    earlier: Row


class _Answer(NamedTuple):
    """What the approver has said of the request with this id, which showed these reasons."""

    request: str
    reasons: tuple[str, ...]
    is_yes: bool


async def admit(call: CallState) -> None:
    """Return once the tool may start, or else set `call.result` or raise `CallStopped`."""
    await _Admission(call, only_asks=False).run()


async def ask_ahead(call: CallState) -> None:
    """Store the approval request that the call needs, if any, and do nothing else."""
    await _Admission(call, only_asks=True).run()


class _Admission:
    # These have class-level defaults, so that the common call sets none of them.
    adopted: Row | None = None  # The request whose arguments the call has switched to.
    is_outdated = False  # That request no longer matches the tool.
    approver_said: _Answer | None = None
    own_answers: dict[int, RuleAnswer] | None = None
    answered_on: Facts = _NO_FACTS  # The facts that the user's rules were asked on.
    has_read_history = False  # One of those rules read the conversation.
    recovered: tuple[str, ...] = ()
    skips_replay = False
    questions = waits = 0
    deadline: float | None = None

    def __init__(self, call: CallState, only_asks: bool) -> None:
        self.call, self.only_asks = call, only_asks

    async def run(self) -> None:
        call = self.call
        if call.store is None:
            while not await self._follow(self._judge_alone()):
                pass
            return None
        if call.waiter.may_block:
            identify(call)
        else:
            await offload(call.waiter, call.arguments_json, identify, call)
        durable = not call.tool.policy.read_only or bool(call.key or call.tool.policy.totals)
        while True:
            verdict = await recording.transact(call, self._decide, durable=durable)
            call.store.stored_schemas.add(call.tool.stored_schema[0])
            if type(verdict) is Run:
                return recording.hold_lease(call)
            if await self._follow(verdict):
                return None

    # The next methods run inside the transaction.

    def _decide(self, transaction: Transaction) -> Verdict:
        call, now = self.call, clock.now()
        assert call.store is not None and call.subject is not None
        facts = call.facts = read_facts(transaction, call.subject, call.store.histories, now)
        call.record = None
        if call.store.is_journal and call.tool.stored_schema[0] not in call.store.stored_schemas:
            recording.store_schema(transaction, call)
        if facts.overdue:
            return _Sweep()
        doubt = None if facts.is_earlier_here else facts.earlier
        if doubt and doubt.conversation and call.tool.policy.repeats != "confirm":
            note_continued(call, {doubt.conversation})  # A retry in other words is no way round.
        if request := facts.request:
            self._store_answer(transaction, request, facts)
        # An equal call is a repeat, and is told of as that.
        if others := [row for row in facts.untold if not call.subject.fingerprints.match(row)]:
            others = most_alike(call.shown, others)
        facts.untold = others
        if self.skips_replay:
            facts.holder = None
        if not (facts.holder or _have_same_arguments(self.adopted, facts.request)):
            return _Adopt()
        if (rules := call.tool.policy.totals) and not facts.holder:
            judged = call.as_judged(now)
            try:
                facts.totals = totals.read(transaction, [r.meter_for(judged) for r in rules], now)
            except totals.Behind as behind:
                return _CatchUp(meter=behind.meter)
        request = None if self.is_outdated else facts.request
        is_approved = request is not None and request.state != "pending"
        approved_for = tuple(Request.of(request).why) if request and is_approved else None
        verdict = self._judge(facts, now, approved_for)
        if type(verdict) is Hold:
            if doubtful := next(filter(self._may_recover, (facts.earlier, facts.failure)), None):
                return _Recover(earlier=doubtful)
            call.record = recording.hold(transaction, call, verdict.reasons, request)
        elif type(verdict) is Run and not self.only_asks:
            call.record = recording.start(transaction, call, request if is_approved else None)
        return verdict

    def _store_answer(self, transaction: Transaction, request: Row, facts: Facts) -> None:
        """Record what the approver, or a person through the host, has said of this request."""
        assert self.call.store is not None
        answer = self.call.request.answer if request is facts.own else None
        if self.approver_said and self.approver_said.request == request.approval:
            answer = self.approver_said.is_yes
        elif answer and self.questions:
            answer = None  # This very call has made the request, so nobody has seen it yet.
        if answer is False and request.approval:
            facts.own = decisions.deny(transaction, request, decisions.APPROVER, None)[0]
            facts.request = None
        elif answer and request.approval and request.state == "pending":
            ttl = self.call.store.approval_ttl
            facts.request, _ = decisions.approve(
                transaction, request, decisions.APPROVER, None, ttl
            )

    def _judge_alone(self) -> Verdict:
        """Judge a call that has no record. All that it can have is its approver's answer."""
        said = self.approver_said
        if said and not said.is_yes:
            return Refuse(stop=wording.denied(None))
        return self._judge(_NO_FACTS, clock.now(), said.reasons if said else None)

    def _judge(self, facts: Facts, now: float, approved_for: tuple[str, ...] | None) -> Verdict:
        call, policy, chat = self.call, self.call.tool.policy, self.call.request.conversation
        # A call that was once reviewed never runs without a valid approval, even if its edited
        # arguments need none.
        was_reviewed = self.adopted and (self.adopted.state != "pending" or self.adopted.edit)
        case = Case(
            policy=policy,
            call=call.as_judged(now) if policy.ready_made_rules else None,
            place=call.request.place,
            has_key=call.key is not None,
            needs_approval=call.needs_approval or bool(was_reviewed),
            approved_for=approved_for,
            own_answers=self.own_answers
            if self.own_answers and self._answers_hold(facts)
            else None,
            can_be_settled=chat is None or chat._is_named or chat._store.is_journal,
        )
        call.verdict = verdict = judge(case, facts, now)
        if type(verdict) in (Run, Hold) and call.request.answer is False:
            call.verdict = Refuse(verdict.answers, is_judged=True, stop=wording.denied(None))
        elif type(verdict) is Run and call.tool.throttle and not (call.slot or self.only_asks):
            try:
                call.slot = call.tool.throttle.enter()
            except CallStopped as stop:
                call.verdict = Refuse(verdict.answers, is_judged=True, stop=stop)
        return call.verdict

    def _answers_hold(self, facts: Facts) -> bool:
        """Return whether nothing that the user's rules may have looked at has changed since.

        That includes the program's own data, which a call with the same `exclusive` value changes.
        """
        then = self.answered_on
        if self.has_read_history and then.history and facts.history:  # noqa: SIM102
            if then.history.revision != facts.history.revision:
                return False
        old, new = then.value_holder, facts.value_holder
        return (old and (old.id, old.version)) == (new and (new.id, new.version))

    # The next methods run between transactions.

    async def _follow(self, verdict: Verdict) -> bool:
        """Do what a verdict asks for, and return whether that ends the admission.

        If it does not, the call is judged again.
        """
        call = self.call
        if type(verdict) is not AskRules:
            self.own_answers = None
        match verdict:
            case Run():
                return True
            case _Sweep():
                await recording.transact(call, partial(recording.sweep_facts, call=call))
                self._raise_if_out_of_time()
            case _CatchUp(meter=meter):
                step = partial(totals.catch_up, meter=meter)
                while await recording.transact(call, step, durable=False):
                    await call.waiter.sleep(_TURN_FOR_OTHERS)
            case _Adopt():
                await self._adopt()
            case AskRules():
                self._raise_if_out_of_time()
                await self._ask_rules()
            case Hold():
                await self._ask_approver(verdict)
            case _Recover(earlier=earlier):
                await self._recover(earlier)
            case Replay(earlier=earlier):
                return not await self._recover(earlier) and await self._replay(earlier)
            case Refuse():
                if await self._recover(verdict.obstacle) or await self._wait(verdict):
                    return False
                if verdict.obstacle and verdict.obstacle.blocks and verdict.stop.executed:
                    call.tool.explain_locks()
                raise verdict.stop
        return False

    async def _adopt(self) -> None:
        call = self.call
        assert call.facts is not None
        self.adopted = request = call.facts.request
        try:
            is_current = await offload(
                call.waiter, call.arguments_json, adopt_request, call, request
            )
        except CallStopped as stop:
            call.verdict = Refuse(stop=stop, is_final=True)
            raise
        self.is_outdated = not is_current

    async def _ask_rules(self) -> None:
        self.answered_on, self.has_read_history = self.call.facts or _NO_FACTS, False
        self.own_answers = {
            at: await self._ask_rule(rule)
            for at, rule in enumerate(self.call.tool.policy.rules)
            if not isinstance(rule.function, ReadyMadeRule)
        }

    async def _ask_rule(self, rule: ToolRule) -> RuleAnswer:
        call = self.call
        context = call.context(for_rule=True)
        try:
            values = await offload(call.waiter, call.arguments_json, self._copy_values)
            answer = await call_user_function(call.waiter, rule.function, values, context)
        except CRASHES as error:
            return wording.rule_crashed(error)
        finally:
            self.has_read_history |= was_read(context) and not rule.is_watched
        if isinstance(answer, Review):
            return replace(answer, reason=without_echoes(call, answer.reason))
        if answer is True or isinstance(answer, str):
            return answer is True or str(without_echoes(call, answer))
        return unusable_answer(f"its rule {rule.name}", answer, "True, a str or a Review")

    def _copy_values(self) -> object:
        return duplicate(self.call.tool.values(self.call.arguments))

    async def _ask_approver(self, hold: Hold) -> None:
        """Get an answer for the next round, or raise `CallStopped` if the call must wait."""
        call, said = self.call, self.approver_said
        call.release_slot()
        call.has_made_record = True
        self.questions += 1
        id = (call.record and call.record.approval) or call.id
        is_new = not (said and said.reasons == hold.reasons) and self.questions <= _MAX_QUESTIONS
        answer = await self._get_answer(id, hold) if is_new and not self.only_asks else None
        if answer is None:
            is_repeat = bool(call.facts and call.facts.earlier)
            raise wording.awaits_approval(call.approval, is_repeat)
        self.approver_said, self.deadline = _Answer(id, hold.reasons, answer), None

    async def _get_answer(self, id: str, hold: Hold) -> bool | None:
        call, request = self.call, self.call.request
        # Without a journal a restart loses the request, so the framework's own approval is trusted.
        if request.answer and not (self.approver_said or (call.store and call.store.is_journal)):
            return True
        approver = call.settings.approver if request.approver is None else request.approver
        if approver is None:
            return None
        values = await offload(call.waiter, call.arguments_json, self._copy_values)
        question = ApprovalRequest(id, call.tool.name, values, request.caller, hold.reasons)
        try:
            answer = await call_user_function(call.waiter, approver, question)
        except CRASHES as error:
            raise CallStopped("internal", "did not run, because the approver crashed.") from error
        if answer is None or isinstance(answer, bool):
            return answer
        raise unusable_answer("the approver", answer, "True, False or None")

    async def _replay(self, earlier: Row) -> bool:
        call = self.call
        call.replayed = earlier
        try:
            call.result = await offload(call.waiter, earlier.data, replay, call, earlier)
        except CallStopped:
            if not call.tool.policy.idempotent or call.key:
                raise
            call.replayed, self.skips_replay = None, True  # It is harmless to run the tool again.
        return not self.skips_replay

    async def _recover(self, row: Row | None) -> bool:
        """Try once to settle a call that is in the way, and return whether that was tried."""
        if row is None or not self._may_recover(row):
            return False
        self.recovered += (row.id,)
        self.deadline = None
        await recovery.recover_obstacle(self.call, row)
        return True

    def _may_recover(self, row: Row | None) -> bool:
        tool = self.call.tool
        if not (row and row.is_in_doubt and tool.policy.recovers) or self.only_asks:
            return False
        return row.tool == tool.name and row.id not in self.recovered

    async def _wait(self, verdict: Refuse) -> bool:
        """Pause if the call may wait for the one in its way, and return whether it did."""
        if not verdict.may_wait or self.only_asks or self._is_out_of_time():
            return False
        await self.call.waiter.sleep(_POLLING.pause(self.waits))
        self.waits += 1
        return True

    def _raise_if_out_of_time(self) -> None:
        if self._is_out_of_time():
            reason = "did not run, because what it is judged on kept changing. Try again."
            raise CallStopped("conflict", reason, retryable=True)

    def _is_out_of_time(self) -> bool:
        """Return whether the call has waited long enough. The first question starts the clock."""
        if self.deadline is None:
            store, limit = self.call.store, self.call.request.timeout
            timeout = store.database.timeout if store else DEFAULT_TIMEOUT
            self.deadline = deadline_after(min(timeout, limit or timeout))
            return False
        return has_passed(self.deadline)


def _have_same_arguments(one: Row | None, other: Row | None) -> bool:
    """Return whether two requests, or their absence, would run a call with the same arguments."""
    if one is None or other is None:
        return one is other
    return (one.id, one.args, one.edit) == (other.id, other.args, other.edit)
