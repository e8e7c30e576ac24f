"""Asking a model for each row: which row may start, and writing it the moment it is done."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any

from handrail._ask.api import ask
from handrail._contract.contract import Contract
from handrail._core.errors import DefinitionError
from handrail._core.messages import Model
from handrail._core.results import Result
from handrail.batch._lines import Lines
from handrail.batch._output import Output
from handrail.batch._pace import Halted, Pace
from handrail.batch._parsing import own_contract
from handrail.batch._rows import BadRow, Row, fields_of
from handrail.batch._summary import tokens
from handrail.batch._template import Template

_TICK_SECONDS = 0.2


@dataclass(frozen=True)
class Asker:
    """With no `contract`, each row has its own schema."""

    models: Sequence[Model]
    template: Template
    contract: Contract[Any] | None
    attempts: int
    repair: bool

    def __call__(self, row: Row) -> Lines:
        number, line, content = row
        fields, finished = {}, Lines()
        result: Result[Any]
        try:
            fields = fields_of(content)
            prompt, contract = self.template.fill(fields), self.contract or own_contract(fields)
        except BadRow as bad:
            result = bad.failure(line)
        else:
            result = ask(self.models, prompt, contract, attempts=self.attempts, repair=self.repair)
        finished.add(number, fields, result)
        return finished


class Budget:
    """A row's cost is known only afterwards, so each row under way counts as the dearest so far."""

    def __init__(self, limit: int | None, spent: int) -> None:
        self._limit, self._spent, self._dearest = limit, spent, 0

    def admits(self, running: int) -> bool:
        if self._limit is None:
            return True
        if running and not self._dearest:
            return False
        return self._spent + running * self._dearest < self._limit

    def charge(self, finished: Lines) -> None:
        cost = tokens(finished.tally.usage)
        self._spent += cost
        self._dearest = max(self._dearest, cost)
        if self._limit is not None and finished.tally.succeeded and not self._dearest:
            raise DefinitionError("the model reports no token usage, so no budget can be kept")


def ask_all(
    rows: Iterable[Row],
    asker: Asker,
    output: Output,
    *,
    pace: Pace,
    budget: Budget,
    concurrency: int,
    tick: Callable[[], None],
) -> bool:
    """Whether the budget lasted for every row."""
    ended: SimpleQueue[Future[Lines]] = SimpleQueue()
    running = 0

    def do(row: Row) -> Lines:
        finished = asker(row)
        output.write(finished)
        return finished

    def collect() -> None:
        nonlocal running
        with suppress(Empty, Halted):
            future = ended.get(timeout=_TICK_SECONDS)
            running -= 1
            budget.charge(future.result())
        if pace.error:
            raise pace.error
        tick()

    # However this block is left, the pool waits for replies that are already being paid for.
    with ThreadPoolExecutor(concurrency, "handrail-batch") as pool:
        try:
            for row in rows:
                while running and (running == concurrency or not budget.admits(running)):
                    collect()
                if not budget.admits(running):
                    return False
                pool.submit(copy_context().run, do, row).add_done_callback(ended.put)
                running += 1
            while running:
                collect()
            return True
        finally:
            pace.halted.set()
