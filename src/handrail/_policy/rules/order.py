"""The rules about which tools came before a call: `after` and `review_after`."""

from __future__ import annotations

import json
from collections.abc import Hashable, Iterator, Sequence
from copy import copy
from typing import Self

from handrail._core.errors import DefinitionError
from handrail._journal.calls import Row
from handrail._journal.history import History, Mark, Tally
from handrail._journal.totals import FOR_EVER
from handrail._policy.context import JudgedCall
from handrail._policy.rules.base import Answer, NamedTool, ReadyMadeRule, Rename, Review
from handrail._policy.rules.names import (
    check_argument,
    check_comparable,
    find_tools,
    is_named,
    read_names,
)
from handrail._policy.rules.values import (
    Measure,
    compared,
    has_succeeded,
    in_words,
    permits,
    read_window,
)
from handrail._schema.shape import Shape


class _AboutTools(ReadyMadeRule):
    def __init__(self, kind: str, tools: object) -> None:
        self.named_tools = self._tools = read_names(kind, "the names of tools", tools)
        if not self._tools:
            raise DefinitionError(f"rules.{kind} needs the name of at least one tool")
        self.name = f"{kind}({', '.join(self._tools)})"

    def renamed(self, rename: Rename) -> Self:
        rule = copy(self)
        rule.named_tools = rule._tools = [new for name in self._tools for new in rename(name)]
        return rule

    def check_tools(self, tools: Sequence[NamedTool]) -> None:
        find_tools(self.name, self.named_tools, tools)


class After(_AboutTools):
    def __init__(self, tools: object, same: object, since: object, within: object) -> None:
        super().__init__("after", tools)
        self._same = read_names("after", "the arguments in same", same)
        self._since = read_names("after", "the tools in since", since)
        self.window = read_window("after", within)
        self.named_tools = self._tools + self._since

    def renamed(self, rename: Rename) -> Self:
        rule = super().renamed(rename)
        rule._since = [new for name in self._since for new in rename(name)]
        rule.named_tools = rule._tools + rule._since
        return rule

    def check_arguments(self, tool: NamedTool) -> None:
        for argument in self._same:
            check_argument(self.name, tool, [argument])
            check_comparable(self.name, tool, argument)

    def check_tools(self, tools: Sequence[NamedTool]) -> None:
        find_tools(self.name, self._since, tools)
        for tool in find_tools(self.name, self._tools, tools):
            self.check_arguments(tool)

    def judge(self, call: JudgedCall, history: History | None) -> Answer:
        assert history is not None
        # In a pruned conversation the earlier call may be gone. Passing is safe, because a person
        # then reviews every call.
        if history.is_pruned:
            return True
        undone = history.read(self._undoings, None, Tally.latest)
        ended_after = -FOR_EVER if self.window is None else call.time - self.window

        def holds(successes: Tally) -> bool:
            recent = successes.after(max(ended_after, undone.time - 1) if undone else ended_after)
            return any(not undone or (each.started, each.number) > undone[:2] for each in recent)

        group = call.connection, compared(call.shape, call.args, self._same) or object()
        if history.read(Measure(self._successes, call.tool, call.shape), group, holds):
            return True
        advice = f"Call {' or '.join(self._tools)}"
        advice += f" with the same {' and '.join(self._same)}" * bool(self._same) + " first"
        advice += f", after the last call of {' or '.join(self._since)}" * bool(undone)
        in_time = f" within {in_words(self.window)}" if self.window else ""
        return f"{advice}. Once that has succeeded, try again{in_time}."

    def _successes(self, _: str, shape: Shape, row: Row) -> Iterator[tuple[Hashable, Mark]]:
        # A replay shows an old result, so it says nothing of how things are now.
        is_stale = row.state == "replayed" and bool(self._since or self.window)
        if has_succeeded(row) and is_named(row.tool, self._tools) and not is_stale:
            args = json.loads(row.args or "{}") if self._same else {}
            yield from permits(row, compared(shape, args, self._same), _ending(row))

    def _undoings(self, row: Row) -> Iterator[tuple[Hashable, Mark]]:
        if row.executed != "no" and is_named(row.tool, self._since):
            yield None, _ending(row)


class ReviewAfter(_AboutTools):
    def __init__(self, tools: object) -> None:
        super().__init__("review_after", tools)

    def judge(self, call: JudgedCall, history: History | None) -> Answer:
        assert history is not None
        if not history.has(self._measure, None):
            return True
        return Review(f"It comes after a call of {' or '.join(self._tools)} in this conversation.")

    def _measure(self, row: Row) -> Iterator[tuple[Hashable, Mark]]:
        if is_named(row.tool, self._tools):
            yield None, Mark(0, row.number)


def _ending(row: Row) -> Mark:
    """Mark when a call's last attempt ended, however much later somebody settled it."""
    ended = FOR_EVER if row.state == "running" else min(row.lease or row.updated, row.updated)
    return Mark(ended, row.number, started=row.started or row.created)
