"""From a reply's text to a checked value, by the shortest route that is safe."""

from __future__ import annotations

from typing import Any

from handrail._contract.checker import Checked, Checker, Repairs
from handrail._contract.select import NO_JSON, Choice, echoes_schema, refuse_echo
from handrail._core.faults import Fault, Refused
from handrail._json.fast import encode_text, load
from handrail._json.fences import BLANK, only_candidate, unfence, wrapping_repairs
from handrail._json.respelling import respell
from handrail._json.scanner import OPENERS, Document, read_whole


def read(checker: Checker, text: str, repair: bool, alone: bool = False) -> Checked:
    """With `alone`, as for a tool's arguments, any second and different document is ambiguous."""
    limits = checker.limits
    raw = encode_text(text, limits.max_bytes)
    repairs: Repairs = ()
    if repair and text[:1] not in '{["' and (span := only_candidate(text)):
        start, end = span
        raw = text[start:end].encode()
        repairs = wrapping_repairs(text[:start], text[end:])
    loaded = load(raw, limits.max_depth, checker.keep_digits)
    if not repair:
        if loaded is None:
            return _read_strictly(checker, text)
        return checker.check_parsed(loaded[0], raw, loaded[1], repairs)
    if loaded is None and (respelt := respell(raw)):
        raw, repairs = respelt[0], repairs + respelt[1]
        loaded = load(raw, limits.max_depth, checker.keep_digits)
    if loaded is None or type(loaded[0]) is str:
        return _read_leniently(checker, text, alone)
    value, delicate = loaded
    if type(value) is dict and "properties" in value and echoes_schema(checker, value):
        refuse_echo()
    return checker.check_parsed(value, raw, delicate, repairs)


def _read_strictly(checker: Checker, text: str) -> Checked:
    if not text.strip(BLANK):
        raise Refused(NO_JSON)
    document = read_whole(text, checker.limits.max_depth, lenient=False)
    if slips := [name for name in document.repairs if name != "repeated_key"]:
        raise Refused(Fault((), "syntax", f"not plain JSON: it has {slips[0].replace('_', ' ')}"))
    return _accept(checker, document, document.repairs)


def _read_leniently(checker: Checker, text: str, alone: bool) -> Checked:
    if checked := _lone_scalar(checker, text, 0):
        return checked
    choice = Choice(checker, text, alone)
    if choice.answer_start and not choice.settled:
        checked = _lone_scalar(checker, text, choice.answer_start)
    return checked or choice.result()


def _lone_scalar(checker: Checker, text: str, start: int) -> Checked | None:
    """A string, number or literal counts only where it is the whole answer."""
    core = unfence(text[start:])
    if not core or core[0] in OPENERS:
        return None
    document = read_whole(core, checker.limits.max_depth)
    if isinstance(document.value, dict | list) or _is_prose(checker, core, document):
        return None
    at = text.rindex(core, start)
    repairs = (*wrapping_repairs(text[:at], text[at + len(core) :]), *document.repairs)
    if _is_encoded(document.value) and not document.fault and not checker.is_valid(document.value):
        document = read_whole(document.value, checker.limits.max_depth)
        repairs = (*repairs, "encoded_twice", *document.repairs)
        if echoes_schema(checker, document.value):
            refuse_echo()
    return _accept(checker, document, tuple(dict.fromkeys(repairs)))


def _is_prose(checker: Checker, core: str, document: Document) -> bool:
    """Whether a text that starts like a scalar is better searched for a document."""
    if document.fault and document.fault.kind == "truncated":
        may_be_the_answer = not any(opener in core for opener in OPENERS) or checker.is_valid(core)
        return not (core.startswith('"') and may_be_the_answer)
    return document.end < len(core) or "comments" in document.repairs


def _is_encoded(value: Any) -> bool:
    return isinstance(value, str) and value.lstrip().startswith(("{", "["))


def _accept(checker: Checker, document: Document, repairs: Repairs) -> Checked:
    if document.fault:
        raise Refused(document.fault)
    return checker.check_parsed(
        document.value, None, document.delicate or checker.keep_digits, repairs
    )
