"""The rule `origin`, which asks where a value in the arguments came from."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from typing import Any, Self

from handrail._core.errors import DefinitionError
from handrail._journal.calls import Row
from handrail._journal.database import from_json_column
from handrail._journal.history import History, Mark
from handrail._json.values import same
from handrail._policy.context import JudgedCall
from handrail._policy.rules.base import Answer, NamedTool, ReadyMadeRule, Rename, Review
from handrail._policy.rules.names import check_argument, find_tools, is_named, read_names
from handrail._policy.rules.values import has_succeeded, permits
from handrail._schema.graph import Node
from handrail._schema.shape import SECRET_MASK, Shape

# Only these schemes may be added to a value, or dropped from it.
_LEADING = re.compile(r"https?://", re.IGNORECASE)
_TRAILING = re.compile(r"(?<![\w+.-])https?://\Z", re.IGNORECASE)
_WORD = re.compile(r"[a-z0-9]+")
# Chinese, Japanese and Thai are written without spaces, and Korean puts none before a particle. So
# their letters do not extend a token.
_LETTER = r"(?:(?![\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3])[\w\u0300-\u036f])"
# Between letters, these join the parts of one address, URL, id or number.
_JOINERS = r"[.@/\\+\-'\u2019=%&?~#\u00ad\u200b-\u200d\u2060]"
# An ellipsis joins nothing, and neither does a label such as `order=` that begins a word.
_BREAK_ON_LEFT = re.compile(r"(?:\.\.\.|(?<![^\s(,;])[\w-]{1,30}=['\u2019]?)\Z")
# These match text beside a value that makes the value only part of a longer token.
_CONTINUES_LEFT = re.compile(rf"(?:{_LETTER}{_JOINERS}*|@)\Z")
_CONTINUES_RIGHT = re.compile(rf"(?!['\u2019]s\b|\.\.\.)(?:{_JOINERS}*{_LETTER}|:[0-9])")
# A sign, a part of a path or a scheme just before a value makes it another value.
_QUALIFIES = re.compile(
    r"(?:[/\\#+~!\u2212-]|(?<![\w.])\.|\b(?:mailto|tel|sms|sip|file|data|urn|blob|magnet):)\Z",
    re.IGNORECASE,
)
# Before a value that starts like a path, only these leave it whole.
_OPENS = re.compile(r"(?:\A|[\s\"'`(\[<=,;\u2018\u201c\u00ab]|[^\x00-\x7f]|\w\w:|\.\.\.)\Z")
# A further step of a path, or a glob.
_GOES_DEEPER = re.compile(r"/*[*\[{]|/+(?:\.\.|[^\s/\"'`)\]>.,;:!?\u2019\u201d\u3002])|\\|\.[*{\[]")
_QUOTES = ('"', "'", "`", "\u201c", "\u2018")
# With four digits on each side of a comma, as in "1001,1002", the text is a list and not a number.
_WITHIN_A_NUMBER = re.compile(r"[0-9](?::|(?!(?<=[0-9]{4}),[0-9]{4}),)[0-9]")
_NEARBY = 48  # This many characters are examined on each side of a value.


class Origin(ReadyMadeRule):
    def __init__(self, path: str, user: bool, results: object) -> None:
        if not (isinstance(path, str) and all(path.split("."))):
            raise DefinitionError('rules.origin takes a dotted path, such as "to" or "to.address"')
        if not isinstance(user, bool) or not isinstance(results, Mapping | None):
            raise DefinitionError("rules.origin takes user=True or False, and a dict as results")
        self.name = f"origin({path})"
        self._path, self._user = path.split("."), user
        self._results = {
            tool: [
                field.split(".") if field else []
                for field in read_names("origin", "paths", fields, may_be_empty=True)
            ]
            for tool, fields in (results or {}).items()
        }
        self.named_tools = read_names("origin", "tools", self._results)
        if not (self.named_tools or user):
            raise DefinitionError("rules.origin needs a source: user=True, or results")

    @property
    def _review(self) -> Review:
        sources = ["the user"] * self._user + [f"a result of {tool}" for tool in self._results]
        path = ".".join(self._path)
        return Review(f"The argument {path!r} did not come from {' or '.join(sources)}.")

    def renamed(self, rename: Rename) -> Self:
        rule = copy(self)
        rule._results = {}
        for name, paths in self._results.items():
            for new in rename(name):
                rule._results.setdefault(new, []).extend(paths)
        rule.named_tools = list(rule._results)
        return rule

    def check_arguments(self, tool: NamedTool) -> None:
        check_argument(self.name, tool, self._path)

    def check_tools(self, tools: Sequence[NamedTool]) -> None:
        find_tools(self.name, self._results, tools)

    def judge(self, call: JudgedCall, history: History | None) -> Answer:
        assert history is not None
        texts = None
        for value in set(_chosen_values(call.shape, call.args, self._path, call.shape.root)):
            if value == SECRET_MASK:
                return self._review
            if self._results and history.has(self._measure, (call.connection, value)):
                continue
            if texts is None:
                texts = [said.text for said in history.texts()] if self._user else []
            if not any(_has_token(text, value) for text in texts):
                return self._review
        return True

    def _measure(self, call: Row) -> Iterator[tuple[Hashable, Mark]]:
        """Yield the values in a call's result that count as an origin for later arguments."""
        paths = [
            path
            for tool in self._results
            if is_named(call.tool, [tool])
            for path in self._results[tool]
        ]
        if has_succeeded(call) and paths:
            data = from_json_column(call.data)
            sent = _Echoes(text.casefold() for text in _all_texts(from_json_column(call.args)))
            # An MCP server's structured result is an object, so SDKs put a list under "result".
            if isinstance(data, dict) and data.keys() == {"result"}:
                paths += [["result", *path] for path in paths]
            mark = Mark(0, call.number)
            for value in {value for path in paths for value in _values_at(data, path)}:
                if not sent.hold(value.casefold()):
                    yield from permits(call, value, mark)


class _Echoes:
    """The texts that a call was sent, indexed so that each value is sought in few of them."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._text = "\n".join(texts)
        self._words: dict[str, list[int]] = defaultdict(list)
        for word in _WORD.finditer(self._text):
            self._words[word[0]].append(word.start())

    def hold(self, value: str) -> bool:
        words = [(self._words.get(word[0], []), word.start()) for word in _WORD.finditer(value)]
        if not words:
            return _has_token(self._text, value)
        places, offset = min(words, key=lambda word: len(word[0]))
        starts = (place - offset for place in places if place >= offset)
        return any(
            self._text.startswith(value, start) and _stands_alone(self._text, value, start)
            for start in starts
        )


def _chosen_values(
    shape: Shape, value: Any, path: Sequence[str], schemas: Sequence[Node]
) -> Iterator[str]:
    """Yield what the model chose at or under `path` in the arguments, as the text that is compared.

    That includes the keys of a mapping, and a plain value that stands in place of an object on the
    path. It leaves out a default, which the program chose.
    """
    if any("default" in node and same(node["default"], value) for node in schemas):
        return
    if isinstance(value, list):
        for item in value:
            yield from _chosen_values(shape, item, path, schemas)
    elif isinstance(value, dict):
        for key, item in value.items():
            if not (path or any(key in node.get("properties", ()) for node in schemas)):
                yield from _values_at(key, [])
            if not path or path[0] in (key, "*"):
                yield from _chosen_values(shape, item, path[1:], shape.under(schemas, key))
    else:
        yield from _values_at(value, [])


def _all_texts(value: Any) -> Iterator[str]:
    """Yield every key and value in `value`, as the text that is compared."""
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        for item in value:
            yield from _all_texts(item)
    else:
        yield from _values_at(value, [])


def _values_at(value: Any, path: Sequence[str]) -> Iterator[str]:
    """Yield each value at or under `path`, as the text that is compared. Empty ones are skipped."""
    if isinstance(value, list):
        for item in value:
            yield from _values_at(item, path)
    elif isinstance(value, dict):
        for key, item in value.items():
            if not path or path[0] in (key, "*"):
                yield from _values_at(item, path[1:])
    elif not path and value is not None and value != "":
        yield _normalized(value)


def _normalized(value: object) -> str:
    if not isinstance(value, str):
        return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value)
    prefix = _LEADING.match(value)
    text = value[prefix.end() :] if prefix else value
    is_url = prefix is not None or "." in text.partition("/")[0]
    return (text.removesuffix("/") if is_url else text) or value


def _has_token(text: str, value: str) -> bool:
    """Return whether `value` occurs in `text` other than as part of a longer token."""
    start = text.find(value)
    while start >= 0 and not _stands_alone(text, value, start):
        start = text.find(value, start + 1)
    return start >= 0


def _stands_alone(text: str, value: str, start: int) -> bool:
    end = start + len(value)
    before = _TRAILING.sub("", text[max(0, start - _NEARBY) : start])
    after = text[end : end + _NEARBY]
    return not (
        (_CONTINUES_LEFT.search(before) and not _BREAK_ON_LEFT.search(before))
        or _CONTINUES_RIGHT.match(after)
        or (start > 1 and _WITHIN_A_NUMBER.match(text, start - 2))
        or _WITHIN_A_NUMBER.match(text, end - 1)
        or (not value.isascii() and _touches_a_letter(before, value, after))
        or _is_part_of_more(before, value, after)
    )


def _is_part_of_more(before: str, value: str, after: str) -> bool:
    """Return whether a value has lost a sign or a scheme, or is only a part of a path."""
    if stars := len(before) - len(before.rstrip("*")):  # They may be Markdown's emphasis.
        if not after.startswith("*" * stars) or (stars == 1 and value[0] in "./\\"):
            return True
        before, after = before[:-stars], after[stars:]
    if value.isdecimal():
        before = before.removesuffix("#")  # There it only says "number".
    if _QUALIFIES.search(before) or _GOES_DEEPER.match(after):
        return True
    if value[0] in "/\\." and not _OPENS.search(before):
        return True
    # A path in quotes may hold spaces, and so ends only at its closing quote.
    is_path = "/" in value or "\\" in value
    return is_path and before[-1:] in _QUOTES and after.lstrip("/")[:1] == " "


def _touches_a_letter(before: str, value: str, after: str) -> bool:
    """Return whether a value in a script without spaces may be part of a longer word."""
    edges = before[-1:] + value[0], value[-1] + after[:1]
    return any(len(e) == 2 and e.isalpha() and not any(map(str.isascii, e)) for e in edges)
