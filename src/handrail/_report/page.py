"""The HTML report. It is built as a tree of elements, so text from a log cannot become markup."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Iterator
from importlib.resources import files
from xml.etree.ElementTree import Element, tostring

from handrail._core.prices import show_dollars
from handrail._core.usage import USAGE_TOTALS
from handrail._report import charts, wording
from handrail._report.summary import MAX_ATTEMPTS
from handrail._report.wording import Row, Table

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_UNKNOWN_SHOWN = 8


def render(summary: Row) -> str:
    """Return the report as one HTML page that loads nothing else."""
    style = Element("style")
    style.text = files("handrail._report").joinpath("page.css").read_text(encoding="utf-8")
    head = _tag(
        "head",
        Element("meta", charset="utf-8"),
        Element("meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY}),
        Element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        Element("link", rel="icon", href="data:,"),
        _tag("title", "handrail report"),
        style,
    )
    header = _tag("header", _tag("h1", "handrail report"), _tag("p", wording.headline(summary)))
    caveats = [_tag("p", caveat, css="caveat") for caveat in wording.caveats(summary)]
    with charts.drawing():
        main = _tag("main", _unknown(summary), *caveats, _key_figures(summary), *_cards(summary))
    footer = _tag("footer", "Read from " + ", ".join(summary["files"]))
    page = _tag("html", head, _tag("body", header, main, footer))
    page.set("lang", "en")
    return f"<!doctype html>\n{tostring(page, encoding='unicode', method='html')}\n"


def _unknown(summary: Row) -> Element:
    """Return the section on calls whose outcome is unknown."""
    total = summary["outcomes"]["unknown"]
    if not total:
        return _tag("section", "No call has an unknown outcome.", css="wide settled")
    headings, rows = wording.unknown_table(summary)
    section = _tag(
        "section",
        _tag("h2", wording.unknown_heading(summary)),
        _tag("p", "The tool may or may not have acted. Find out before you run any of them again."),
        _table(Table(headings, rows[:_UNKNOWN_SHOWN])),
        css="wide unknown",
    )
    if rest := rows[_UNKNOWN_SHOWN:]:
        section.append(_details(f"{len(rest):,} more", Table(headings, rest)))
    if total > len(rows):
        note = f"{total - len(rows):,} more are not listed: search the files for"
        section.append(_tag("p", f'{note} "executed":"unknown".'))
    return section


def _key_figures(summary: Row) -> Element:
    total, usage, latency = summary["total"], summary["usage"], summary["latency_ms"]
    succeeded = summary["outcomes"]["succeeded"]
    retried = sum(r["succeeded"] + r["failed"] for r in summary["attempts"] if r["attempts"] > 1)
    figures = [
        (wording.percentage(succeeded, total), "succeeded"),
        (f"{total - succeeded:,}", "failed"),
        (f"{summary['repaired']:,}", "needed repair"),
        (f"{retried:,}", "were retried"),
    ]
    if latency:
        figures.append((wording.duration(latency["p99"]), "p99 latency"))
    if tokens := usage["input_tokens"] + usage["output_tokens"]:
        figures.append((f"{tokens:,}", "tokens"))
    if summary["cost"]:
        figures.append((show_dollars(summary["cost"]), "at list prices"))
    tiles = (_tag("div", _tag("b", value), _tag("span", label)) for value, label in figures)
    return _tag("section", *tiles, css="wide figures")


def _cards(summary: Row) -> Iterator[Element]:
    """Yield a section with a chart for each part of the summary that has data."""
    groups = summary["by_name"]
    if (series := summary["over_time"])["buckets"]:
        note = f"UTC. Each bar is {_interval(series['seconds'])}."
        yield _card("Outcomes over time", note, charts.over_time(series))
    if (series := summary["over_rows"])["buckets"]:
        note = f"In the order written. Each bar is {wording.plural(series['rows'], 'row')}."
        yield _card("Outcomes over batch rows", note, charts.over_rows(series))
    if cost := wording.cost(summary):
        words = _tag("p", f"The cost is {cost}. Input includes cached, and output reasoning.")
        table = _table(wording.model_table(summary))
        yield _tag("section", _tag("h2", "Cost by model"), words, table, css="wide")
    if groups:
        yield _by_name(summary)
    if fields := summary["fields"]:
        one_subject = len({wording.subject(row) for row in fields}) == 1
        owners = ["" if one_subject else f" · {r['name'] or r['operation']}" for r in fields]
        chart = charts.bars(
            [
                (wording.field(r) + owner, r["kinds"])
                for r, owner in zip(fields, owners, strict=True)
            ]
        )
        note = "By kind of fault."
        if any("*" in row["field"] for row in fields):
            note += " * is a key that the contract does not declare."
        yield _card("Fields that fail most", note, chart, wording.field_table(summary))
    if summary["rules"]:
        yield _rules(summary)
    for title, note, column, counts in (
        ("Failures", "By category.", "Category", summary["categories"]),
        ("Repairs", "What was mended before a value was read.", "Repair", summary["repairs"]),
        ("Decisions", "What people decided.", "Decision", summary["decisions"]),
    ):
        if counts:
            chart = charts.bars([(word, {"": count}) for word, count in counts.items()])
            yield _card(title, note, chart, wording.count_table(column, counts))
    if summary["attempts"]:
        yield _attempts(summary["attempts"])
    if timed := [group for group in groups if group["latency_ms"]]:
        yield _latency(timed, wording.subject_heading(summary))
    if paid := [g for g in groups if g["usage"]["input_tokens"] or g["usage"]["output_tokens"]]:
        yield _tokens(paid, wording.subject_heading(summary))


def _by_name(summary: Row) -> Element:
    groups = summary["by_name"]
    chart = charts.bars(
        [
            (wording.subject(g), {wording.VERDICT_NAMES[v]: n for v, n in g["outcomes"].items()})
            for g in groups
        ],
        [wording.percentage(g["outcomes"]["succeeded"], g["total"]) for g in groups],
    )
    note = "Busiest first, with the share that succeeded."
    return _card(
        f"Outcomes by {wording.subject_heading(summary).lower()}",
        note,
        chart,
        wording.outcome_table(summary),
    )


def _rules(summary: Row) -> Element:
    chart = charts.bars(
        [
            (
                f"{wording.rule(row)} · {row['tool']}",
                {wording.RULE_VERDICT_NAMES[v]: n for v, n in row["verdicts"].items()},
            )
            for row in summary["rules"]
        ]
    )
    note = "Most objections first. A watched rule stopped nothing."
    return _card("Verdicts of rules", note, chart, wording.rule_table(summary))


def _attempts(rows: list[Row]) -> Element:
    counts = {
        wording.plural(row["attempts"], "attempt")
        + " or more" * (row["attempts"] == MAX_ATTEMPTS): {
            "succeeded": row["succeeded"],
            "failed": row["failed"],
        }
        for row in rows
    }
    table = Table(
        ("After", "Succeeded>", "Failed>"),
        [(label, *(f"{n:,}" for n in ends.values())) for label, ends in counts.items()],
    )
    return _card("Attempts", "How many it took.", charts.bars(list(counts.items())), table)


def _latency(groups: list[Row], heading: str) -> Element:
    table = Table(
        (heading, "p50>", "p90>", "p99>", "Longest>"),
        [(wording.subject(g), *map(wording.duration, g["latency_ms"].values())) for g in groups],
    )
    return _card("Latency", "Percentiles, on a log scale.", charts.latencies(groups), table)


def _tokens(groups: list[Row], heading: str) -> Element:
    spent = [
        (wording.subject(g), {end: g["usage"][f"{end}_tokens"] for end in ("input", "output")})
        for g in groups
    ]
    spent.sort(key=lambda item: -sum(item[1].values()))
    table = Table(
        (heading, "Input>", "Output>", "Requests>"),
        [(wording.subject(g), *(f"{g['usage'][n]:,}" for n in USAGE_TOTALS)) for g in groups],
    )
    return _card("Tokens", "Failed attempts included.", charts.bars(spent), table)


def _interval(seconds: int) -> str:
    units = (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1))
    return next(wording.plural(seconds // size, unit) for unit, size in units if seconds >= size)


def _card(title: str, note: str, chart: bytes, table: Table | None = None) -> Element:
    source = f"data:image/svg+xml;base64,{b64encode(chart).decode()}"
    image = Element("img", src=source, alt=f"Chart: {title}")
    card = _tag("section", _tag("h2", title), _tag("p", note), image, css="" if table else "wide")
    if table:
        card.append(_details(f"Table, {wording.plural(len(table.rows), 'row')}", table))
    return card


def _details(label: str, table: Table) -> Element:
    return _tag("details", _tag("summary", label), _table(table))


def _table(table: Table) -> Element:
    classes = ["number" if heading.endswith(">") else "" for heading in table.headings]

    def row(tag: str, cells: tuple[str, ...]) -> Element:
        return _tag("tr", *(_tag(tag, text, css=c) for text, c in zip(cells, classes, strict=True)))

    head = _tag("thead", row("th", tuple(heading.rstrip(">") for heading in table.headings)))
    body = _tag("tbody", *(row("td", cells) for cells in table.rows))
    return _tag("div", _tag("table", head, body), css="scroll")


def _tag(name: str, *content: Element | str, css: str = "") -> Element:
    """Return an element. A string in `content` becomes its text, never markup."""
    element = Element(name, {"class": css} if css else {})
    for part in content:
        if isinstance(part, str):
            element.text = wording.visible(part)
        else:
            element.append(part)
    return element
