"""The transactions of a tool call: look up, request approval, claim, and settle.

Each transaction starts by taking its locks in one fixed order. It can then read and write as if it
ran alone, even under read-committed isolation, and no two transactions can deadlock.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple

from handrail._journal import claims, conversations, requests
from handrail._journal.claims import ExistingClaim, NewClaim, ToolLocked, ValueHeld
from handrail._journal.conversations import Histories, History
from handrail._journal.database import Database, Transaction
from handrail._journal.decisions import lock_request
from handrail._journal.identity import CallIdentity, RunLink
from handrail._journal.requests import NewRequest, StoredRequest


class Store(NamedTuple):
    """Where a toolbox keeps its calls: a journal, or the memory of one conversation.

    A store in memory keeps no approval requests, since nobody could answer them there.
    """

    database: Database
    histories: Histories
    approval_ttl: float | None

    @property
    def is_journal(self) -> bool:
        return self.approval_ttl is not None


class Changed(Enum):
    """What changed between a call's lookup and its claim. The call must then be judged again."""

    HISTORY = auto()
    APPROVAL = auto()
    RESERVATION = auto()


class Findings(NamedTuple):
    """What a transaction found. An `obstacle` is what keeps the call from starting now."""

    obstacle: ExistingClaim | ToolLocked | ValueHeld | Changed | None = None
    request: StoredRequest | None = None
    history: History | None = None


class Start(NamedTuple):
    """All that must be stored, in one step, before a tool may run.

    Attributes:
        claim: What to claim. It is `None` for a call that is safe to repeat.
        claim_id: The id that the call's result will be stored under, if any.
        approval: The approval request to spend.
        edited_args: The arguments that run, as they are shown, if a person edited them.
        arguments: The arguments as JSON text, for the conversation.
        has_reserved: Whether the call has taken its `exclusive` value beforehand, with `reserve`.
        has_looked_up: Whether the call has already looked for an approval request. If it has not,
            an open request is an obstacle.
        histories: Where to read the conversation, if the call's rules or tool can read it.
        verdicts_still_apply: Says whether the rules' verdicts apply to the history as it is now.
    """

    claim: NewClaim | None
    claim_id: str | None
    approval: StoredRequest | None
    edited_args: Any
    arguments: str
    has_reserved: bool
    has_looked_up: bool
    histories: Histories | None
    verdicts_still_apply: Callable[[History], bool]


class Ending(NamedTuple):
    """How a call ended, as it is stored in its claim and in its conversation's entry.

    Attributes:
        claim: The claim as it is to be left, if the call has one.
        entry_state: The state of the entry: "succeeded", "failed" (the tool ran), "not_run",
            "unsettled" (the outcome is unknown, and a person must resolve the claim) or "lost"
            (it is unknown, but nothing waits for a person).
        claim_state: The state of the claim: "done" or "unknown".
        result: The result to replay, as JSON text.
        data: What the tool returned, as JSON text, for the conversation.
        reopens: The approval request that the call spent, if the tool has only paused.
    """

    claim: NewClaim | None
    entry_state: str
    claim_state: str = ""
    result: str | None = None
    data: str | None = None
    reopens: StoredRequest | None = None


def look_up(
    transaction: Transaction,
    call: CallIdentity,
    key: str | None,
    wants_request: bool,
    histories: Histories | None,
) -> Findings:
    """Return any claim or lock that blocks the call, its approval request, and its history.

    This runs before the rules are judged and before a person is asked.
    """
    _lock(transaction, call, key, wants_request)
    history = _read(transaction, call, histories)
    obstacle, linked = _find_obstacle(transaction, call, key, history)
    request = linked if linked and linked.answer == "denied" else None
    if request is None and wants_request:
        request = requests.find_open(transaction, call)
    # A denied call in a run claims no key, so a later call may have taken that key. If the denied
    # call is resumed again, it must report the denial and not a conflict.
    is_taken = isinstance(obstacle, ExistingClaim) and not obstacle.has_equal_arguments
    if is_taken and request and request.answer == "denied" and call.link.is_resumed:
        obstacle = None
    return Findings(obstacle, request, history)


def request_approval(
    transaction: Transaction,
    call: CallIdentity,
    key: str | None,
    new: NewRequest,
    outdated: str | None,
    ttl: float,
) -> Findings:
    """Store a new approval request, and withdraw the `outdated` one if it is given.

    If another call has just stored a request for the same arguments, that request is returned
    instead. If a claim or a lock now blocks the call, nothing is stored.
    """
    _lock(transaction, call, key, True)
    if obstacle := _find_obstacle(transaction, call, key)[0]:
        return Findings(obstacle)
    if outdated:
        requests.withdraw(transaction, outdated)
    found = requests.find_open(transaction, call)
    return Findings(None, found or requests.add_request(transaction, call, new, ttl))


def reserve(transaction: Transaction, call: CallIdentity, value: str) -> Findings:
    """Take an `exclusive` value, so that rules can be judged while it is held.

    The value is held by a claim of its own, so that a person can free it after a crash.
    """
    if obstacle := _check_value(transaction, call, value, has_reserved=False):
        return Findings(obstacle)
    claims.write_claim(
        transaction, _apart(call), NewClaim(reservation_key(call.holder), False, value)
    )
    return Findings()


def release_reservation(transaction: Transaction, call: CallIdentity) -> None:
    claims.release_claim(transaction, _apart(call), reservation_key(call.holder))


def start(transaction: Transaction, call: CallIdentity, what: Start) -> Findings:
    """Claim the key, spend the approval and record the call: all of them, or none."""
    claim = what.claim
    key = claim.key if claim else None
    _lock(transaction, call, key, what.approval is not None)
    history = _read(transaction, call, what.histories)
    obstacle: Any = _find_obstacle(transaction, call, key, history)[0] if claim else None
    is_own_claim = isinstance(obstacle, ExistingClaim) and obstacle.holder == call.holder
    if is_own_claim or (history and any(e.holder == call.holder for e in history.unsettled)):
        return Findings(None, None, history)  # An earlier try committed, but its reply was lost.
    if not (obstacle or what.has_looked_up) and requests.find_open(transaction, call):
        obstacle = Changed.APPROVAL
    if not obstacle and claim and claim.holds:
        obstacle = _check_value(transaction, call, claim.holds, what.has_reserved)
    if not obstacle and history and not what.verdicts_still_apply(history):
        obstacle = Changed.HISTORY
    if not obstacle and what.approval:
        lock_request(transaction, what.approval.id)
        if not requests.spend(transaction, call, what.approval, what.claim_id, what.edited_args):
            obstacle = Changed.APPROVAL
    if obstacle:
        return Findings(obstacle, None, history)
    if what.has_reserved:
        release_reservation(transaction, call)
    if claim:
        claims.write_claim(transaction, call, claim)
    if call.conversation is not None:
        entry = (call.holder, what.claim_id or call.holder, call.tool, what.arguments)
        conversations.add_entry(transaction, call.caller, call.conversation, *entry)
    return Findings(None, None, history)


def settle(transaction: Transaction, call: CallIdentity, ending: Ending) -> None:
    """Store how the call ended. If its tool did not run, free all that it had claimed."""
    claim = ending.claim
    _lock(transaction, call, claim.key if claim else None, ending.reopens is not None)
    if ending.reopens:
        requests.reopen(transaction, call, ending.reopens)
    if claim and ending.entry_state == "not_run":
        claims.release_claim(transaction, call, claim.key)
        if claim.holds:
            release_reservation(transaction, call)
    elif claim:
        claims.write_claim(transaction, call, claim, ending.claim_state, ending.result)
    if call.conversation is not None:
        entry = (call.holder, ending.entry_state, ending.data)
        conversations.settle_entry(transaction, call.caller, call.conversation, *entry)


def _lock(
    transaction: Transaction, call: CallIdentity, key: str | None, uses_requests: bool
) -> None:
    if call.conversation is not None:
        conversations.lock_conversation(transaction, call.caller, call.conversation)
    if uses_requests:
        transaction.lock("requests", call.caller or "", call.tool)
    if call.link.alias:
        transaction.lock("alias", call.link.alias)
    if key:
        transaction.lock("key", call.caller or "", call.tool, key)


def _find_obstacle(
    transaction: Transaction, call: CallIdentity, key: str | None, history: History | None = None
) -> tuple[ExistingClaim | ToolLocked | None, StoredRequest | None]:
    """Return `(obstacle, the approval request that a resumed call waited for)`.

    The obstacle is an earlier claim that replays or blocks the call, or a lock on its tool. Either
    member may be `None`.
    """
    linked = requests.find_linked(transaction, call)
    spent_as = linked.claim if linked else None
    existing = None
    if key or spent_as or call.link.alias:
        existing = claims.find_claim(transaction, call, key, spent_as)
    # A result that can be replayed takes precedence over a lock on the tool. Outside a
    # conversation, so does any existing claim on the key.
    if existing and (
        (existing.is_done and existing.has_equal_arguments)
        or existing.holder == call.holder
        or call.conversation is None
    ):
        return existing, linked
    return claims.find_lock(transaction, call, history) or existing, linked


def _check_value(
    transaction: Transaction, call: CallIdentity, value: str, has_reserved: bool
) -> ValueHeld | Changed | None:
    transaction.lock("value", value)
    holders = claims.find_holders(transaction, value)
    if has_reserved and not any(holder == call.holder for _, holder, _ in holders):
        # A person assumed that the call had crashed, and freed the value.
        return Changed.RESERVATION
    others = (ValueHeld(id, state == "running") for id, by, state in holders if by != call.holder)
    return next(others, None)


def _read(
    transaction: Transaction, call: CallIdentity, histories: Histories | None
) -> History | None:
    if histories is None or call.conversation is None:
        return None
    return histories.read(transaction, call.caller, call.conversation)


def _apart(call: CallIdentity) -> CallIdentity:
    """Return the call without its conversation and run, so that its reservation locks no tool."""
    return call._replace(conversation=None, link=RunLink())


def reservation_key(holder: str) -> str:
    """Return the key of the claim with which the call `holder` reserves an `exclusive` value."""
    return f"exclusive/{holder}"
