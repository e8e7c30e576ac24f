"""Rewrites a regular expression that JavaScript or Python takes, but the validator does not.

The validator's engine is stricter than both about escapes, braces and character classes. Only the
pattern's spelling changes here, so matching still has that engine's limit on backtracking.
"""

from __future__ import annotations

import re
import unicodedata
from contextlib import suppress
from functools import lru_cache

import jsonschema_rs

from handrail._schema.graph import Node, SchemaGraph, copy_json, pointers

# The engine reads these escapes as word boundaries, but JavaScript and Python as "<" and ">".
MISREAD = re.compile(r"\\[<>]")

_ESCAPE = (
    r"\\(?:[pPN]\{[^}]*\}|u\{[0-9a-fA-F]+\}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|x[0-9a-fA-F]{2}"
    r"|c[A-Za-z]|k<[^>]+>|0[0-7]{0,2}|[1-3][0-7]{2}|.)"
)
_HIGH, _LOW = r"\\u[dD][89abAB][0-9a-fA-F]{2}", r"\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_TOKEN = re.compile(
    rf"(?P<pair>(?P<high>{_HIGH}|\[(?:{_HIGH}-?)+\])(?P<low>{_LOW}|\[(?:{_LOW}-?)+\]))"
    rf"|(?P<escape>{_ESCAPE})"
    r"|(?P<set>\[\^?(?:\](?=(?:\\.|[^\\\[\]])*\]))?(?:\\.|[^\\\]])*\])"
    r"|(?P<comment>\(\?#[^)]*\))|\(\?P=(?P<reference>\w+)\)|\(\?(?P<flags>[aimsux]+)(?=[):])"
    r"|(?P<count>\{(?:[0-9]+,?[0-9]*|,[0-9]*)\})|.",
    re.DOTALL,
)
_MEMBER = re.compile(rf"{_HIGH}{_LOW}|{_ESCAPE}|.", re.DOTALL)
_CLASS_ESCAPE = re.compile(r"\\([dDsSwW]|[pP]\{.*)")
_CONTROLS = {"a": 7, "b": 8, "t": 9, "n": 10, "v": 11, "f": 12, "r": 13}
_ANYTHING = r"\x00-\U0010FFFF"


def respelt(schema: Node | bool) -> tuple[Node | bool, dict[str, str]]:
    """Return (a copy of `schema` with usable patterns, {rewritten pattern: original})."""
    graph = SchemaGraph(copy_json(schema))
    written: dict[str, str] = {}

    def respell(pattern: str) -> str:
        if (new := usable(pattern)) != pattern:
            written[new] = pattern
        return new

    targets = [(node, graph.target(node)) for node in graph.nodes if "$ref" in node]
    for node in graph.nodes:
        if isinstance(node.get("pattern"), str):
            node["pattern"] = respell(node["pattern"])
        if isinstance(by_pattern := node.get("patternProperties"), dict):
            renamed: Node = {}
            node["patternProperties"] = renamed
            for pattern, rule in by_pattern.items():
                new = respell(pattern)
                renamed[new] = {"allOf": [renamed[new], rule]} if new in renamed else rule
    places = pointers(graph.root)
    # A reference may have pointed through a `patternProperties` key that was just renamed.
    for node, target in targets:
        if isinstance(target, dict) and graph.target(node) is not target:
            node["$ref"] = places[id(target)]
    return graph.root, written


@lru_cache(1024)
def usable(pattern: str) -> str:
    """Return `pattern` in the validator's syntax, or unchanged if it cannot be rewritten."""
    if _compiles(pattern) and not MISREAD.search(pattern):
        return pattern
    with suppress(ValueError, KeyError):
        new = _TOKEN.sub(_respell_token, pattern)
        # The validator allows atomic groups and conditions only beside a lookaround.
        return next(filter(_compiles, (new, f"(?=){new}")), pattern)
    return pattern


def _compiles(pattern: str) -> bool:
    try:
        jsonschema_rs.validator_for({"pattern": pattern})
    except ValueError:
        return False
    return True


def _respell_token(token: re.Match[str]) -> str:
    text = token[0]
    if token["pair"]:  # JavaScript writes a character beyond U+FFFF as two surrogates.
        highs, lows = (_members(token[half].strip("[]"))[0] for half in ("high", "low"))
        return _set(
            [
                (_joined(high, low), _joined(high, last_low))
                for first, last in highs
                for high in range(first, last + 1)
                for low, last_low in lows
            ]
        )
    if token["set"]:
        is_negated = text[1] == "^"
        return _set(*_members(text[1 + is_negated : -1]), is_negated)
    if token["escape"]:
        if _CLASS_ESCAPE.match(text) or re.fullmatch(r"\\([AbBz1-9]|k<.*)", text):
            return text
        return r"\z" if text == r"\Z" else _set([(_code(text),) * 2])
    if token["comment"]:
        return ""
    if token["reference"]:
        return rf"\k<{token['reference']}>"
    if token["flags"]:  # `\w` and `\d` are ASCII already, and "u" changes nothing.
        return "(?" + "".join(dict.fromkeys(token["flags"].replace("a", "u")))
    if token["count"]:
        return text.replace("{,", "{0,")
    return f"\\{text}" if text in "{}]" else text


def _members(inside: str) -> tuple[list[tuple[int, int]], str]:
    r"""Return (code point ranges, class escapes) for the text inside a set's brackets.

    For example, `a-c\w` gives the ranges `[(97, 99)]` and the escapes `\w`.
    """
    waiting = _MEMBER.findall(inside)[::-1]
    ranges, classes = [], ""
    while waiting:
        members = [waiting.pop()]
        if len(waiting) > 1 and waiting[-1] == "-":
            members += waiting.pop(), waiting.pop()
        # Next to a class such as `\w`, a hyphen is literal and makes no range.
        if any(map(_CLASS_ESCAPE.match, members)):
            classes += "".join(filter(_CLASS_ESCAPE.match, members))
            ranges += [(_code(m),) * 2 for m in members if not _CLASS_ESCAPE.match(m)]
        else:
            ranges.append((_code(members[0]), _code(members[-1])))
    return ranges, classes


def _code(member: str) -> int:
    """Return the code point of a character or an escape."""
    if len(member) <= 2 and not re.fullmatch(r"\\[0-7]", member):
        return _CONTROLS.get(member[1:], ord(member[-1]))
    kind, rest = member[1], member[2:].strip("{}")
    if kind == "N":
        return ord(unicodedata.lookup(rest))
    if kind == "c":
        return ord(rest) % 32
    if "\\" in rest:
        return _joined(int(rest[:4], 16), int(rest[6:], 16))
    return int(member[1:], 8) if kind.isdigit() else int(rest, 16)


def _joined(high: int, low: int) -> int:
    return 0x10000 + (high - 0xD800) * 0x400 + low - 0xDC00


def _set(ranges: list[tuple[int, int]], classes: str = "", is_negated: bool = False) -> str:
    """Return the regex `[...]` that matches the code point `ranges` and the escapes `classes`.

    A high surrogate in a range stands for every character whose UTF-16 form starts with it.
    """
    for first, last in ranges:
        if first > last:
            raise ValueError("a range is out of order")
        parts = [(first, min(last, 0xD7FF)), (max(first, 0xE000), last)]
        parts.append((_joined(max(first, 0xD800), 0xDC00), _joined(min(last, 0xDBFF), 0xDFFF)))
        classes += "".join(f"\\U{a:08X}-\\U{b:08X}" for a, b in parts if a <= b)
    if not classes:
        classes, is_negated = _ANYTHING, not is_negated
    return f"[{'^' * is_negated}{classes}]"
