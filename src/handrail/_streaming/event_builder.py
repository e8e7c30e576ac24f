"""Turns the parser's steps through one document into events and a snapshot."""

from __future__ import annotations

import marshal
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from itertools import repeat
from typing import Any

from handrail._core.faults import Fault, Path, Refused
from handrail._json.strings import GrowingString
from handrail._streaming.early_check import Alternative
from handrail._streaming.events import Delta, Event, Invalid, Item, Value

ItemCheck = Callable[[Any], Any]  # Returns the typed item of a list, or raises `Refused`.

_LONGEST_CHOICE = 200  # How much of a growing string is compared with an enum's choices.


@dataclass(slots=True)
class _Open:
    """An unfinished object, array or string, and the forms that it may still take."""

    path: Path
    value: Any
    forms: list[Alternative]
    key: str = ""


class EventBuilder:
    """A parser's listener. It is silent until the brackets hold something: `[` is also prose."""

    def __init__(
        self,
        forms: list[Alternative],
        items: ItemCheck | None,
        leading: bool,
        begin: Callable[[EventBuilder], list[Event]],
        sure: bool,
    ) -> None:
        self._root_forms = forms
        self._items = items
        self._leading = leading
        self._begin = begin
        self.sure = sure  # That this is a document, and not text inside a string.
        self._waiting: Any = None  # The root, while it is still empty.
        self._events: list[Event] = []
        self._stack: list[_Open] = []
        self._string: GrowingString | None = None
        self._length = 0
        self._start = ""
        self._root: Any = None
        self._begun = False
        self.faults: tuple[Fault, ...] = ()
        self.closed = False

    def snapshot(self) -> Any:
        snapshot = marshal.loads(marshal.dumps(self._root))  # The quickest exact copy.
        if self._string is None:
            return snapshot
        top = self._stack[-1]
        top.value[:] = ["".join(top.value)]
        if not top.path:
            return top.value[0]
        parent = snapshot
        for step in top.path[:-1]:
            parent = parent[step]
        _attach(parent, top.path[-1], top.value[0])
        return snapshot

    def opened(self, container: Any) -> None:
        if not self._begun and self._waiting is None:
            self._waiting = type(container)()
        else:
            self._wake()
            self._open(type(container)())

    def keyed(self, key: str) -> None:
        self._wake()
        top = self._stack[-1]
        top.key = key
        self._narrow(top, Alternative.check_member, key)

    def grew(self, piece: str, quote: str) -> None:
        if self._string is None:
            self._wake()
            self._stack.append(self._enter([]))
            self._narrow(self._stack[-1], Alternative.check_start, "")
            self._string, self._length, self._start = GrowingString(quote), 0, ""
        if text := self._string.extend(piece):
            top = self._stack[-1]
            top.value.append(text)
            self._length += len(text)
            self._events.append(Delta(top.path, text))
            if len(top.forms) != 1 or top.forms[0].limits_growth:
                self._start = (self._start + text)[:_LONGEST_CHOICE]
                self._narrow(top, Alternative.check_partial_string, (self._start, self._length))

    def finished(self, value: Any) -> None:
        self._wake()
        if isinstance(value, (dict, list)):
            done = self._stack.pop()
        else:
            done = self._finish_scalar(float(value) if type(value) is Decimal else value)
        self._narrow(done, Alternative.check_end, done.value)
        if not self.faults:
            self._events.append(Value(done.path, done.value))
        if not self._stack:
            self.closed = True
            return
        parent, step = self._stack[-1], done.path[-1]
        if len(parent.forms) > 1 and done.forms:  # A tag picks a union's branch for what follows.
            fitting = set(done.forms)
            parent.forms = [
                form for form in parent.forms if not fitting.isdisjoint(form.child(step))
            ]
        if self._items and len(done.path) == 1 and isinstance(step, int) and not self.faults:
            self._check_item(self._items, step, value)

    def faulted(self, fault: Fault) -> None:
        self._wake()
        self._fail(fault)

    def _wake(self) -> None:
        if not self._begun:
            self._begun = True
            self._events = self._begin(self)
            if self._waiting is not None:
                self._open(self._waiting)

    def _enter(self, value: Any) -> _Open:
        if not self._stack:
            return _Open((), value, self._root_forms)
        parent = self._stack[-1]
        step: str | int = parent.key
        if type(parent.value) is list:
            step = len(parent.value)
            self._narrow(parent, Alternative.check_member, step)
        if len(parent.forms) == 1:
            forms = parent.forms[0].child(step)
        else:
            forms = list(dict.fromkeys(c for form in parent.forms for c in form.child(step)))
        return _Open((*parent.path, step), value, forms)

    def _place(self, entered: _Open) -> None:
        if self._stack:
            _attach(self._stack[-1].value, entered.path[-1], entered.value)
        else:
            self._root = entered.value

    def _open(self, empty: Any) -> None:
        entered = self._enter(empty)
        self._place(entered)
        self._stack.append(entered)
        self._narrow(entered, Alternative.check_start, empty)

    def _finish_scalar(self, value: Any) -> _Open:
        done, sent = (self._stack.pop(), self._length) if self._string else (self._enter(value), 0)
        done.value, self._string = value, None
        self._place(done)
        if isinstance(value, str) and value[sent:]:
            self._events.append(Delta(done.path, value[sent:]))
        return done

    def _narrow(
        self, place: _Open, check: Callable[[Alternative, Any], Fault | None], news: Any
    ) -> None:
        forms = place.forms
        if len(forms) == 1 and check(forms[0], news) is None:
            return
        verdicts = list(map(check, forms, repeat(news)))
        place.forms = [form for form, fault in zip(forms, verdicts, strict=True) if not fault]
        if forms and not place.forms:
            fault = min(filter(None, verdicts), key=lambda fault: fault.kind == "type")
            self._fail(Fault((*place.path, *fault.path), fault.kind, fault.message))

    def _check_item(self, items: ItemCheck, index: int, value: Any) -> None:
        try:
            self._events.append(Item(index, items(value)))
        except Refused as refused:
            self._fail(*(Fault((index, *f.path), f.kind, f.message) for f in refused.faults))
        except Exception:  # The user's validator crashed. The final result will say so.
            self._items = None

    def _fail(self, *faults: Fault) -> None:
        if not self.faults:
            self.faults = faults
            if self.sure:
                self._events.append(Invalid(faults, self._leading))


def _attach(parent: Any, step: str | int, value: Any) -> None:
    if type(parent) is list:
        parent.append(value)
    else:
        parent[step] = value
