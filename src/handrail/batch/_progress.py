"""Summaries of a running job, a few times a second."""

from __future__ import annotations

from collections.abc import Callable
from time import monotonic

from handrail.batch._input import Input
from handrail.batch._output import Output
from handrail.batch._summary import Summary

_INTERVAL = 0.1


class Progress:
    def __init__(
        self,
        source: Input,
        output: Output,
        started: float,
        listener: Callable[[Summary], object] | None,
    ) -> None:
        self._source, self._output, self._listener = source, output, listener
        self._started = started
        self._resumed = output.tally.rows
        self._due = 0.0

    def tick(self) -> None:
        if self._listener and monotonic() >= self._due:
            self.tell(finished=False)

    def tell(self, finished: bool) -> Summary:
        with self._output.lock:
            tally = self._output.tally
            summary = Summary(
                finished=finished,
                total=max(self._source.total, tally.rows),
                succeeded=tally.succeeded,
                failed=tally.failures.total(),
                repaired=tally.repaired,
                resumed=self._resumed,
                failures=dict(tally.failures.most_common()),
                first_failure=tally.first_failure,
                usage=self._output.usage,
                seconds=round(monotonic() - self._started, 3),
            )
        if self._listener:
            self._listener(summary)
        self._due = monotonic() + _INTERVAL
        return summary
