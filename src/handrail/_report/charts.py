"""The page's charts, drawn by matplotlib as SVG."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

from matplotlib import dates, style, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from rich.cells import cell_len, set_cell_size

from handrail._report import wording
from handrail._report.wording import Row

BARS = 10
_WIDE, _HALF = 11.0, 5.3
_TEXT, _MUTED, _GRID = "#1f2933", "#616e7c", "#e4e7eb"
_PALETTE = ("#3d6fb4", "#e9a23b", "#4c9f8f", "#8a5fbf", "#8fb8e8", "#a9714b", "#d98cb3", "#7b8794")
_COLOURS = {
    "succeeded": "#8cc5b8",
    "failed": "#e9a23b",
    "failed, no tool ran": "#e9a23b",
    "ran, then failed": "#8a5fbf",
    "outcome unknown": "#cf2e3b",
    "passed": "#8cc5b8",
    "asked for a review": "#3d6fb4",
    "refused": "#e9a23b",
    "crashed": "#cf2e3b",
}
_STYLE = {
    # Text stays text in the SVG, so the browser finds a font for every writing system.
    "svg.fonttype": "none",
    "svg.hashsalt": "handrail",
    "text.parse_math": False,
    "font.size": 9,
    "text.color": _TEXT,
    "axes.edgecolor": _GRID,
    "axes.axisbelow": True,
    "axes.labelcolor": _MUTED,
    **{f"axes.spines.{side}": False for side in ("top", "right", "left")},
    "grid.color": _GRID,
    "xtick.color": _MUTED,
    "xtick.major.size": 0,
    "xtick.minor.size": 0,
    "ytick.major.size": 0,
    "legend.frameon": False,
    "legend.handlelength": 0.9,
    "legend.columnspacing": 1.0,
    "legend.handletextpad": 0.5,
}


@contextmanager
def drawing() -> Iterator[None]:
    """Apply the report's style inside the block, in place of the user's matplotlib settings."""
    with style.context(_STYLE, after_reset=True), warnings.catch_warnings():
        # These warnings are about a font that matplotlib measures with and the browser ignores.
        for message in ("Glyph .* missing", "Matplotlib currently does not", "constrained_layout"):
            warnings.filterwarnings("ignore", message)
        yield


def over_time(series: Row) -> bytes:
    """Return a chart of outcomes by time."""
    axes = _axes(_WIDE, 2.3)
    starts = [datetime.fromisoformat(bucket["start"]) for bucket in series["buckets"]]
    days = dates.date2num(starts)  # type: ignore[no-untyped-call]
    _columns(axes, days, series["seconds"] / 86400, series["buckets"])
    locator = dates.AutoDateLocator(tz=UTC)  # type: ignore[no-untyped-call]
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, tz=UTC))  # type: ignore[no-untyped-call]
    return _svg(axes)


def over_rows(series: Row) -> bytes:
    """Return a chart of outcomes by batch row."""
    axes = _axes(_WIDE, 2.3)
    starts = [bucket["start"] - 0.5 for bucket in series["buckets"]]
    _columns(axes, starts, series["rows"], series["buckets"])
    _whole_numbers(axes.xaxis)
    return _svg(axes)


def bars(rows: Sequence[tuple[str, Mapping[str, int]]], notes: Sequence[str] = ()) -> bytes:
    """Return a chart with a stacked bar for each (label, {part: count}) in `rows`.

    The text after each bar is its entry in `notes`, or its total if there are no notes.
    """
    rows = rows[:BARS]
    axes = _labelled_axes([label for label, _ in rows])
    parts = list(dict.fromkeys(part for _, counts in rows for part in counts))[: 2 * len(_PALETTE)]
    ends = [0] * len(rows)
    handles = {}
    for number, part in enumerate(parts):
        sizes = [counts.get(part, 0) for _, counts in rows]
        colour = _COLOURS.get(part, _PALETTE[number % len(_PALETTE)])
        stack = axes.barh(range(len(rows)), sizes, 0.66, ends, color=colour)
        ends = [end + size for end, size in zip(ends, sizes, strict=True)]
        if part and any(sizes):
            handles[_label(part, 20)] = stack
    totals = [f"{sum(counts.values()):,}" for _, counts in rows]
    axes.bar_label(stack, notes[:BARS] or totals, padding=4, color=_MUTED)
    axes.set_xlim(0, max(*ends, 1) * 1.25)
    axes.set_xticks([])
    axes.spines["bottom"].set_visible(False)
    _legend(axes, handles)
    return _svg(axes)


def latencies(groups: Sequence[Row]) -> bytes:
    """Return a chart of the latency percentiles of each group."""
    groups = groups[:BARS]
    axes = _labelled_axes([wording.subject(group) for group in groups])
    times = {
        name: [max(group["latency_ms"][name], 1e-4) for group in groups]
        for name in ("p50", "p90", "p99")
    }
    places = range(len(groups))
    axes.hlines(places, times["p50"], times["p99"], color="#cbd2d9", zorder=1)
    marks = (("p99", "#cf2e3b", 64), ("p90", "#e9a23b", 44), ("p50", "#3d6fb4", 22))
    dots = {name: axes.scatter(times[name], places, size, colour) for name, colour, size in marks}
    axes.set_xscale("log")
    axes.set_xlim(min(times["p50"]) / 4, max(times["p99"]) * 4)
    axes.xaxis.set_major_locator(ticker.LogLocator(numticks=6))
    axes.xaxis.set_major_formatter(lambda ms, _: wording.duration(ms))
    axes.xaxis.set_minor_locator(ticker.NullLocator())
    axes.grid(axis="x")
    _legend(axes, dict(reversed(dots.items())))
    return _svg(axes)


def _axes(width: float, height: float) -> Axes:
    return Figure((width, height), layout="constrained").add_subplot()


def _labelled_axes(labels: list[str]) -> Axes:
    axes = _axes(_HALF, 0.55 + 0.25 * len(labels))
    axes.set_yticks(range(len(labels)), [_label(label, 36) for label in labels])
    axes.set_ylim(len(labels) - 0.5, -0.5)
    return axes


def _columns(axes: Axes, starts: Sequence[float], width: float, buckets: list[Row]) -> None:
    tops = [0] * len(buckets)
    handles: dict[str, Any] = {}
    # Failures are stacked first, so that they start at the axis and are easy to compare.
    for verdict, name in reversed(wording.VERDICT_NAMES.items()):
        sizes = [bucket.get(verdict, 0) for bucket in buckets]
        if any(sizes):
            colour = _COLOURS[name]
            handles[name] = axes.bar(starts, sizes, width * 0.86, tops, align="edge", color=colour)
            tops = [top + size for top, size in zip(tops, sizes, strict=True)]
    # Flag each unknown outcome with a marker. Among thousands its bar is too thin to see, yet it
    # matters most.
    flags = [
        (start + width * 0.43, top + max(tops) * 0.07)
        for start, top, bucket in zip(starts, tops, buckets, strict=True)
        if "unknown" in bucket
    ]
    if flags:
        name = wording.VERDICT_NAMES["unknown"]
        across, up = zip(*flags, strict=True)
        handles[name] = axes.scatter(across, up, 30, _COLOURS[name], marker="v")
    axes.set_xlim(starts[0] - width / 2, max(starts[-1] + 1.5 * width, starts[0] + 12 * width))
    axes.set_ylim(0, max(tops) * 1.13)
    axes.grid(axis="y")
    _whole_numbers(axes.yaxis)
    _legend(axes, dict(reversed(handles.items())))


def _whole_numbers(axis: Any) -> None:
    axis.set_major_locator(ticker.MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axis.set_major_formatter("{x:,.0f}")


def _legend(axes: Axes, handles: dict[str, Any]) -> None:
    if handles:
        columns = 6 if sum(map(len, handles)) <= 45 else 4
        axes.figure.legend(handles.values(), handles, loc="outside upper left", ncols=columns)


def _label(text: str, length: int) -> str:
    """Return `text`, shortened in the middle, since similar paths differ at their ends."""
    text = wording.visible(text)
    if cell_len(text) <= length:
        return text
    start = length // 3
    return f"{set_cell_size(text, start)}…{set_cell_size(text[::-1], length - start - 1)[::-1]}"


def _svg(axes: Axes) -> bytes:
    image = io.BytesIO()
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return image.getvalue()
