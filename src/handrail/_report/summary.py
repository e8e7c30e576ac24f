"""Adds up outcomes. `to_dict()` gives the JSON report, from which the other forms are made."""

from __future__ import annotations

import json
from collections import deque
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from handrail._core.faults import shorten, show_key
from handrail._core.prices import Bill
from handrail._core.usage import Usage, usage_dict, usage_from
from handrail._report.counters import Latencies, Series, Top
from handrail._report.reading import Outcome, Skipped

SUMMARY_VERSION = 1
VERDICTS = ("succeeded", "failed", "failed_after_running", "unknown")
RULE_VERDICTS = ("pass", "review", "refuse", "error")
MAX_UNKNOWN = 1000
MAX_NAMES = 1000
MAX_FIELDS = 10_000
MAX_FIELDS_LISTED = 200
MAX_ATTEMPTS = 10
_MAX_LABELS = 200
_MAX_KINDS = 20
_MAX_TEXT = 200
_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_SECONDS = (1, 5, 15, 30, _MINUTE, 5 * _MINUTE, 15 * _MINUTE, 30 * _MINUTE)
_SECONDS_AND_HOURS = (*_SECONDS, _HOUR, 3 * _HOUR, 6 * _HOUR, 12 * _HOUR, _DAY, 7 * _DAY)
_ROWS = [step * 10**power for power in range(9) for step in (1, 5)]
_FAILURE_VERDICTS = {
    "no": "failed",
    "yes": "failed_after_running",
    "unknown": "unknown",
    None: "failed",
}

Subject = tuple[str, str]
"""An operation, and the name of its tool, model, contract or file."""


class _Totals:
    """The totals for one subject, or for everything."""

    def __init__(self) -> None:
        self.verdicts = dict.fromkeys(VERDICTS, 0)
        self.usage = Usage()
        self.latencies = Latencies()

    def add(self, outcome: Outcome, verdict: str) -> None:
        self.verdicts[verdict] += 1
        if (elapsed := outcome.meta.get("elapsed_ms")) is not None:
            self.latencies.add(elapsed)
        if usage := outcome.meta.get("usage"):
            self.usage += usage_from(usage)

    def total(self) -> int:
        return sum(self.verdicts.values())

    def to_dict(self) -> dict[str, Any]:
        return {
            "total": self.total(),
            "outcomes": self.verdicts,
            "latency_ms": self.latencies.to_dict(),
            "usage": usage_dict(self.usage),
        }


class _FieldFaults:
    """Counts the faults at one field, and keeps the file and line of the first fault."""

    def __init__(self) -> None:
        self.kinds: Top[str, int] = Top(_MAX_KINDS, int, int)
        self.total = 0
        self._example: tuple[str, int] | None = None

    def add(self, outcome: Outcome, kind: str) -> None:
        self.kinds[kind] += 1
        self.total += 1
        self._example = self._example or (outcome.file, outcome.line)

    def to_dict(self) -> dict[str, Any]:
        file, line = self._example or (None, None)
        return {"total": self.total, "kinds": dict(self.kinds.ranked()), "file": file, "line": line}


class _RuleVerdicts:
    """Counts the verdicts of one rule, and keeps the location of its first objection."""

    def __init__(self) -> None:
        self.verdicts = dict.fromkeys(RULE_VERDICTS, 0)
        self._example: tuple[str, int] | None = None

    def add(self, outcome: Outcome, verdict: str) -> None:
        self.verdicts[verdict] += 1
        if verdict != "pass":
            self._example = self._example or (outcome.file, outcome.line)

    def total(self) -> int:
        return sum(self.verdicts.values())

    def to_dict(self) -> dict[str, Any]:
        file, line = self._example or (None, None)
        return {"total": self.total(), "verdicts": self.verdicts, "file": file, "line": line}


class Summary:
    """Totals over any number of outcomes, in bounded memory."""

    def __init__(self) -> None:
        self.files: list[str] = []
        self.skipped = Skipped()
        self._all = _Totals()
        self._subjects: Top[Subject, _Totals] = Top(MAX_NAMES, _Totals, _Totals.total)
        # The category keeps a tool's argument apart from its result's field of the same name.
        self._fields: Top[tuple[Subject, str, str], _FieldFaults] = Top(
            MAX_FIELDS, _FieldFaults, lambda field: field.total
        )
        self._categories: Top[str, int] = Top(_MAX_LABELS, int, int)
        self._repairs: Top[str, int] = Top(_MAX_LABELS, int, int)
        # The key is the tool, the rule, and whether the rule is only watched.
        self._rules: Top[tuple[str, str, bool], _RuleVerdicts] = Top(
            MAX_NAMES, _RuleVerdicts, _RuleVerdicts.total
        )
        self._decisions: Top[str, int] = Top(_MAX_LABELS, int, int)
        self._bill = Bill()
        self._attempts = [[0, 0] for _ in range(MAX_ATTEMPTS + 1)]
        self._unknown: deque[dict[str, Any]] = deque(maxlen=MAX_UNKNOWN)
        self._over_time = Series(_SECONDS_AND_HOURS)
        self._over_rows = Series(_ROWS)
        self._period: tuple[datetime, datetime] | None = None
        self._rows = self._repaired = self._replayed = 0

    def add(self, outcome: Outcome) -> None:
        # Decisions are counted apart, because they are not outcomes of calls.
        if outcome.operation == "decision":
            self._decisions[_short(outcome.action or "")] += 1
            return
        meta, error, time = outcome.meta, outcome.error, outcome.time
        verdict = _FAILURE_VERDICTS[error["executed"]] if error else "succeeded"
        subject = (_short(outcome.operation), _short(outcome.name or ""))
        self._all.add(outcome, verdict)
        self._subjects[subject].add(outcome, verdict)
        self._attempts[min(meta.get("attempts", 1), MAX_ATTEMPTS)][error is not None] += 1
        self._replayed += meta.get("replayed", False)
        if meta.get("usage"):
            self._bill.add_stored(meta, subject[1] if time else None, time)
        for rule in outcome.rules:
            counts = self._rules[subject[1], _short(rule["name"]), rule["watched"]]
            counts.add(outcome, rule["verdict"])
        if repairs := meta.get("repairs"):
            self._repaired += 1
            for repair in dict.fromkeys(repairs):
                self._repairs[_short(repair)] += 1
        if time is None:
            self._over_rows.add(self._rows, verdict)
            self._rows += 1
        else:
            self._over_time.add(int(time.timestamp()), verdict)
            first, last = self._period or (time, time)
            self._period = (min(first, time), max(last, time))
        if error is None:
            return
        category = _short(error["category"] or "")
        self._categories[category] += 1
        # Count a fault once for each outcome, or one long list of bad items would dominate.
        faults = ((_field(f["path"]), _short(f["kind"])) for f in error.get("faults", ()))
        for field, kind in dict.fromkeys(faults):
            self._fields[subject, category, field].add(outcome, kind)
        if verdict == "unknown":
            self._unknown.append(_unknown_call(outcome, subject, category))

    def to_dict(self) -> dict[str, Any]:
        counters = (self._subjects, self._fields, self._categories, self._repairs, self._rules)
        worst_fields = self._fields.ranked()[:MAX_FIELDS_LISTED]
        rules = [
            {"tool": tool, "rule": rule, "watched": watched, **counts.to_dict()}
            for (tool, rule, watched), counts in self._rules.ranked()
        ]
        costs = self._bill.costs()
        models = [
            {"model": _short(model), "usage": usage_dict(usage), "cost": costs[model]}
            for model, usage in self._bill.usage_by_model.items()
        ]
        return {
            "v": SUMMARY_VERSION,
            "unknown": sorted(self._unknown, key=_time_of)[::-1],
            **self._all.to_dict(),
            "cost": self._bill.total(),
            "by_model": sorted(models, key=lambda row: row["cost"] or 0, reverse=True),
            "repaired": self._repaired,
            "replayed": self._replayed,
            "period": self._period and [_timestamp(time) for time in self._period],
            "files": self.files,
            "skipped": asdict(self.skipped),
            "exact": not any(counter.pruned for counter in counters),
            "by_name": [
                {"operation": operation, "name": name, **group.to_dict()}
                for (operation, name), group in self._subjects.ranked()
            ],
            "categories": dict(self._categories.ranked()),
            "fields": [
                {"operation": operation, "name": name, "category": category, "field": field}
                | faults.to_dict()
                for ((operation, name), category, field), faults in worst_fields
            ],
            "repairs": dict(self._repairs.ranked()),
            "rules": sorted(rules, key=lambda row: row["verdicts"]["pass"] - row["total"]),
            "decisions": dict(self._decisions.ranked()),
            "attempts": [
                {"attempts": attempts, "succeeded": succeeded, "failed": failed}
                for attempts, (succeeded, failed) in enumerate(self._attempts)
                if succeeded or failed
            ],
            "over_time": {
                "seconds": self._over_time.width,
                "buckets": [
                    {"start": _timestamp(datetime.fromtimestamp(start, UTC)), **counts}
                    for start, counts in sorted(self._over_time.buckets.items())
                ],
            },
            "over_rows": {
                "rows": self._over_rows.width,
                "buckets": [
                    {"start": start + 1, **counts}
                    for start, counts in sorted(self._over_rows.buckets.items())
                ],
            },
        }


def _unknown_call(outcome: Outcome, subject: Subject, category: str) -> dict[str, Any]:
    row_id = outcome.id
    return {
        "time": outcome.time and outcome.time.isoformat(timespec="milliseconds"),
        "operation": subject[0],
        "name": subject[1],
        "category": category,
        "replayed": outcome.meta.get("replayed", False),
        "caller": outcome.caller and _short(outcome.caller),
        "id": _short(row_id if isinstance(row_id, str) else json.dumps(row_id)),
        "run_id": outcome.run_id and _short(outcome.run_id),
        "file": outcome.file,
        "line": outcome.line,
    }


def _field(path: list[int | str]) -> str:
    """Return a path without its indexes, as in `items[].price`, so that items count together."""
    steps = (
        "[]" if isinstance(step, int) else ".*" if step == "*" else f".{show_key(step)}"
        for step in path
    )
    return _short("".join(steps).removeprefix("."))


def _short(text: str) -> str:
    return shorten(text, _MAX_TEXT)


def _timestamp(time: datetime) -> str:
    return time.isoformat(timespec="seconds")


def _time_of(call: dict[str, Any]) -> str:
    return call["time"] or ""
