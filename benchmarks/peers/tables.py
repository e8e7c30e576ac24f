"""The figures as Markdown."""

from textwrap import fill

from handrail._report.wording import duration

SNAPSHOTS = "handrail, with snapshots"
FRAMEWORKS = ("langchain", "pydantic-ai-slim", "openai-agents", "fastmcp", "mcp")
# The part, its columns, the peers, and how many times faster than the quickest of them to be.
_TARGETS = (
    ("call", ("sync tool", "sync tool, from async code", "async tool"), FRAMEWORKS, 1),
    ("parse", ("single quotes", "trailing comma"), ("json-repair",), 3),
    ("stream", ("many values", "one string"), ("instructor",), 100),
)
TITLES = {
    "call": "Tool call from JSON text",
    "parse": "Parse a 1 KB reply",
    "import": "Import and first parse (or first call)",
    "stream": "Stream 20 KB in 4-character chunks",
    "replies": "Reply cases",
    "probes": "Tool probes",
}
_NOTES = {
    "call": "Each library's own entry to one tool, with no agent loop or transport. Of the peers,"
    " only LangChain has a synchronous entry: the others run from async code in the first column"
    " too. handrail also checks the result.",
    "parse": "json-repair's output is then validated by Pydantic. A ratio is to handrail's time.",
    "stream": "The peers give the whole partial object after every chunk: instructor as a model,"
    " the others as a dict. handrail gives events and checks as it reads; with snapshots it is also"
    " asked for the whole object after every chunk.",
    "import": "In a new process, with Pydantic's import and one model's definition.",
    "replies": "The cases are model-labelled, hard on purpose, and written to handrail's own rules:"
    ' the counts are no error rates, and some of what is wrong here, such as reading `"yes"` as'
    " true, is a feature elsewhere. Right is the expected value or a due refusal. Refused is a"
    " reply that had one reading. Silently wrong is another value than that one (misread), or a"
    " value where a refusal was due. All get the same Pydantic models, and none is told why the"
    " reply ended. The last column has strict models, and json-repair's `strict=True`.",
    "probes": "Default settings, except the option that a row names; handrail's approval is kept in"
    " its journal. A dash is a feature that the library lacks, or that was not probed.",
}


def versions(about):
    rows = [(name, facts["version"], facts["distributions"]) for name, facts in about.items()]
    return _table(("", "Version", "Distributions"), rows)


def of_part(part, figures):
    body = {"replies": _replies, "probes": _probes}.get(part, _times)(figures)
    return f"### {TITLES[part]}\n\n{body}\n{fill(_NOTES[part], 110)}\n"


def targets(figures):
    rows = []
    for part, forms, peers, least in _TARGETS:
        for form in forms if part in figures else ():
            ratios = _ratios(figures[part][form])
            if measured := [(ratios[peer], peer) for peer in peers if peer in ratios]:
                ratio, peer = min(measured)
                verdict = "met" if ratio >= least else "**missed**"
                rows.append((_work(part, form), peer, times(ratio), f"{least}×, {verdict}"))
    headings = ("Work", "Nearest peer", "handrail is faster by", "Target")
    return f"### Targets\n\n{_table(headings, rows)}\n" if rows else ""


def lost(figures):
    """Every timing in which a peer is ahead."""
    rows = [
        (_work(part, form), ", ".join(ahead))
        for part, columns in figures.items()
        if part not in ("replies", "probes")
        for form, column in columns.items()
        if (ahead := [f"{n} ({times(1 / r)})" for n, r in _ratios(column).items() if r < 1])
    ]
    return f"### Where a peer wins\n\n{_table(('Work', 'Faster by'), rows)}\n" if rows else ""


def times(ratio):
    return f"{ratio:,.{0 if ratio >= 10 else 1 if ratio >= 2 else 2}f}×"


def _work(part, form):
    return TITLES[part] if part == "import" else f"{part.capitalize()}: {form}"


def _ratios(column):
    """Each peer's time over handrail's."""
    seconds = {name: time for name, time in column.items() if isinstance(time, float)}
    ours = seconds.pop("handrail", None)
    return {name: time / ours for name, time in seconds.items()} if ours else {}


def _times(columns):
    def cell(column, name):
        seconds = column.get(name, "-")
        if isinstance(seconds, str):
            return seconds
        ratio = _ratios(column).get(name)
        return duration(seconds * 1000) + (f" ({times(ratio)})" if ratio else "")

    names = dict.fromkeys(name for column in columns.values() for name in column)
    rows = [(name, *(cell(column, name) for column in columns.values())) for name in names]
    return _table(("", *map(str.capitalize, columns)), rows)


def _replies(figures):
    default, strict = figures
    verdicts = ("right", "refused", "unsupported", "wrong", "misread", "cut off")
    rows = [
        (name, *(counts.get(verdict, 0) for verdict in verdicts), strict[name].get("wrong", 0))
        for name, counts in default.items()
    ]
    wrong = ("Silently wrong", "Of those, misread", "Of those, cut off", "Wrong when strict")
    return _table(("", "Right", "Refused", "Schema unsupported", *wrong), rows)


def _probes(verdicts):
    probes = verdicts["handrail"]
    rows = [(probe, *(found.get(probe) or "-" for found in verdicts.values())) for probe in probes]
    return _table(("", *verdicts), rows)


def _table(headings, rows):
    lines = (headings, ["---"] * len(headings), *rows)
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
