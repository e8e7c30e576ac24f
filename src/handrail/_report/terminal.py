"""The short summary for a terminal."""

from __future__ import annotations

from collections.abc import Iterator

from rich import box, table
from rich.console import RenderableType
from rich.text import Text

from handrail._report import wording
from handrail._report.wording import Row, Table, visible

_ROWS = 5
_RULE_ROWS = 20


def lines(summary: Row) -> Iterator[RenderableType]:
    """Yield the lines and tables to print, with unknown outcomes first."""
    outcomes, usage = summary["outcomes"], summary["usage"]
    if outcomes["unknown"]:
        advice = "find out whether each took effect"
        yield Text(f"! {wording.unknown_heading(summary)}: {advice}", style="bold red")
        yield from _table(wording.unknown_table(summary), outcomes["unknown"], columns=4)
    yield Text(wording.headline(summary), style="bold")
    if summary["total"]:
        yield Text(
            "\n".join(
                f"{count:>10,}  {wording.percentage(count, summary['total']):>6}  "
                + wording.VERDICT_NAMES[verdict]
                for verdict, count in outcomes.items()
                if count
            )
        )
        yield Text()
    yield from _table(wording.outcome_table(summary))
    yield from _table(wording.field_table(summary))
    yield from _table(wording.rule_table(summary), rows=_RULE_ROWS)
    yield from _table(wording.model_table(summary))
    latency = summary["latency_ms"] or {}
    tokens = f"{usage['input_tokens']:,} in, {usage['output_tokens']:,} out"
    facts = {
        "Failures": _commonest(summary["categories"]),
        "Repairs": _commonest(summary["repairs"]),
        "Retried": _retried(summary["attempts"]),
        "Decisions": wording.join_counts(summary["decisions"]),
        "Latency": ", ".join(f"{name} {wording.duration(ms)}" for name, ms in latency.items()),
        "Tokens": tokens if any(usage.values()) else "",
        "Cost": wording.cost(summary),
    }
    for label, fact in facts.items():
        if fact:
            yield Text.assemble((f"{label:<10}", "bold"), visible(fact))
    for caveat in wording.caveats(summary):
        yield Text(visible(caveat), style="yellow")


def _commonest(counts: dict[str, int]) -> str:
    more = f", and {len(counts) - 3} more" if len(counts) > 3 else ""
    return wording.join_counts(dict(list(counts.items())[:3])) + more


def _retried(attempts: list[Row]) -> str:
    again = [row for row in attempts if row["attempts"] > 1]
    succeeded, failed = (sum(row[key] for row in again) for key in ("succeeded", "failed"))
    return f"{succeeded + failed:,}, of which {succeeded:,} then succeeded" if again else ""


def _table(
    data: Table, total: int = 0, columns: int | None = None, rows: int = _ROWS
) -> Iterator[RenderableType]:
    """Yield the first rows of a table, and say how many more there are."""
    if not data.rows:
        return
    grid = table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in data.headings[:columns]:
        numbers = heading.endswith(">")
        grid.add_column(
            heading.rstrip(">"),
            justify="right" if numbers else "left",
            no_wrap=numbers,
            overflow="fold",
        )
    for row in data.rows[:rows]:
        grid.add_row(*(Text(visible(cell)) for cell in row[:columns]))
    yield grid
    if (more := max(total, len(data.rows)) - rows) > 0:
        yield Text(f"and {more:,} more", style="dim")
    yield Text()
