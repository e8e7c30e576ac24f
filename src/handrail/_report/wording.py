"""Turns a summary into the text and tables that the terminal and the page share."""

from __future__ import annotations

from typing import Any, NamedTuple

from handrail._core.prices import describe_cost, show_dollars
from handrail._core.usage import usage_from

Row = dict[str, Any]

VERDICT_NAMES = {
    "succeeded": "succeeded",
    "failed": "failed, no tool ran",
    "failed_after_running": "ran, then failed",
    "unknown": "outcome unknown",
}
RULE_VERDICT_NAMES = {
    "pass": "passed",
    "review": "asked for a review",
    "refuse": "refused",
    "error": "crashed",
}
# Maps an operation and a category to what the failing field belongs to, where that is not a reply
# or a call's arguments.
_FIELD_SOURCES = {
    ("call", "output_validation"): "result",
    ("batch", "input_validation"): "input row",
}


class Table(NamedTuple):
    """Rows of text. A heading that ends in ">" marks a column of numbers."""

    headings: tuple[str, ...]
    rows: list[tuple[str, ...]]


def visible(text: str) -> str:
    """Return text from a log with control characters and direction overrides escaped."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percentage(part: int, whole: int) -> str:
    """Return a percentage that reads 0% or 100% only if that is exact."""
    if part in (0, whole):
        return "100%" if part else "0%"
    percent = 100 * part / whole
    return "<0.1%" if percent < 0.1 else ">99.9%" if percent > 99.9 else f"{percent:.1f}%"


def duration(ms: float) -> str:
    if ms >= 999_500:
        return f"{ms / 1000:,.0f} s"
    if ms >= 999.5:
        return f"{ms / 1000:.3g} s"
    return f"{ms:.3g} ms" if ms >= 0.9995 else f"{ms * 1000:.3g} µs"


def timestamp(stamp: str | None) -> str:
    return (stamp or "")[:19].replace("T", " ")


def subject(row: Row) -> str:
    """Return a row's tool, model or file with its operation, such as "refund (call)"."""
    return f"{row['name']} ({row['operation']})" if row["name"] else str(row["operation"])


def subject_heading(summary: Row) -> str:
    return "Tool or model" if summary["period"] else "File"


def field(row: Row) -> str:
    """Return the path of a failing field, such as "total".

    If the field is not in a reply or a call's arguments, say where it is: "total (result)".
    """
    part = _FIELD_SOURCES.get((row["operation"], row["category"]))
    if not row["field"]:
        return f"(the whole {part})" if part else "(as a whole)"
    return f"{row['field']} ({part})" if part else str(row["field"])


def location(row: Row) -> str:
    return f"{row['file']}:{row['line']}"


def join_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{word} {count:,}" for word, count in counts.items())


def headline(summary: Row) -> str:
    line = f"{plural(summary['total'], 'outcome')} in {plural(len(summary['files']), 'file')}"
    if period := summary["period"]:
        line += f", {timestamp(period[0])} to {timestamp(period[1])} UTC"
    return line


def unknown_heading(summary: Row) -> str:
    return f"{plural(summary['outcomes']['unknown'], 'call')} with an unknown outcome"


def caveats(summary: Row) -> list[str]:
    """Return a sentence for each thing that the summary leaves out."""
    skipped, notes = summary["skipped"], []
    if skipped["torn"]:
        notes.append(f"Skipped {plural(skipped['torn'], 'torn last line')}.")
    if skipped["damaged"]:
        places = ", ".join(skipped["first_damaged"])
        notes.append(f"Skipped {plural(skipped['damaged'], 'damaged line')}, first at {places}.")
    if skipped["foreign"]:
        notes.append(f"Skipped {plural(skipped['foreign'], 'line')} from other programs.")
    if not summary["exact"]:
        notes.append(
            "There were too many different names or fields to keep them all: rare ones are left "
            "out, and counts by name or field are lower bounds. Totals are exact."
        )
    return notes


def unknown_table(summary: Row) -> Table:
    rows: list[tuple[str, ...]] = [
        (
            timestamp(call["time"]),
            subject(call),
            call["category"] + ", replayed" * call["replayed"],
            location(call),
            call["caller"] or "",
            call["id"],
            call["run_id"] or "",
        )
        for call in summary["unknown"]
    ]
    return Table(("Time (UTC)", "Tool", "Cause", "Line", "Caller", "Id", "Run"), rows)


def outcome_table(summary: Row) -> Table:
    rows: list[tuple[str, ...]] = [
        (
            subject(group),
            f"{group['total']:,}",
            percentage(group["outcomes"]["succeeded"], group["total"]),
            *(f"{count:,}" for count in list(group["outcomes"].values())[1:]),
        )
        for group in summary["by_name"]
    ]
    counts = ("Total>", "Succeeded>", "Failed>", "Ran, failed>", "Unknown>")
    return Table((subject_heading(summary), *counts), rows)


def field_table(summary: Row) -> Table:
    rows: list[tuple[str, ...]] = [
        (field(row), subject(row), f"{row['total']:,}", join_counts(row["kinds"]), location(row))
        for row in summary["fields"]
    ]
    return Table(("Field", "In", "Faults>", "How", "Example"), rows)


def rule(row: Row) -> str:
    return f"{row['rule']} (watched)" if row["watched"] else str(row["rule"])


def rule_table(summary: Row) -> Table:
    rows: list[tuple[str, ...]] = [
        (
            rule(row),
            row["tool"],
            *(f"{count:,}" for count in row["verdicts"].values()),
            location(row) if row["file"] else "",
        )
        for row in summary["rules"]
    ]
    return Table(("Rule", "Of", "Pass>", "Review>", "Refuse>", "Error>", "Example"), rows)


def cost(summary: Row) -> str:
    rows = summary["by_model"]
    return describe_cost((row["model"], usage_from(row["usage"]), row["cost"]) for row in rows)


def model_table(summary: Row) -> Table:
    counts = ("requests", "input_tokens", "cached_tokens", "output_tokens", "reasoning_tokens")
    rows: list[tuple[str, ...]] = [
        (
            row["model"],
            *(f"{row['usage'].get(count, 0):,}" for count in counts),
            "unknown" if row["cost"] is None else show_dollars(row["cost"]),
        )
        for row in summary["by_model"]
    ]
    return Table(
        ("Model", "Requests>", "Input>", "Cached>", "Output>", "Reasoning>", "Cost>"), rows
    )


def count_table(heading: str, counts: dict[str, int]) -> Table:
    return Table((heading, "Count>"), [(word, f"{n:,}") for word, n in counts.items()])
