"""Says which call this is, in the journal's terms."""

from __future__ import annotations

import json
from typing import Any

from handrail._core.outcomes import CallStopped
from handrail._journal.calls import digest_of, scope_of
from handrail._journal.facts import Subject
from handrail._journal.identity import secret_value, slow_digest
from handrail._policy.judge import RuleAnswer, reasons_from_history
from handrail._policy.rules.base import Review
from handrail._policy.wording import why_repeat
from handrail._schema.shape import SECRET_MASK
from handrail._tools.arguments import fingerprints
from handrail._tools.secrets import may_reveal_secret
from handrail._tools.state import CallState

_VERDICTS = {bool: "pass", Review: "review", CallStopped: "error"}


def identify(call: CallState) -> None:
    """Set `call.subject`, from the arguments as the model sent them."""
    tool, request, store = call.tool, call.request, call.store
    assert store is not None
    policy, place, chat, server = tool.policy, request.place, request.conversation, tool.server
    caller = request.caller.id if request.caller else None
    digests = fingerprints(call.arguments_json, tool.values(call.sent_arguments))
    if call.secrets:
        digests = digests.salted(store.salt)
    bound = None
    if chat and (chat._is_named or place.can_pause):
        bound = chat._scope
    elif chat or policy.approval or policy.rules or request.answer is not None:
        bound = scope_of(caller)
    can_be_locked = chat is not None and policy.can_be_locked
    call.subject = Subject(
        tool=tool.name,
        caller=caller,
        fingerprints=digests,
        place=place._replace(may_branch=False) if place.may_branch and call.key else place,
        key_ids=_key_ids(call, caller, digests.sent),
        scope=chat._scope if chat else None,
        is_named=bool(chat and chat._is_named),
        idle_limit=chat._idle_limit if chat else None,
        bound=bound,
        exclusive=_exclusive_ids(call),
        server_id=slow_digest(store.salt, server.label) if server else "",
        has_named_server=bool(server and server.is_named),
        environment=server and server.environment and slow_digest(store.salt, server.environment),
        is_idempotent=policy.idempotent,
        has_repeats=can_be_locked and call.key is None,
        can_be_locked=can_be_locked,
        reads_history=bool(
            tool.context_name or (policy.may_read_history and chat and chat._keeps_history)
        ),
    )


def _key_ids(call: CallState, caller: str | None, fingerprint: str) -> tuple[str, ...]:
    """Return the digest of the call's key, and any others under which it may have been stored."""
    tool, place = call.tool, call.request.place
    if call.key is None:
        key = place.key or (place.id and f"{place.id}/{fingerprint}")
        return (digest_of(caller, tool.name, key),) if key and not tool.policy.idempotent else ()
    ids = [
        digest_of(caller, tool.name, key) for key in (call.key, *tool.other_keys(call.arguments))
    ]
    if tool.may_take_secrets or call.secrets:  # The key may have been made from one.
        assert call.store is not None
        ids.insert(0, slow_digest(call.store.salt, ids[0]))
    return tuple(dict.fromkeys(ids))


def _exclusive_ids(call: CallState) -> tuple[str, ...]:
    """Return the digest of the call's `exclusive` value, and any other that may stand for it."""
    if not call.exclusive:
        return ()
    assert call.store is not None
    plain = digest_of(call.exclusive)
    if may_reveal_secret(call, call.exclusive):
        return secret_value(call.store.salt, plain), plain
    return (plain,)


def note_continued(call: CallState, conversations: set[str]) -> None:
    """Have it recorded that a history with this call continues these conversations."""
    memo = call.request.memo or {}
    call.request.memo = memo | {"also_in": sorted({*memo.get("also_in", ()), *conversations})}


def fields_of(call: CallState) -> dict[str, Any]:
    """Return the fields of the call's record that say who called what, and where."""
    request, tool, subject = call.request, call.tool, call.subject
    assert call.store is not None
    fields: dict[str, Any] = {"tool": tool.name}
    if caller := request.caller:
        fields["caller"], fields["owner"] = caller.id, scope_of(caller.id)
    if chat := request.conversation:
        fields |= {"conversation": chat.id, "scope": chat._scope, "is_named": int(chat._is_named)}
    if (place := request.place).id or place.run:
        fields |= {"place": place.id, "run": place.run, "reply": place.reply}
        fields["parent"] = place.seen[-1] if place.may_branch and place.seen else None
        fields["connection"] = place.connection
    if request.memo:
        fields["memo"] = json.dumps(request.memo)
    if tool.server:
        fields["server"] = tool.server.shown(call.store.salt)
    if tool.policy.files:
        fields["policy"] = " ".join(file.digest for file in tool.policy.files)
    if call.verdict and call.verdict.is_judged:
        if found := verdicts(call, with_reasons=True) + _other_verdicts(call):
            fields["verdicts"] = json.dumps(found)
        if caller and caller.scopes:
            fields["scopes"] = json.dumps(sorted(caller.scopes))
        fields["input_schema"] = tool.stored_schema[0]
    if subject is None:  # The call was refused before it had been identified.
        return fields
    fields["args"], fields["server_id"] = json.dumps(call.shown), subject.server_id
    fields["sent"], fields["validated"] = subject.fingerprints[:2]
    if call.key:
        fields["key"] = json.dumps(SECRET_MASK if may_reveal_secret(call, call.key) else call.key)
    if tool.server:
        fields["has_named_server"] = int(subject.has_named_server)
        fields["environment"] = subject.environment
    return fields


def verdicts(call: CallState, with_reasons: bool = False) -> list[dict[str, Any]]:
    """Return each rule's name and verdict. A reason may quote an argument, so a log gets none."""
    answers = call.verdict.answers if call.verdict else ()
    return [
        {
            "name": rule.name,
            "verdict": _VERDICTS.get(type(answer), "refuse"),
            "watched": rule.is_watched,
            **({"reason": _reason(answer), "in_file": bool(rule.where)} if with_reasons else {}),
        }
        for rule, answer in zip(call.tool.policy.rules, answers, strict=False)
    ]


def _other_verdicts(call: CallState) -> list[dict[str, Any]]:
    """Return, in the form of a rule's verdict, each other ground to hold or to refuse the call."""
    policy, facts = call.tool.policy, call.facts
    found: list[tuple[str, str | None, str | None]] = []
    if call.needs_approval:
        found.append(("approval", "review", None))
    if facts and facts.earlier:
        verdict = policy.repeats if policy.repeats in ("review", "refuse") else "pass"
        found.append(("repeats", verdict, why_repeat(facts.earlier)))
    if facts and (reasons := reasons_from_history(policy, facts, call.key is not None)):
        found.append(("earlier calls", "review", " ".join(reasons)))
    return [
        {"name": name, "verdict": verdict, "watched": False, "reason": reason, "is_option": True}
        | {"in_file": any(name in file.options for file in policy.files)}
        for name, verdict, reason in found
    ]


def _reason(answer: RuleAnswer) -> str | None:
    return answer if isinstance(answer, str) else getattr(answer, "reason", None)
