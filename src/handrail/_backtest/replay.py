"""Judges a journal's calls again, in order and at their own times, under another policy."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

from handrail._backtest.past import Past
from handrail._backtest.source import Source, Step
from handrail._backtest.verdicts import Finding, Judge, Verdict, strictest
from handrail._journal.calls import Row
from handrail._journal.database import from_json_column
from handrail._policy.file import PolicyFile
from handrail._policy.rules.base import ReadyMadeRule


class Change(NamedTuple):
    """A call that the policy would have judged otherwise.

    Attributes:
        rule: The rule that decides it now or, if it is judged more mildly, that did then.
    """

    id: str
    tool: str
    args: Any
    was: Verdict
    now: Verdict
    reason: str
    rule: str
    time: float


class Backtest:
    """Iterating over it yields the changes, and fills in its attributes.

    Args:
        since: Calls before this time count as they were recorded, and are not judged.

    Attributes:
        calls: How many calls there were since then.
        first: The time of the first of them.
        last: The time of the last.
        kept: The names of the rules and options in Python, which have kept their verdicts.
    """

    def __init__(self, source: Source, file: PolicyFile, since: float = 0) -> None:
        self._source, self._since = source, since
        self.judge = Judge(file)
        self.calls, self.first, self.last = 0, 0.0, 0.0
        self.kept: set[str] = set()
        rules = [r.function for _, r in file.rules if isinstance(r.function, ReadyMadeRule)]
        self._needs_history = any(rule.needs_conversation for rule in rules)

    def __iter__(self) -> Iterator[Change]:
        with closing(Past(self._source)) as self._past:
            for step in self._source.steps():
                row, change = step.row, None
                if step.is_judged and step.time >= self._since:
                    self.calls, self.first = self.calls + 1, self.first or step.time
                    self.last, change = step.time, self._judge_again(step)
                if change:
                    yield change
                    row = self._instead(step, change)
                elif not step.is_judged and self._past.is_dropped(row.id):
                    continue
                if row.args is not None:
                    self._remember(row, step.time)

    def _judge_again(self, step: Step) -> Change | None:
        row, past = step.final, self._past
        recorded = [each for each in from_json_column(row.verdicts) or () if not each["watched"]]
        before = [(each, _finding(each)) for each in recorded]
        if row.request and not (recorded or row.input_schema):  # An older format has no verdicts.
            before = [({"name": "approval"}, Finding("review", "approval"))]
        was = strictest(finding for _, finding in before)
        # Whatever ended a call before or after its rules, such as a lock, would do so again.
        if row.args is None or not (row.attempts or row.request or was.verdict == "refuse"):
            return None
        policy, call = self.judge.policy_of(row.tool), self._source.judged(row, step.time)
        if policy.totals:
            meters = [rule.meter_for(call) for rule in policy.totals]
            call = call._replace(
                totals={g: past.usage(m, g, step.time) for m, groups in meters for g in groups}
            )
        has_history = policy.reads_history and row.scope is not None
        findings = list(
            self.judge.findings(call, past.history(row, step.time) if has_history else None)
        )
        for entry, finding in before:
            if entry["name"] == "repeats" and entry.get("is_option"):
                findings.append(self._by_repeats(row, finding, entry["in_file"]))
            elif not entry.get("in_file"):
                findings.append(finding)
                self.kept |= {entry["name"]} - {"earlier calls"}
        if self._is_unnoticed_repeat(row, recorded):
            findings.append(self._by_repeats(row, Finding("run"), True))
        now = strictest(findings)
        if now.verdict == was.verdict:
            return None
        if strictest([was, now]) is was:
            now = Finding(now.verdict, was.rule, now.reason or f"{was.rule} no longer stops it.")
        return Change(
            row.id, row.tool, call.args, was.verdict, now.verdict, now.reason, now.rule, step.time
        )

    def _by_repeats(self, row: Row, recorded: Finding, was_in_file: bool) -> Finding:
        policy = self.judge.policy_of(row.tool)
        is_set = "repeats" in policy.files[0].options
        if policy.idempotent:
            return Finding("run")
        if not (is_set or was_in_file or (policy.is_sensitive and recorded.verdict == "run")):
            return recorded
        verdict: Any = policy.repeats if policy.repeats in ("review", "refuse") else "run"
        return Finding(verdict, "repeats", "It repeats an earlier call." * (verdict != "run"))

    def _is_unnoticed_repeat(self, row: Row, recorded: list[Any]) -> bool:
        """Return whether a call repeats another, which nobody noted while repeats were allowed."""
        is_noted = any(each["name"] == "repeats" for each in recorded)
        return not is_noted and self._tracks_repeats(row) and self._past.has_effect(row)

    def _tracks_repeats(self, row: Row) -> bool:
        policy = self.judge.policy_of(row.tool)
        is_strict = "repeats" in policy.files[0].options and policy.repeats in ("review", "refuse")
        return is_strict and bool(row.is_named) and not (row.key or row.is_idempotent)

    def _instead(self, step: Step, change: Change) -> Row:
        """Return the call as it would have been. A review counts as approved."""
        row, time = step.row, step.time
        if change.now != "refuse" and step.final.attempts:
            return row
        self._past.drop(row.id)
        if change.now == "refuse":
            return row._replace(state="refused", executed="no")
        times: Any = dict.fromkeys(("started", "attempted", "updated", "lease"), time)
        return row._replace(state="succeeded", executed="yes", **times)

    def _remember(self, row: Row, time: float) -> None:
        if self.judge.policy_of(row.tool).totals:
            self._past.add_to_totals(row)
        if self._needs_history and row.scope:
            self._past.add_to_history(row, time)
        if self._tracks_repeats(row):
            self._past.add_to_effects(row)


def _finding(entry: dict[str, Any]) -> Finding:
    verdict: Any = {"pass": "run", "error": "refuse"}.get(entry["verdict"], entry["verdict"])
    return Finding(verdict, entry["name"], entry["reason"] or "")
