"""Picks the answer among the documents of a reply, or refuses to.

Findings are judged as they come and only the leading ones are kept, so memory does not grow with
their number.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NoReturn

from handrail._contract.checker import Checked, Checker
from handrail._core.faults import Fault, Refused
from handrail._json.fences import ends_in_opened_fence, unfence, wrapping_repairs
from handrail._json.scanner import Document, Reasoned, Stop, Stray, findings, read_whole
from handrail._json.values import same

NO_JSON = Fault((), "no_json", "no JSON was found")
_TWO_ANSWERS = Fault((), "ambiguous", "there is more than one JSON answer; send only the final one")
_TWO_CALLS = Fault((), "ambiguous", "there is more than one set of arguments; make separate calls")
_NESTED = Fault((), "syntax", "the JSON is inside something that is not JSON; send it alone")
_CUT_OFF = Fault((), "truncated", "cut off at the start of a code block")
_ECHO = Fault((), "type", "this is the schema itself; send a value that fits it")

_WRITTEN_KEY = re.compile(
    r"""(?:["'“‘]([^"'“”‘’\n]{1,200}+)["'”’]|(?<![\w$.-])([\w$.-]++))\s{0,8}+[:：=]"""
)
_LEADS_A_MEMBER = re.compile(r"""(?:[,，{\[]|["'”’]\s*[:：])\s*\Z""")
_MORE_MEMBERS = re.compile(r"""\s*,\s*["'][^"'\n]{0,200}["']\s*:""")
_GOES_ON = re.compile(r"""\s{0,64}[,"']""")
_CLOSES_A_STRING = re.compile(r"""(["'])\s*[}\]](?!\1)""")


def echoes_schema(checker: Checker, value: Any) -> bool:
    """Whether a value is the contract's own schema, or that schema with answers written in."""
    if not isinstance(value, dict) or not isinstance(value.get("properties"), dict):
        return False
    if "properties" in checker.declared:
        return bool(value == checker.schema)
    named = value["properties"].keys()
    like_schema = value.get("type") == "object" or "required" in value or "$schema" in value
    return bool(named) and named <= checker.declared and (like_schema or len(value) == 1)


def refuse_echo() -> NoReturn:
    raise Refused(_ECHO)


class Choice:
    verdict: Fault | None

    def __init__(self, checker: Checker, text: str, alone: bool) -> None:
        self.checker = checker
        self.text = text
        self.alone = alone
        self._begin(0)
        for finding in findings(text, checker.limits.max_depth):
            match finding:
                case Document():
                    self._weigh(finding)
                case Stray():
                    self._weigh_stray(finding)
                case Reasoned(end, lone=True):
                    self._begin(end)
                case Reasoned(end):
                    self.answer_start = end
                case Stop(fault):
                    self.verdict = fault

    def _begin(self, offset: int) -> None:
        self.answer_start = offset
        self.valid: tuple[Document, Checked] | None = None
        # The best of the rest: its rank, itself, and its refusal if it has been checked in full.
        self.nearest: tuple[tuple[bool, int], Document, Refused | None] | None = None
        self.verdict = None
        self.others: dict[str, None] = {}
        self.saw_broken = False
        self.searched_to = 0
        self.answer_keys = self.checker.declared

    @property
    def settled(self) -> bool:
        return bool(self.valid or self.verdict)

    def result(self) -> Checked:
        if self.verdict:
            raise Refused(self.verdict)
        if ends_in_opened_fence(self.text):
            raise Refused(_CUT_OFF)
        if self.valid:
            document, (data, snapshot, repairs) = self.valid
            around = wrapping_repairs(self.text[: document.start], self.text[document.end :])
            return data, snapshot, (*around, *repairs, *self.others)
        if self.nearest:
            _, document, refused = self.nearest
            if refused:
                raise refused
            return self._check(document)
        raise Refused(NO_JSON)

    def _check(self, document: Document) -> Checked:
        if document.fault:
            raise Refused(document.fault)
        if echoes_schema(self.checker, document.value):
            refuse_echo()
        delicate = document.delicate or self.checker.keep_digits
        return self.checker.check_parsed(document.value, None, delicate, document.repairs)

    def _weigh(self, document: Document) -> None:
        if self.verdict:
            return
        if isinstance(document.value, str) and not document.fault:
            inner = read_whole(document.value, self.checker.limits.max_depth)
            document.value, document.fault = inner.value, inner.fault
            document.delicate, document.repairs = inner.delicate, ("encoded_twice", *inner.repairs)
        if not document.fault and self._is_nested(document):
            document.fault = _NESTED
        if not document.committed and not document.value and not self._is_all(document):
            return

        earlier = self.valid[0] if self.valid else self.nearest[1] if self.nearest else None
        if (
            earlier
            and not (earlier.fault or document.fault)
            and same(earlier.value, document.value)
        ):
            self.others["repeated_document"] = None
        elif self.alone and earlier and earlier.committed and document.committed:
            self.verdict = _TWO_CALLS
        elif isinstance(checked := self._try(document), tuple):
            self.verdict = _TWO_ANSWERS if self.valid else None
            self.valid = document, checked
            self.answer_keys = self.answer_keys or frozenset(_keys_in(document.value))
        else:
            self._weigh_invalid(document, checked)

    def _try(self, document: Document) -> Checked | Refused | None:
        """Faults are slow to work out, so those of the schema wait until they are wanted."""
        if document.fault or not self.checker.is_valid(document.value):
            return None
        try:
            return self._check(document)
        except Refused as refused:
            return refused

    def _weigh_invalid(self, document: Document, refused: Refused | None) -> None:
        self.others["other_documents"] = None
        self.saw_broken |= document.committed and document.fault is not None
        if document.fault:
            keys = self._keys_written(document.start, document.end)
        else:
            keys = (
                iter(())
                if echoes_schema(self.checker, document.value)
                else _keys_in(document.value)
            )
        related = not self.answer_keys.isdisjoint(keys)
        if self.valid:
            if related or _alike_lists(self.valid[0].value, document.value):
                self.verdict = _TWO_ANSWERS
            return
        rank = (related, document.start if related else document.end - document.start)
        if self.nearest is None or rank >= self.nearest[0]:
            self.nearest = rank, document, refused

    def _weigh_stray(self, stray: Stray) -> None:
        if not self.valid or self.verdict:
            return
        document = self.valid[0]
        if stray.start is None:
            if stray.end and self._closes_around(document, stray.end):
                self.verdict = _NESTED
        elif stray.start < document.start:
            if stray.end:
                self.verdict = _NESTED
        else:
            start, self.searched_to = (
                max(stray.start, self.searched_to),
                stray.end or len(self.text),
            )
            if not self.answer_keys.isdisjoint(self._keys_written(start, self.searched_to)):
                self.verdict = _TWO_ANSWERS

    def _is_nested(self, document: Document) -> bool:
        if _MORE_MEMBERS.match(self.text, document.end):
            return True
        return (document.in_stray or self.saw_broken) and self._follows_a_member(document)

    def _follows_a_member(self, document: Document) -> bool:
        return bool(_LEADS_A_MEMBER.search(self.text, max(0, document.start - 64), document.start))

    def _closes_around(self, document: Document, end: int) -> bool:
        """Whether a bracket that nothing opened shows the document to be part of a larger one."""
        return bool(
            self.saw_broken
            or self._follows_a_member(document)
            or _GOES_ON.match(self.text, document.end)
            or _CLOSES_A_STRING.search(self.text, max(document.end, end - 8), end + 1)
        )

    def _is_all(self, document: Document) -> bool:
        """Whether the brackets that open here are the whole reply, and so no part of any prose."""
        if document.start > len("```jsonc\r\n"):
            return False
        core = unfence(self.text)
        return core.startswith(self.text[document.start]) and core.endswith(("}", "]"))

    def _keys_written(self, start: int, end: int) -> Iterator[str]:
        return (key[1] or key[2] for key in _WRITTEN_KEY.finditer(self.text, start, end))


def _keys_in(value: Any) -> Iterator[str]:
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if type(value) is dict:
            yield from value
            waiting += value.values()
        elif type(value) is list:
            waiting += value


def _alike_lists(a: Any, b: Any) -> bool:
    """Lists of plain values have no keys to share, so they are related by how they start."""
    if type(a) is not list or type(b) is not list or not (a and b):
        return False
    return type(a[0]) is type(b[0]) and type(a[0]) is not dict
