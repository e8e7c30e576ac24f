"""Scores each library's search for a value in its source, on the cases of `grounding_cases.py`.

The peers look for quotes, and not for dates or numbers that a model has normalised. So the cases
are grouped by whether the text holds the right value letter for letter.
"""

import re
import sys
from collections import Counter
from contextlib import closing

from benchmarks import grounding_cases as cases
from benchmarks.peers.environments import Contender

# Each row's environment, and the options of its `finder`.
ROWS = {
    "handrail": ("handrail", {}),
    "langextract": ("langextract", {}),
    "langextract, exact only": (
        "langextract",
        {"enable_fuzzy_alignment": False, "accept_match_lesser": False},
    ),
    "instructor": ("instructor", {}),
    "instructor, quote unchanged": ("instructor", {"unchanged": True}),
}
GROUPS = (
    "Strings that are verbatim in the text",
    "Numbers, dates and times that are verbatim in the text",
    "Values that the text writes in another way",
)
REFUSED = "Right values refused"
ALTERED = "Near misses accepted"
CORRECTED = "Of those, pointing at the right value"
FRAGMENT = "Fragments accepted"
FOREIGN = "Other rows' values accepted"
COLUMNS = (REFUSED, ALTERED, CORRECTED, FRAGMENT, FOREIGN)


def scores(names):
    """How many cases each group and column has, and each row's errors and CPU time for a case."""
    trials = list(cases.trials_of(cases.receipts(500)))
    if cases.LABELLED.exists():
        trials += cases.trials_of(cases.labelled_rows())
    else:
        print(f"{cases.LABELLED.name} is missing. Only receipts are used.", file=sys.stderr)
    questions = [(text, kind, candidate) for text, kind, _, _, candidate in trials]
    places = [place_of(*trial) for trial in trials]
    figures = {"cases": _by_group(places), "errors": {}, "seconds": {}}
    for row, (name, options) in ROWS.items():
        if name in names:
            with closing(Contender(name)) as worker:
                found, figures["seconds"][row] = worker.ask("find", options, questions)
            figures["errors"][row] = _by_group(_errors(trials, places, found))
    return figures


def place_of(text, kind, value, trial, candidate):
    """The group and the column in which a case counts."""
    group = GROUPS[2] if not _is_verbatim(value, text) else GROUPS[0 if kind == "string" else 1]
    if trial == cases.NEAR:
        return group, FRAGMENT if candidate in text else ALTERED
    return group, REFUSED if trial == cases.RIGHT else FOREIGN


def _is_verbatim(value, text):
    """Not as a part of a longer word or number. `12.50` is verbatim in `RM12.50`."""
    before = r"(?<!\d)(?<!\d[.,:])" if value[0].isdecimal() else r"(?<![^\W\d])"
    after = r"(?![.,:]?\d)" if value[-1].isdecimal() else r"(?![^\W\d])"
    return bool(re.search(before + re.escape(value) + after, text))


def _errors(trials, places, found):
    for (_, _, value, _, _), (group, column), quote in zip(trials, places, found, strict=True):
        if (quote is None) == (column == REFUSED):
            yield group, column
            if column == ALTERED and quote == value:
                yield group, CORRECTED


def _by_group(places):
    counts = Counter(places)
    return {group: {column: counts[group, column] for column in COLUMNS} for group in GROUPS}
