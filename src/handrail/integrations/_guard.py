"""The gate of the built-in guards, with what their frameworks' ways of pausing need beside it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from handrail._core.errors import DefinitionError
from handrail._core.logging import advice
from handrail._journal import calls, decisions
from handrail._journal.calls import Row
from handrail._journal.states import WAITING
from handrail._journal.store import Store
from handrail._policy import wording
from handrail._runtime.offload import call_user_function
from handrail._runtime.waiting import ASYNC, Waiter
from handrail._tools.catalog import Catalog
from handrail._tools.external import ExternalTool
from handrail._tools.gate import ASKING_OPTIONS, Gate
from handrail._tools.gate_results import CallOutcome
from handrail._tools.host import Origin


class Guard(Gate):
    """A gate that one framework's hooks call. `guard.gate` gives it to the program, to recover."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._unguarded: set[str] = set()

    @property
    def catalog(self) -> Catalog:
        return self._catalog

    @property
    def journal(self) -> Store | None:
        return self._dispatcher.settings.journal

    @property
    def needs_user_texts(self) -> bool:
        """Whether anything that the gate judges can depend on the user's words."""
        return self._needs_user_texts

    def may_pause(self, name: str) -> bool:
        """Return whether a tool's options can make a call of it wait for a person."""
        return any(map(self._options.of(name).get, ASKING_OPTIONS))

    def is_idempotent(self, tool: ExternalTool) -> bool:
        return self._catalog.compile(tool).policy.idempotent

    async def run(
        self,
        tool: ExternalTool,
        args: object,
        start: Callable[[str], Any],
        origin: Origin,
        validate: Callable[[str], Any] | None,
        answer: bool | None,
        waiter: Waiter = ASYNC,
        may_hold: bool = True,
    ) -> CallOutcome:
        """Do what `call` does. `start` is given JSON text, and may return a `Returned`."""
        return await self._call(tool, args, start, origin, validate, answer, waiter, may_hold)

    async def hear(self, texts: Sequence[str], origin: Origin, waiter: Waiter = ASYNC) -> None:
        await self._add_user_texts(texts, origin, waiter)

    async def record_of(self, name: str, origin: Origin, waiter: Waiter = ASYNC) -> Row | None:
        return await self._host.record_of(name, origin, waiter)

    async def remember(self, name: str, origin: Origin, waiter: Waiter, **memo: Any) -> None:
        await self._host.remember(name, origin, waiter, **memo)

    async def deny(self, name: str, origin: Origin) -> None:
        """Close the request of a call that a person has denied in the framework."""
        row = await self.record_of(name, origin)
        if row and row.approval and row.state in (*WAITING, "not_run"):
            store = self._host.locate(name, origin)[0]
            answer = store, row.approval, "denied", decisions.APPROVER, None
            with suppress(LookupError):  # It has been closed meanwhile.
                await call_user_function(ASYNC, decisions.answer, *answer)

    async def must_pause(
        self, tool: ExternalTool, args: object, origin: Origin, validate: Any, asks_itself: Any
    ) -> bool:
        """Return whether a call will wait, for a framework that can pause only before it starts.

        `asks_itself` is an async function that says whether the framework wants a person anyway.
        """
        bound = self._catalog.compile(tool).bound_to(str, validate, True)
        request = self._host.request(tool.name, args, origin, bound)
        return await self._host.must_pause(request, origin, asks_itself)

    def check_conversation(self, origin: Origin) -> None:
        """Raise `DefinitionError` if a rule needs a named conversation, and the run has none."""
        if not self._options.is_empty:
            caller, conversation, _ = self._host.conversation_of(origin)
            self._dispatcher.check_calls_in(conversation, caller)

    def cannot_guard(self, name: str, why: str) -> None:
        """Tell the programmer, once, of a tool whose calls do not pass the guard."""
        if name not in self._unguarded:
            self._unguarded.add(name)
            advice.warning("handrail: the tool %s is not guarded, because %s.", name, why)


def denial(row: Row) -> str:
    """Return what the model is told of a denied call, in the gate's words."""
    return f"{row.tool} {wording.denied(row).reason}\n[approval_denied; executed: no]"


async def read_request(store: Store, id: str) -> Row:
    """Return the call that holds a paused run's approval request, or raise `DefinitionError`."""
    row: Row | None = await store.database.run(ASYNC, calls.find_request, id, durable=False)
    if row is None:
        raise DefinitionError(f"request {id} is not in this journal, or has been pruned")
    return row
