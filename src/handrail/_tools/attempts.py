"""Runs an admitted call: its attempts, one after another, inside one deadline.

`executed` is true at every point where the call can be interrupted. It becomes "unknown" before
the tool is handed over, and goes back only on proof that the tool never started.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from inspect import isawaitable
from time import monotonic
from typing import TYPE_CHECKING, Any

from handrail._core.errors import DefinitionError, Executed, ToolError
from handrail._core.results import Result, worst
from handrail._runtime.waiting import ASYNC, discard
from handrail._tools.arguments import duplicate
from handrail._tools.outcomes import Outcome, Stopped, awaited_outcome_of, outcome_of

if TYPE_CHECKING:
    from concurrent.futures import Future

    from handrail._tools.call import Invocation
    from handrail._tools.process.pool import Worker, Workers

GRACE = 1.0  # Seconds to wait for what has been told to stop.
MAX_ABANDONED = 32
_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.05, 2.0
_WORKER_START = 60.0


class Execution:
    executed: Executed = "no"
    attempts = 0
    deadline: float | None = None
    given_up = False
    lingering: Any = None  # The future of an attempt that was given up and may be running still.

    def __init__(self, call: Invocation) -> None:
        self._call, self._tool, self._waits = call, call.tool, call.waits

    async def run(self) -> Result[Any]:
        call, tool = self._call, self._tool
        arguments = call.arguments
        as_sent = duplicate(arguments) if tool.ensure or tool.policy.attempts > 1 else arguments
        if call.timeout is not None:
            self.deadline = monotonic() + call.timeout
        while True:
            before = self.executed
            self.attempts += 1
            try:
                value, error = await self._attempt(arguments)
            except BaseException:
                self.given_up = True
                raise
            if error is None:
                self.executed = worst(before, "yes")
                return tool.returned(as_sent, value, call.repairs, call.started, self.executed)
            effect = error.executed if isinstance(error, ToolError) else "unknown"
            self.executed = worst(before, effect)
            if not (self._may_retry(error, effect) and await self._back_off()):
                return tool.raised(error, call.repairs, call.started, before)
            arguments = duplicate(as_sent)

    def _may_retry(self, error: BaseException, effect: Executed) -> bool:
        policy = self._tool.policy
        declared = isinstance(error, ToolError) and error.retryable
        transient = declared or isinstance(error, policy.retry_on)
        safe = policy.idempotent or effect == "no"
        return transient and safe and self.attempts < policy.attempts

    async def _back_off(self) -> bool:
        """Pause before the next attempt, and say whether there is time left for it."""
        from random import SystemRandom  # Jitter must not draw on the program's seeded generator.

        longest = min(_LONGEST_BACKOFF, _FIRST_BACKOFF * 2 ** min(self.attempts - 1, 10))
        pause = SystemRandom().uniform(longest / 2, longest)
        if self.deadline is not None and monotonic() + pause >= self.deadline:
            return False
        await self._waits.sleep(pause)
        return self.deadline is None or monotonic() < self.deadline

    async def _attempt(self, arguments: Any) -> Outcome:
        tool = self._tool
        if len(tool.abandoned) >= MAX_ABANDONED:
            reason = f"{MAX_ABANDONED} earlier calls that were given up are still running"
            raise Stopped("limit_exceeded", f"was not started, because {reason}.", retryable=True)
        if tool.workers:
            return await self._in_process(tool.workers, arguments)
        context = self._call.context(self)
        if tool.is_async or (self._waits.may_block and self.deadline is None):
            self.executed = "unknown"
            value, error = outcome_of(tool.invoke, arguments, context)
        else:
            value, error = await self._on_thread(outcome_of, tool.invoke, arguments, context)
        if not isawaitable(value):
            return value, error
        try:
            return await self._waits.resolve(
                self._on_loop(value), close_in_background=self.deadline is not None
            )
        except DefinitionError as misuse:
            discard(value)
            return None, misuse

    async def _on_loop(self, awaitable: Awaitable[Any]) -> Outcome:
        if self.deadline is None:
            return await awaited_outcome_of(awaitable)
        import asyncio

        # In a task of its own, so that a tool which ignores its cancellation delays nobody long.
        task = asyncio.ensure_future(awaited_outcome_of(awaitable))
        try:
            if await ASYNC.wait(task, self.deadline):
                return task.result()
            raise self._timed_out()
        except (Stopped, asyncio.CancelledError):
            self.given_up = True
            task.cancel()
            self._abandon(task)
            await ASYNC.wait(task, monotonic() + GRACE)
            raise

    async def _on_thread(self, function: Callable[..., Outcome], *arguments: Any) -> Outcome:
        before, self.executed = self.executed, "unknown"
        future: Future[Outcome] | None = None
        try:
            future = start_thread(function, *arguments)
            if await self._waits.wait(future, self.deadline):
                return future.result()
            raise self._timed_out()
        except BaseException as error:
            never_started = isinstance(error, Stopped) if future is None else future.cancel()
            if never_started:
                self.executed = before
            elif future is not None:
                self._abandon(future)
            raise

    async def _in_process(self, workers: Workers, arguments: Any) -> Outcome:
        turn = workers.reserve()
        try:
            if not await self._waits.wait(turn, self.deadline):
                raise self._timed_out()
            return await self._in_worker(turn.result(), arguments)
        finally:
            if not turn.cancel():
                workers.release(turn.result())

    async def _in_worker(self, worker: Worker, arguments: Any) -> Outcome:
        try:
            if not worker.is_ready():
                await self._start(worker)
            request = worker.pack(*self._tool.bind(arguments, self._call.context(self, True)))
            return await self._on_thread(worker.perform, request)
        except BaseException as error:
            worker.kill()
            if self.lingering and not isinstance(error, GeneratorExit):
                await self._waits.wait(self.lingering, monotonic() + GRACE)
            raise

    async def _start(self, worker: Worker) -> None:
        """Off the clock: else a tool with a short timeout could never get a warm worker."""
        began = monotonic()
        starting = start_thread(worker.start)
        if not await self._waits.wait(starting, began + _WORKER_START):
            raise Stopped("internal", "was not started, because its worker took too long to load.")
        starting.result()
        if self.deadline is not None:
            self.deadline += monotonic() - began

    def _abandon(self, future: Any) -> None:
        self.lingering = future
        self._tool.abandoned.add(future)
        future.add_done_callback(self._tool.abandoned.discard)

    def _timed_out(self) -> Stopped:
        safe = self._tool.idempotent and self._call.key is None
        return Stopped("timeout", f"timed out after {self._call.timeout:g} s.", retryable=safe)


def start_thread(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
    from handrail._runtime.threads import submit

    try:
        return submit(function, *arguments)
    except RuntimeError as error:
        reason = "was not started, because the system has no thread to spare."
        raise Stopped("limit_exceeded", reason, retryable=True) from error
