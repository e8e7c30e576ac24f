"""What a toolbox needs of a journal, and one call's use of it."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from handrail._core.errors import DefinitionError, Executed
from handrail._core.results import Result, new_id
from handrail._runtime.waiting import Waiter
from handrail._tools.outcomes import Stopped

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")
_RAN = {"no": "did not run", "yes": "ran", "unknown": "may have run"}


class JournalError(DefinitionError):
    """The journal cannot be used. `reason` names no path or host, and so may reach a model."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(f"the journal {reason}" + (detail and f" ({detail})"))
        self.reason = reason


@dataclass(frozen=True, slots=True)
class Subject:
    """Who called what, with which arguments. `holder` is this call's mark on what it takes."""

    caller: str | None
    tool: str
    fingerprint: str
    holder: str


@dataclass(frozen=True, slots=True)
class Earlier:
    """Another call's claim on a key. `result` is its envelope, once it has one."""

    id: str
    fingerprint: str
    result: str | None


@dataclass(frozen=True, slots=True)
class OpenRequest:
    id: str
    state: Literal["pending", "approved", "denied"]
    shown: Any
    expires: float
    is_new: bool


class Ledger(ABC):
    """Each method is one transaction, is safe to repeat, and may raise `JournalError`."""

    @abstractmethod
    def find(self, subject: Subject, key: str) -> Earlier | None: ...

    @abstractmethod
    def begin(self, subject: Subject, key: str | None, approval: str | None) -> Earlier | bool:
        """Claim the key and spend the approval, both or neither. `False`: the approval is gone."""

    @abstractmethod
    def release(self, subject: Subject, key: str) -> None:
        """Free the key, if this subject holds it."""

    @abstractmethod
    def finish(self, subject: Subject, key: str, known: bool, result: str | None) -> None:
        """Store the outcome, unless the key has since become somebody else's."""

    @abstractmethod
    def request(self, subject: Subject, shown: Any) -> OpenRequest:
        """The open request for this caller, tool and arguments; a new one if there is none."""

    @abstractmethod
    def withdraw(self, approval: str) -> None: ...

    @abstractmethod
    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        """Run on the journal's own threads, which finish their work before the program exits."""


class Entry:
    """One call's dealings with the journal. None of them is ever cut short by a cancellation."""

    def __init__(
        self, ledger: Ledger, waits: Waiter, caller: str | None, tool: str, fingerprint: str
    ) -> None:
        self.ledger, self._waits = ledger, waits
        self.subject = Subject(caller, tool, fingerprint, new_id())
        self._claimed: str | None = None
        self._in_flight: Future[Any] | None = None

    async def do(self, step: Callable[..., T], *arguments: Any, executed: Executed = "no") -> T:
        try:
            if self._waits.may_block:
                return step(*arguments)
            self._in_flight = future = self.ledger.submit(step, *arguments)
            await self._waits.wait(future, None)
            return future.result()
        except Exception as error:
            reason = error.reason if isinstance(error, JournalError) else "failed"
            link = ", because" if executed == "no" else ", but its outcome was not stored, because"
            predicate = f"{_RAN[executed]}{link} the journal {reason}."
            raise Stopped("internal", predicate, executed=executed) from error

    async def find(self, key: str | None) -> Earlier | None:
        return None if key is None else await self.do(self.ledger.find, self.subject, key)

    async def begin(self, key: str | None, approval: str | None) -> Earlier | bool:
        self._claimed = key  # Already: an interruption may come between the commit and the answer.
        answer = await self.do(self.ledger.begin, self.subject, key, approval)
        if answer is not True:
            self._claimed = None
        return answer

    async def settle(self, result: Result[Any]) -> None:
        if self._claimed is not None:
            await self.do(self._settle, self._claimed, result, executed=executed_by(result))

    async def settle_interrupted(self, result: Result[Any], patience: float) -> None:
        """Settle behind whatever is in flight. If this fails, the claim stays, which is safe."""
        key, in_flight = self._claimed, self._in_flight
        if key is None:
            return

        def in_turn() -> None:
            if in_flight:
                in_flight.exception()
            self._settle(key, result)

        with suppress(JournalError):
            settling = self.ledger.submit(in_turn)
            if patience:
                await self._waits.wait(settling, monotonic() + patience)

    def _settle(self, key: str, result: Result[Any]) -> None:
        executed = executed_by(result)
        if executed == "no":
            self.ledger.release(self.subject, key)
            return
        # A tool that was given up has not finished, so there is no result of its own to replay.
        finished = result.success or result.error.category not in ("timeout", "cancelled")
        envelope = json.dumps(result.to_dict()) if finished else None
        self.ledger.finish(self.subject, key, executed == "yes" and finished, envelope)


def executed_by(result: Result[Any]) -> Executed:
    return "yes" if result.success else result.error.executed
