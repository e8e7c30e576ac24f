"""Ties each call of a run to the journal, so that resuming or following up repeats no effect."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Sequence
from hashlib import sha256

from handrail._core.messages import Call, Message, Tracking, is_confirmed
from handrail._run.transcript import Transcript, own_tracking
from handrail._tools import RunLink


class Links:
    """Derives the journal key and the alias of each call, the same each time a run is resumed.

    A model that is asked twice picks other call ids, and may take other steps. So a call with an
    effect is keyed by how many calls of its tool have succeeded before it. For example, the second
    payment of a run always has the key "RUN_ID/1". If that key is in the journal already, the
    payment is replayed if its arguments are the same, and refused if not. A failure does not
    advance the count, so the model cannot repeat a call that may have had its effect. Once a
    person confirms such a call, it counts, and the next repeat of it in this run is replayed.

    A follow-up is another run, with other keys. An *alias* is a second name for a call, which holds
    across runs. If a follow-up repeats a call that still waits in the earlier run, the repeat gets
    the original's run id and alias. The two calls therefore share one claim in the journal. If the
    outcome of either is unknown, the tool is locked in the follow-ups of both runs.
    """

    def __init__(self, transcript: Transcript) -> None:
        self._id = transcript.id
        self._successes: Counter[str] = Counter()
        # This is an ordered set of the runs in which an unknown outcome locks a tool for this run
        # too.
        self._runs = {transcript.id: None}
        # This is an ordered set of the approval requests of the calls that failed or still wait.
        self._requests: dict[str, None] = {}
        for message in transcript.messages:
            # This message begins a follow-up of the run that its tracking names.
            if message.role != "tool" and message.tracking:
                self._runs[message.tracking["run"]] = None
        # This maps an alias to the call that still waits under it.
        self._waiting: dict[str, tuple[Call, Tracking]] = {}
        # This does the same for each confirmed call of this run, until it has been replayed.
        self._confirmed: dict[str, tuple[Call, Tracking]] = {}
        calls = (call for message in transcript.messages for call in message.calls)
        answers = [*(m for m in transcript.messages if m.role == "tool"), *transcript.answers]
        for call, answer in zip(calls, answers, strict=False):
            if answer:
                self.record(call, answer)

    def record(self, call: Call, answer: Message) -> None:
        self._count(call, answer)
        if (tracking := answer.tracking) is None:
            return
        if answer.is_error:
            self._runs[tracking["run"]] = None
            if "request" in tracking:
                self._requests[tracking["request"]] = None
        if tracking.get("waits"):
            self._waiting[tracking["alias"]] = call, tracking
        elif not answer.is_error and "alias" in tracking:
            self._waiting.pop(tracking["alias"], None)

    def _count(self, call: Call, answer: Message) -> None:
        """Count a success. A confirmed call and its replay count as one."""
        tracking = answer.tracking
        alias = tracking.get("alias", "") if tracking else ""
        if not answer.is_error:
            self._successes[call.name] += self._confirmed.pop(alias, None) is None
        elif tracking and tracking["run"] == self._id and is_confirmed(answer):
            self._successes[call.name] += alias not in self._confirmed
            self._confirmed[alias] = call, tracking

    @staticmethod
    def answered(tracking: Tracking) -> Tracking:
        """Return a copy of a call's `tracking` without "waits", to store with the call's answer."""
        kept = tracking.copy()
        kept.pop("waits", None)
        return kept

    def track(
        self, calls: Sequence[Call], turn: int, are_same: Callable[[str, object, object], bool]
    ) -> tuple[Tracking, ...]:
        """Return the tracking of each call in a new reply, which is message number `turn`.

        A call that repeats one that still waits in an earlier run takes over that call's tracking,
        as does one that repeats a confirmed call. Any other call of a waiting call's tool counts as
        part of the earlier run, so that its unknown outcome locks the tool there too.
        """
        waiting, found = self._waiting | self._confirmed, []
        for position, call in enumerate(calls):
            tracking = own_tracking(self._id, call, turn, position)
            for earlier, original in self._waiting.values():
                if earlier.name == call.name:
                    tracking["run"] = original["run"]
            for alias, (earlier, original) in waiting.items():
                if earlier.name == call.name and are_same(
                    call.name, earlier.arguments, call.arguments
                ):
                    tracking = original
                    del waiting[alias]
                    break
            found.append(tracking)
        return tuple(found)

    def link(self, tracking: Tracking) -> RunLink:
        alias, request = tracking.get("alias"), tracking.get("request")
        runs, has_waited = tuple(self._runs), tracking.get("waits", False)
        return RunLink(tracking["run"], runs, alias, has_waited, request, tuple(self._requests))

    def key_for_effect(self, call: Call) -> str:
        return f"{self._id}/{self._successes[call.name]}"

    def key_for_idempotent(self, call: Call, turn: int, position: int) -> str:
        """Return the key of an idempotent call.

        Such a call may safely differ between resumptions, so the key includes its arguments.
        """
        digest = sha256(json.dumps(call.arguments, default=repr).encode()).hexdigest()[:16]
        return f"{self._id}/{turn}.{position}.{digest}"
