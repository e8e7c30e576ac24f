"""Keeps a model from getting round its output limit by leaving items out."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from math import inf
from typing import Any

from handrail._contract.contract import Contract, checker_of
from handrail._core.faults import Fault
from handrail._json.shape import unfinished_shape
from handrail._schema.cursor import Cursor, Cursors
from handrail._schema.graph import SchemaGraph

# A place is a path in which `None` stands for any index, or for any key of a map.
_Place = tuple[str | None, ...]
# Matches a list of bare values that has a space after a comma.
_SPACED_LIST = re.compile(r'\[(?=[^][{}"]*,\s)[^][{}"]*')
_DIGIT_GROUP = re.compile(r"(?<=\d),\d[\d.]*")


def missing_items(contract: Contract[Any], cut_off: Sequence[str], answer: Any) -> list[Fault]:
    """Return a fault if a list or map in `answer` has fewer items than in a cut-off reply.

    Lists at the same place, such as the lines of each invoice, are counted together.
    """
    graph = checker_of(contract).validator.graph
    kept, least = _Counts(answer, graph.declared), Counter[_Place]()
    for document in (each for text in cut_off for each in _documents(contract, text)):
        # A provider's wrapper, as in `{"value": [...]}`, is taken off only a whole reply.
        is_wrapped = type(document) is dict and len(document) == 1 and () not in kept.maps
        if is_wrapped and graph.declared.isdisjoint(document):
            (document,) = document.values()
        least |= _Counts(document, graph.declared).items
    for place in sorted(least - kept.items, key=len):
        if kept.may_have(place) and (count := kept.items[place]) < _most_items(graph, place):
            path = tuple(map(str, takewhile(lambda step: step is not None, place)))
            message = f"has only {count:,} of the {least[place]:,} items that the cut-off reply had"
            return [Fault(path, "truncated", f"{message}; send them all")]
    return []


def _documents(contract: Contract[Any], text: str) -> list[Any]:
    """Return a reply's first valid document, and the one that was cut off. They may be the same."""
    # In `[1,250.00, 2,300.50`, a comma with no space may be part of a number.
    text = _SPACED_LIST.sub(lambda items: _DIGIT_GROUP.sub("", items[0]), text)
    reader = contract.reader()
    reader.feed(text)
    return [reader.snapshot(), unfinished_shape(text, checker_of(contract).limits.max_depth)]


class _Counts:
    """The items at each place of a document. An object with no declared key counts as a map."""

    def __init__(self, document: Any, declared: frozenset[str]) -> None:
        self.items: Counter[_Place] = Counter()
        self.maps: set[_Place] = set()
        self._records: set[_Place] = set()
        waiting: list[tuple[_Place, Any]] = [((), document)]
        for place, value in waiting:  # The list grows as it is read.
            if type(value) is dict and not declared.isdisjoint(value):
                self._records.add(place)
                waiting += (((*place, key), value[key]) for key in value if key in declared)
            elif type(value) is dict or type(value) is list:
                self.items[place] += len(value)
                if type(value) is dict:
                    self.maps.add(place)
                    value = value.values()
                waiting += (((*place, None), item) for item in value)

    def may_have(self, place: _Place) -> bool:
        """Return false if `place` leads through a map or list where this document has a record.

        The cut-off reply then had the wrong shape, such as misspelt keys.
        """
        steps = enumerate((*place, None))
        return not any(step is None and place[:at] in self._records for at, step in steps)


def _most_items(graph: SchemaGraph, place: _Place) -> float:
    """Return the `maxItems` at a place. A reply that went past it had too many."""
    cursors = Cursors(graph, Cursor).of([graph.root])
    for step in place:
        cursors = list({c for each in cursors for c in each.child(0 if step is None else step)})
    arrays = (cursor for cursor in cursors if cursor.allows("array"))
    return max((min(cursor.settings("maxItems"), default=inf) for cursor in arrays), default=inf)
