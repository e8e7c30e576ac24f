"""How a summary is put into words, for the terminal and the page alike."""

from __future__ import annotations

from typing import Any, NamedTuple

Row = dict[str, Any]

VERDICT_NAMES = {
    "succeeded": "succeeded",
    "failed": "failed, no tool ran",
    "failed_after_running": "ran, then failed",
    "unknown": "outcome unknown",
}
# Where a field is not one of a reply or of a call's arguments.
_PARTS = {("call", "output_validation"): "result", ("batch", "input_validation"): "input row"}


class Table(NamedTuple):
    """A heading that ends in ">" marks a column of numbers."""

    headings: tuple[str, ...]
    rows: list[tuple[str, ...]]


def visible(text: str) -> str:
    """Text from a log, with controls, line breaks and direction overrides spelt out."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def share(part: int, whole: int) -> str:
    """A percentage that is 0 or 100 only if that is exact."""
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


def moment(stamp: str | None) -> str:
    return (stamp or "")[:19].replace("T", " ")


def subject(row: Row) -> str:
    return f"{row['name']} ({row['operation']})" if row["name"] else str(row["operation"])


def subjects(summary: Row) -> str:
    return "Tool or model" if summary["period"] else "File"


def field(row: Row) -> str:
    part = _PARTS.get((row["operation"], row["category"]))
    if not row["field"]:
        return f"(the whole {part})" if part else "(as a whole)"
    return f"{row['field']} ({part})" if part else str(row["field"])


def place(row: Row) -> str:
    return f"{row['file']}:{row['line']}"


def listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{word} {count:,}" for word, count in counts.items())


def headline(summary: Row) -> str:
    line = f"{counted(summary['total'], 'outcome')} in {counted(len(summary['files']), 'file')}"
    if period := summary["period"]:
        line += f", {moment(period[0])} to {moment(period[1])} UTC"
    return line


def unknown_heading(summary: Row) -> str:
    return f"{counted(summary['outcomes']['unknown'], 'call')} with an unknown outcome"


def caveats(summary: Row) -> list[str]:
    skipped, notes = summary["skipped"], []
    if skipped["torn"]:
        notes.append(f"Skipped {counted(skipped['torn'], 'torn last line')}.")
    if skipped["damaged"]:
        places = ", ".join(skipped["first_damaged"])
        notes.append(f"Skipped {counted(skipped['damaged'], 'damaged line')}, first at {places}.")
    if skipped["foreign"]:
        notes.append(f"Skipped {counted(skipped['foreign'], 'line')} from other programs.")
    if not summary["exact"]:
        notes.append(
            "There were too many different names or fields to keep them all: rare ones are left "
            "out, and counts by name or field are lower bounds. Totals are exact."
        )
    return notes


def unknown_table(summary: Row) -> Table:
    rows: list[tuple[str, ...]] = [
        (
            moment(call["time"]),
            subject(call),
            call["category"] + ", replayed" * call["replayed"],
            place(call),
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
            share(group["outcomes"]["succeeded"], group["total"]),
            *(f"{count:,}" for count in list(group["outcomes"].values())[1:]),
        )
        for group in summary["by_name"]
    ]
    counts = ("Total>", "Succeeded>", "Failed>", "Ran, failed>", "Unknown>")
    return Table((subjects(summary), *counts), rows)


def field_table(summary: Row) -> Table:
    rows: list[tuple[str, ...]] = [
        (field(row), subject(row), f"{row['total']:,}", listed(row["kinds"]), place(row))
        for row in summary["fields"]
    ]
    return Table(("Field", "In", "Faults>", "How", "Example"), rows)


def count_table(heading: str, counts: dict[str, int]) -> Table:
    return Table((heading, "Outcomes>"), [(word, f"{n:,}") for word, n in counts.items()])
