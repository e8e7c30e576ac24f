"""Removes reasoning and framing markers from a whole reply, and leaves the text of the answer."""

from __future__ import annotations

import re
from functools import cache

from handrail._core.faults import Fault
from handrail._json.markup import (
    BLOCKS,
    CLOSERS,
    FRAMING,
    MARKERS,
    Markup,
    ReasoningEnd,
    TextCall,
    any_of,
    marker_pattern,
    tags,
)
from handrail._json.parser import ParseError
from handrail._json.source import Source, finish

# Matches a string in the position of a JSON key or value, so that a marker inside it is left alone.
# The string may have single quotes or span lines only after a quoted key or an opening bracket,
# because ordinary prose would otherwise often match.
_JSON_STRING = (
    r"""(?:(?:\A|(?<=[,:]))\s{0,64}+"(?:[^"\\\n]++|\\.)*+"|(?:(?<=[{\[])|(?<=["']:))\s{0,64}+"""
    r"""(?:"(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'))(?=\s*+(?:[,:\]}]|\Z))"""
)
# These tags usually mark reasoning, but a program may also ask for them in an XML answer.
_EVERYDAY_TAGS = tags("thinking", "thought", "reasoning")
# These match the text before and after a marker that is mentioned in a sentence. The first matches
# an unfinished sentence or an opening quote or bracket. The second matches a lower-case word or
# closing punctuation.
_SENTENCE_SO_FAR = re.compile(r"""(?:[^\s.!?>。][ \t]+|(?<!\S)[(*"'“‘]+|[「（])\Z""")
_SENTENCE_CONTINUES = re.compile(r""" +[a-z(]|[.,;:!?)*"'”’]+(?:[\s<]|\Z)|[…」）。，]""")

MARKER_IN_PROSE = Fault(
    (), "ambiguous", "a reasoning tag may be markup or part of the answer; put it in backticks"
)


def strip_markup(text: str, *, is_prose: bool) -> tuple[str, bool]:
    """Return `(the reply without reasoning and framing, whether it has a tool call as text)`.

    A reply with no markup is returned as it is. `is_prose` says that the answer is plain text, not
    JSON. A marker that a sentence only mentions, as in "use <think> to start", is then kept. Raises
    `ParseError` if the reply ends in reasoning, or if it is unclear whether a marker is only
    mentioned.
    """
    source = Source(text, closed=True)
    markup = Markup(source)
    kept: list[str] = []
    own_closers: set[str] = set()  # These tags close XML elements that belong to the answer.
    has_begun = False  # This becomes true once any text other than whitespace has been kept.
    has_call = has_mention = has_reasoned = False
    start = source.pos if finish(markup.read_start()) else 0
    while found := _prose_pattern().search(text, source.pos):
        source.pos, is_quoted = found.start(), bool(markup.fence)
        tag = found[0].lower()
        has_begun = has_begun or bool(text[start : found.start()].strip())
        follows_tag = has_begun and source.before().rstrip().endswith(">")
        if is_prose and tag in _EVERYDAY_TAGS and follows_tag:
            source.pos = found.end()
            own_closers.update(_EVERYDAY_TAGS[tag])
        elif tag in own_closers:
            source.pos = found.end()
        elif is_prose and not is_quoted and _is_mentioned(found, has_mention):
            source.pos, has_mention = found.end(), True
        elif found["marker"]:
            meaning = finish(markup.read(found[0]))
            has_call |= isinstance(meaning, TextCall)
            if not isinstance(meaning, ReasoningEnd) or is_quoted:
                continue
            kept.append(text[start : found.start()])
            if meaning.lone:
                # Treating the tag as a second end of reasoning would drop the start of the answer.
                if is_prose and has_begun and has_reasoned:
                    raise ParseError(MARKER_IN_PROSE)
                kept, has_call, has_begun = [], False, False
            has_reasoned = True
            start = source.pos
        else:
            source.pos = found.end()
            if not found["framing"] or is_quoted or text[found.start() - 1] == "`":
                continue
            kept.append(text[start : found.start()])
            start = source.pos
    return "".join([*kept, text[start:]]).strip() if start else text, has_call


def _is_mentioned(found: re.Match[str], follows_mention: bool) -> bool:
    """Return whether a reasoning or framing marker is only mentioned in a sentence.

    A model writes real markup between sentences. A marker with a sentence on both sides is a
    mention. If a reasoning marker has a sentence on one side only, either reading could be wrong,
    and this raises `ParseError`.
    """
    marker = found[0] if found[0] in MARKERS else found[0].lower()
    if not (found["framing"] or marker in BLOCKS or marker in CLOSERS):
        return False
    text, (start, end) = found.string, found.span()
    if (quote := text[start - 1 : start]) in ("`", '"', "'"):
        if text.startswith(quote, end) or (marker in BLOCKS and quote != "`"):
            return True
        if quote == "`":  # `Markup.read` handles inline code.
            return False
    sentence_so_far = follows_mention or _SENTENCE_SO_FAR.search(text, max(0, start - 8), start)
    follows_sentence = bool(sentence_so_far)
    sentence_continues = bool(_SENTENCE_CONTINUES.match(text, end, end + 64))
    # If the two sides agree, the answer is clear: "use <think> to" has a sentence on both sides and
    # is a mention, and a marker with a sentence on neither side is markup. A framing marker is also
    # taken as markup if the sides disagree.
    if follows_sentence == sentence_continues or found["framing"]:
        return follows_sentence and sentence_continues
    # Lower-case text after an opening tag proves nothing, as reasoning may start with any word.
    if marker in BLOCKS and not follows_sentence:
        return False
    raise ParseError(MARKER_IN_PROSE)


@cache
def _prose_pattern() -> re.Pattern[str]:
    return re.compile(
        f"(?P<marker>{marker_pattern()})|(?P<framing>{any_of(FRAMING)})|{_JSON_STRING}"
    )
