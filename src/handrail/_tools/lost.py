"""Finds the conversations that a history continues, by the lost calls that stand in it.

A history that a program passes on may have no id of ours, and providers reuse their own. So a lost
call is known by its tool, its caller and its arguments.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress

from handrail._core.outcomes import CRASHES, CallStopped
from handrail._journal import calls
from handrail._journal.calls import LOCK, NOTICE, Row
from handrail._tools.arguments import fingerprints
from handrail._tools.state import CallState

_EXECUTED = re.compile(r"; executed: (yes|no|unknown)\]")
_UNHEARD = f"""blocks != '' AND blocks IN ('{LOCK}', '{NOTICE}') AND is_named = 0 AND tool = ?
    AND COALESCE(caller, '') = ? AND scope != ?"""


def lost_arguments(
    call: CallState, earlier: Sequence[tuple[str, object, str | None]]
) -> list[object]:
    """Return the arguments of the tool's earlier calls whose outcome the model has not learnt."""
    chat = call.request.conversation
    if not (earlier and chat and call.tool.policy.can_be_locked) or chat._is_named:
        return []
    lost: dict[str, object] = {}
    for name, args, text in earlier:
        if name != call.tool.name:
            continue
        if text is None or "unknown" in (said := _EXECUTED.findall(text)):
            lost[repr(args)] = args
        elif lost and not said:  # An equal call has succeeded since.
            lost.pop(repr(args), None)
    return list(lost.values())


async def continue_conversations(lost: list[object], call: CallState) -> None:
    """Make the locks and notices of those calls' conversations hold for this call too."""
    request, tool, chat = call.request, call.tool, call.request.conversation
    assert chat is not None
    store, values = chat._store, (tool.name, chat._caller_id or "", chat._scope)
    rows: list[Row] = await store.database.run(
        call.waiter, calls.select, _UNHEARD, *values, durable=False
    )
    found: set[str] = set()
    for args in lost if rows else ():
        with suppress(CallStopped, *CRASHES):
            arguments, text, _ = tool.check_arguments(args, call.settings.repair)
            # Salted digests match plain ones too, but are slow to make.
            digests = fingerprints(text, tool.values(arguments))
            equal = list(filter(digests.match, rows)) or filter(
                digests.salted(store.salt).match, rows
            )
            found.update(row.conversation for row in equal if row.conversation)
    request.place = request.place._replace(also_in=tuple(sorted(found)))
