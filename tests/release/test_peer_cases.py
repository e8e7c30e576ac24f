"""The comparison with peers is fair only if each grounding case is counted in its right place."""

import pytest

from benchmarks.grounding_cases import NEAR, OTHER, RIGHT
from benchmarks.peers.quotes import ALTERED, FOREIGN, FRAGMENT, GROUPS, REFUSED, place_of

TEXT = "Luna Ltd, INV-2031, NORTH AVE\n03/04/2031 17:15:30\nTotal RM12.50"
STRINGS, TYPED, REWRITTEN = GROUPS


@pytest.mark.parametrize(
    ("kind", "value", "group"),
    [
        ("string", "Luna Ltd", STRINGS),
        ("string", "North Ave", REWRITTEN),
        ("number", "12.50", TYPED),
        ("number", "12.5", REWRITTEN),
        ("number", "50", REWRITTEN),
        ("date", "2031-04-03", REWRITTEN),
        ("time", "17:15", REWRITTEN),
    ],
)
def test_a_value_is_verbatim_only_if_it_is_whole(kind, value, group):
    assert place_of(TEXT, kind, value, RIGHT, value) == (group, REFUSED)


@pytest.mark.parametrize(
    ("trial", "candidate", "column"),
    [(NEAR, "INV-2032", ALTERED), (NEAR, "INV-203", FRAGMENT), (OTHER, "CS77", FOREIGN)],
)
def test_a_near_miss_that_is_a_true_quote_is_counted_apart(trial, candidate, column):
    assert place_of(TEXT, "string", "INV-2031", trial, candidate) == (STRINGS, column)
