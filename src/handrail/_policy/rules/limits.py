"""The rule `at_most`: a limit on calls or on a sum, in one conversation or across them."""

from __future__ import annotations

import json
from collections.abc import Hashable, Iterator, Mapping, Sequence
from copy import copy
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any, Literal, Self, get_args
from weakref import WeakKeyDictionary

from handrail._core.errors import DefinitionError
from handrail._journal.calls import Row, digest_of
from handrail._journal.history import History, Mark
from handrail._journal.records import moment
from handrail._journal.totals import FOR_EVER, Amount, Counted, Meter, Usage, time_of
from handrail._policy.context import JudgedCall
from handrail._policy.equality import canonical
from handrail._policy.numbers import as_decimal, takes_decimal, types_of
from handrail._policy.rules.base import Answer, NamedTool, ReadyMadeRule, Rename
from handrail._policy.rules.groups import groups_of
from handrail._policy.rules.names import (
    WILDCARD,
    check_argument,
    check_comparable,
    find_tools,
    is_named,
    read_names,
    schemas_at,
    secret_error,
)
from handrail._policy.rules.serializers import may_be_scaled
from handrail._policy.rules.values import Measure, in_words, read_window
from handrail._schema.shape import SECRET_MASK, Shape

Across = Literal["conversation", "caller", "all"]

_GIVE_UP = "Do not try again. Tell the user."
_GROUPING = "2"  # Raise this when `groups_of` changes, so that stored totals are counted again.
_MASKED = canonical(SECRET_MASK)
_SCOPES = {"conversation": " in this conversation", "caller": " for this caller", "all": ""}


class AtMost(ReadyMadeRule):
    def __init__(
        self,
        limit: object,
        total: str | None,
        per: str | None,
        within: object = None,
        across: Across = "conversation",
        tools: object = (),
    ) -> None:
        given = {"total": total, "per": per}
        self._arguments = read_names(
            "at_most", "total and per", [value for value in given.values() if value is not None]
        )
        amount = None if isinstance(limit, str) else _amount(limit)
        if amount is None or (total is None and amount.denominator != 1):
            kind = "a whole number of calls" if total is None else "a number"
            raise DefinitionError(f"the limit of rules.at_most must be {kind}, zero or more")
        if across not in get_args(Across):
            raise DefinitionError('across must be "conversation", "caller" or "all"')
        self._limit, self._total, self._per, self._across = amount, total, per, across
        self.window = read_window("at_most", within)
        self.named_tools = self.shared_with = read_names("at_most", "the names of tools", tools)
        self.needs_conversation = across == "conversation"
        self.needs_journal = not self.needs_conversation
        given["within"] = None if self.window is None else in_words(self.window)
        given["across"] = across if self.needs_journal else None
        self.name = f"at_most({', '.join(f'{key}={v}' for key, v in given.items() if v)})"
        self._meters: WeakKeyDictionary[Shape, dict[str, Meter]] = WeakKeyDictionary()

    @property
    def identity(self) -> Hashable:
        if not self.shared_with:
            return self
        return self.name, self._limit, frozenset(self.shared_with)

    def under(self, name: str) -> Self:
        rule = super().under(name)
        if self.shared_with and not is_named(name, self.shared_with):
            rule.shared_with, rule._meters = [name, *self.shared_with], WeakKeyDictionary()
        return rule

    def renamed(self, rename: Rename) -> Self:
        rule = copy(self)
        rule.shared_with = [new for name in self.shared_with for new in rename(name)]
        rule.named_tools, rule._meters = rule.shared_with, WeakKeyDictionary()
        return rule

    def check_arguments(self, tool: NamedTool) -> None:
        for argument in self._arguments:
            check_argument(self.name, tool, [argument])
        schemas = schemas_at(tool.shape, [self._total]) if self._total else []
        if not types_of(schemas) & {"number", "string"}:
            raise DefinitionError(f"{self._total} of {tool.name} is not a number")
        if self._per:
            check_comparable(self.name, tool, self._per)
        if self._total and may_be_scaled(tool, self._total):
            raise DefinitionError(
                f"{self._total} of {tool.name} has a serializer, so the limit of {self.name} could "
                "be on either scale. Give it on the scale that the tool gets, and give the "
                'serializer when_used="json". The calls that 0.2.0 stored are on the '
                "serializer's scale, so if that differs, give open conversations new ids"
            )

    def check_tools(self, tools: Sequence[NamedTool]) -> None:
        find_tools(self.name, self.named_tools, tools)

    def judge(self, call: JudgedCall, history: History | None) -> Answer:
        amount = self._amount_of(call.args)
        if amount is None:
            return f"Give {self._total} as a number, zero or more."
        groups = self._groups(call.shape, call.args)
        if _MASKED in groups:
            raise secret_error(self.name, str(self._per))
        for group, times in groups.items():
            usage = self._usage(call, history, group)
            if amount * times > (left := self._limit - usage.total):
                return self._refusal(max(left, 0), usage)
        return True

    def meter_for(self, call: JudgedCall) -> tuple[Meter, list[str]]:
        """Return the meter of a limit across conversations, and the call's groups in it."""
        groups = self._groups(call.shape, call.args)
        return self._meter_of(call), [self._in_journal(call, group) for group in groups]

    def _meter_of(self, call: JudgedCall) -> Meter:
        meters = self._meters.setdefault(call.shape, {})
        if (meter := meters.get(call.tool)) is None:
            meter = meters[call.tool] = self._meter(call.tool, call.shape)
        return meter

    def _in_journal(self, call: JudgedCall, group: str) -> str:
        caller = call.caller.id if call.caller else None
        return self._journal_group(self._meter_of(call).id, caller, group)

    def _usage(self, call: JudgedCall, history: History | None, group: str) -> Usage:
        if self.needs_journal:
            if (usage := call.totals.get(self._in_journal(call, group))) is None:
                raise DefinitionError(f"the rule {self.name} must be given to the tool itself")
            return usage
        assert history is not None
        edge = call.time - (self.window or FOR_EVER)
        measure = Measure(self._marks, call.tool, call.shape)
        return history.read(measure, group, lambda t: t.usage(edge))

    def _meter(self, tool: str, shape: Shape) -> Meter:
        tools = sorted(set(self.shared_with or [tool]))
        lock = digest_of(self.name, *tools)
        # The schema of `per` says which values are equal, so another schema needs another meter.
        schemas = schemas_at(shape, [self._per]) if self._per else []
        spelling = [(n["format"], 0) if "format" in n else ("", n.get("default")) for n in schemas]
        spelt = sorted({json.dumps(each) for each in spelling} - {'["", null]'})
        id = digest_of(lock, str(takes_decimal(schemas)), *spelt, _GROUPING)
        starts = {WILDCARD.split(name)[0] for name in tools}
        prefixes = [s for s in starts if not any(s != t and s.startswith(t) for t in starts)]
        # A copy of the shape is used, so that the meter does not keep the tool's own alive.
        measure = partial(self._measure, id, tools, Shape(shape.schema))
        return Meter(id, lock, sorted(prefixes), self.window or FOR_EVER, measure)

    def _measure(
        self, meter: str, tools: list[str], shape: Shape, call: Counted
    ) -> Iterator[tuple[str, Amount]]:
        for group, amount in self._amounts(shape, call) if is_named(call.tool, tools) else ():
            yield self._journal_group(meter, call.caller, group), amount

    def _marks(self, tool: str, shape: Shape, row: Row) -> Iterator[tuple[Hashable, Mark]]:
        if row.executed != "no" and is_named(row.tool, self.shared_with or [tool]):
            for group, amount in self._amounts(shape, row):
                yield group, Mark(time_of(row), row.number, amount)

    def _amounts(self, shape: Shape, call: Counted | Row) -> Iterator[tuple[str, Amount]]:
        """Yield what a stored call has used of each group's limit."""
        args = json.loads(call.args or "{}")
        if amount := self._amount_of(args):
            for group, times in self._groups(shape, args).items():
                yield group, amount * times

    def _journal_group(self, meter: str, caller: str | None, group: str) -> str:
        return digest_of(meter, caller if self._across == "caller" else None, group)

    def _groups(self, shape: Shape, args: Any) -> Mapping[str, int]:
        """Return the groups whose limits apply, and how often the call counts in each."""
        if self._per is None:
            return {"": 1}
        value = (args if self._per in args else shape.filled(args)).get(self._per)
        return groups_of(shape.spelled(value, shape.under(shape.root, self._per)))

    def _amount_of(self, args: Any) -> Amount | None:
        return 1 if self._total is None else _amount(args.get(self._total))

    def _refusal(self, left: Amount, usage: Usage) -> str:
        scope = _SCOPES[self._across] + f" for each {self._per}" * bool(self._per)
        scope += f" in any {in_words(self.window)}" if self.window else ""
        if self.shared_with:
            scope += f", for {' and '.join(self.shared_with)} together"
        if self._total is None:
            told = f"At most {self._limit} calls are allowed{scope}, and none is left."
        else:
            told = f"The total of {self._total} may be at most {_in_digits(self._limit)}{scope}, "
            told += f"and {_in_digits(left)} is left."
        advice = "Use no more than that, or tell the user." if left > 0 else _GIVE_UP
        if self.window is None or not usage.total or not self._limit:
            return f"{told} {advice}"
        when = "once the calls whose outcome is not known yet are settled"
        if usage.oldest < FOR_EVER:
            when = f"on {moment(int(usage.oldest + self.window) + 1):%Y-%m-%d at %H:%M:%S} UTC"
        return f"{told} More is free {when}. {advice if left > 0 else 'Tell the user.'}"


def _amount(value: object) -> Amount | None:
    """Return a non-negative amount exactly as written, or `None` for anything else."""
    if type(value) is int and 0 <= value < 2**63:
        return value
    number = as_decimal(value)
    return None if number is None or number < 0 else Fraction(number)


def _in_digits(amount: Amount) -> str:
    """Write a sum of decimal numbers exactly."""
    places = 0
    while (scaled := amount * 10**places).denominator != 1:
        places += 1
    return f"{Decimal(f'{scaled}e-{places}'):f}"
