"""The markup that open models write around reasoning and tool calls.

A server normally strips this markup from the text. The markup remains when the server lacks the
parser for a model, or when the model writes it slightly wrong. To support another family of models,
add a row to `FAMILIES`.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from handrail._core.faults import Fault
from handrail._json.parser import ParseError
from handrail._json.source import Reading, Source


class Family(NamedTuple):
    """The markers of one family of models. No marker may be a prefix of another.

    Attributes:
        reasoning: Each marker that opens a reasoning block, with the markers that close it.
        calls: Markers that show a tool call written as text.
        framing: Markers that only delimit a turn or an answer.
    """

    reasoning: dict[str, tuple[str, ...]]
    calls: tuple[str, ...] = ()
    framing: tuple[str, ...] = ()


def tags(*names: str) -> dict[str, tuple[str, ...]]:
    return {f"<{name}>": (f"</{name}>",) for name in names}


_HARMONY_ENDS = ("<|end|>", "<|channel|>final")
FAMILIES = {
    "Qwen": Family(
        tags("think"),
        ("<tool_call>", "</tool_call>", "<function=", "<parameter=", "✿FUNCTION✿"),
        ("<|im_end|>", "<|endoftext|>"),
    ),
    "DeepSeek": Family(
        tags("think"),
        ("<｜tool▁call", "<｜tool▁sep｜>", "<|tool▁call", "<｜DSML｜", "<|DSML|"),
        ("<｜end▁of▁sentence｜>",),
    ),
    "Mistral": Family({"[THINK]": ("[/THINK]",)}, ("[TOOL_CALLS]", "[ARGS]")),
    "Llama": Family(
        {},
        ("<|python_tag|>", "<|python_start|>", "<function="),
        ("<|eot_id|>", "<|eom_id|>", "<|eot|>"),
    ),
    "Gemma": Family(
        {"<|channel>thought": ("<channel|>",), "<unused94>": ("<unused95>",)},
        ("<|tool_call>", "<tool_call|>", "<start_function_call>", "```tool_code", "```tool_call"),
        ("<end_of_turn>", "<turn|>"),
    ),
    "gpt-oss": Family(
        {
            "<|channel|>analysis": _HARMONY_ENDS,
            "<|channel|>commentary<|message|>": _HARMONY_ENDS,
            # A server that drops special tokens leaves only the names of roles and channels.
            "analysis": ("assistantfinal", "assistantcommentary"),
        },
        ("to=functions.", "<|channel|>commentary to=", "<|call|>"),
        ("<|start|>assistant", "<|constrain|>json", "<|message|>", "<|end|>", "<|return|>"),
    ),
    "GLM": Family(
        tags("think"),
        ("<tool_call>", "<arg_key>"),
        ("<|begin_of_box|>", "<|end_of_box|>"),
    ),
    "Kimi": Family(
        {"◁think▷": ("◁/think▷",)} | tags("think"),
        ("<|tool_calls_section_begin|>", "<|tool_call_begin|>", "<|tool_call_argument_begin|>"),
        ("<|im_end|>",),
    ),
    "others": Family(
        tags("thinking", "thought", "reasoning", "seed:think")
        | {"<|START_THINKING|>": ("<|END_THINKING|>",)},
        ("<tool_calls>", "<function_calls>", "<seed:tool_call>", "<minimax:tool_call>"),
    ),
}

BLOCKS = {start: ends for row in FAMILIES.values() for start, ends in row.reasoning.items()}
_CALLS = {marker for row in FAMILIES.values() for marker in row.calls}
FRAMING = {marker for row in FAMILIES.values() for marker in row.framing}
CLOSERS = {end for ends in BLOCKS.values() for end in ends} - FRAMING
MARKERS = {*BLOCKS, *CLOSERS, *_CALLS} - {"analysis"}
# Matches gpt-oss's channel name joined to the first word of a sentence, as in "analysisWe need".
# "analysis" is an ordinary word, so it opens a block only in this form, at the start of the reply.
_BARE_ANALYSIS = r"analysis(?=(?:We|The|They|This|User|I|Need|Let|Okay)\b)"
_FENCE = "```++|~~~++"
# Matches if only indentation precedes the position on its line, as it must for a fence to open.
_LINE_START = re.compile(r"(?:\A|\n)[ \t]*\Z")
# Matches the backticks that open inline code just before a marker, which may then be only quoted.
_INLINE_CODE = re.compile(r"(?:(?:\A|[\s(])`| ```)\Z")
# Matches up to the closing backtick. The length is bounded so that a stream does not wait for long.
_REST_OF_INLINE_CODE = re.compile(r"[^`\n]{0,200}+")
# A search of an unfinished text keeps this many final characters for the next search, because they
# may be the start of a marker.
HELD_BACK = max(map(len, MARKERS))

_CUT_OFF = Fault((), "truncated", "cut off while reasoning, before any answer")
CALL_AS_TEXT = Fault(
    (), "syntax", "this is a tool call written as text, which is not run and is not an answer"
)


def any_of(markers: Iterable[str]) -> str:
    """Return a pattern for these markers. A plain tag, such as `<think>`, may be in any case.

    Each branch of the pattern starts with a distinct literal, which lets `re` skip prose quickly.
    """
    rests: dict[str, list[str]] = {}
    for marker in sorted(markers):
        is_tag = marker[0] == "<" and marker.strip("</>").isalpha()
        rest = re.escape(marker[1:])
        rests.setdefault(re.escape(marker[0]), []).append(f"(?ai:{rest})" if is_tag else rest)
    return "|".join(f"{first}(?:{'|'.join(rest)})" for first, rest in rests.items())


def marker_pattern() -> str:
    """Return the pattern for a marker or a code fence. Pass each match to `Markup.read`."""
    return f"{any_of(MARKERS)}|{_FENCE}"


def marker_start_pattern() -> str:
    """Return a pattern for where a marker or a fence may start in an unfinished text."""
    words = [marker for marker in MARKERS if marker[0].isalpha()]
    signs = {marker[0] for marker in MARKERS if not marker[0].isalpha()} | {"`", "~"}
    starts = [rf"{word[0]}(?:{re.escape(word[1:3])}|{word[1]}?\Z)" for word in words]
    return "|".join(sorted({*starts, *map(re.escape, signs)}))


def unbracketed_pattern() -> str:
    """Return a pattern for the markers that a search for `<` and `[` would miss."""
    return f"{any_of(m for m in MARKERS if m[0] not in '<[')}|{_BARE_ANALYSIS}"


@cache
def _undecided() -> re.Pattern[str]:
    """Return a pattern for an unfinished `[` marker or fence, such as "[TH" or two backticks."""
    starts = {m[:end] for m in MARKERS if m[0] in "[`" for end in range(1, len(m))}
    return re.compile(f"{any_of(starts)}|[`~]{{1,32}}")


@cache
def closer_pattern() -> re.Pattern[str]:
    """Return the pattern for a marker that ends reasoning, even without an opening marker."""
    return re.compile(any_of(CLOSERS))


@cache
def framing_pattern() -> re.Pattern[str]:
    """Return the pattern for a marker that only delimits a turn or an answer."""
    return re.compile(any_of(FRAMING))


@dataclass(slots=True)
class ReasoningEnd:
    """The end of a reasoning block, at the offset `end`.

    If `lone` is true, the block had no opening tag, so all the text before `end` was a draft.
    """

    end: int
    lone: bool


@dataclass(slots=True)
class TextCall:
    """Says that the reply has a tool call written as text, such as `<tool_call>...`."""


class Markup:
    """Reads the markers of one reply. A marker in a code fence or in inline code is only quoted.

    Attributes:
        fence: The code fence that is open, or "".
        pending: In a stream, the meaning of the last marker inside the open fence. It takes effect
            only if the fence never closes.
    """

    def __init__(self, source: Source) -> None:
        self._source = source
        self.fence = ""
        self.pending: ReasoningEnd | TextCall | None = None

    def wait(self) -> Reading[None]:
        """Wait until it is known whether the text at this position is a marker."""
        return self._source.wait_while(_undecided())

    def read_start(self) -> Reading[ReasoningEnd | None]:
        """Skip reasoning that opens the reply with a bare word, as in "analysisWe need"."""
        source = self._source
        while not source.closed and "analysis".startswith(source.text[:8]) and source.length < 14:
            yield
        if not (source.text.startswith("analysis") and re.match(_BARE_ANALYSIS, source.text)):
            return None
        return (yield from self._skip_block("analysis"))

    def read(self, marker: str) -> Reading[ReasoningEnd | TextCall | None]:
        """Move past the marker or fence at this position.

        Return a `ReasoningEnd` or a `TextCall` if the marker means one, and otherwise `None`. An
        opening marker is passed together with its whole reasoning block.
        """
        source = self._source
        before = source.before()
        source.pos += len(marker)
        marker = marker if marker in MARKERS else marker.lower()
        if marker not in MARKERS:
            unquoted = self._toggle_fence(marker[:4], before)
            # Leave the last backtick unread, because it may also quote a bracket after the fence.
            source.pos -= 1
            return unquoted
        if _INLINE_CODE.search(before[-4:]) and (yield from self._skip_inline_code()):
            return None
        # After a space, this is part of a command's usage line.
        if marker == "[ARGS]" and before[-1:].isspace():
            return None
        # Reasoning is skipped even inside a fence, because a draft must never be taken as the
        # answer.
        if marker in BLOCKS:
            return (yield from self._skip_block(marker))
        meaning = TextCall() if marker in _CALLS else ReasoningEnd(source.offset, lone=True)
        if not self.fence:
            return meaning
        if not source.closed:
            self.pending = meaning
        return None

    def _skip_inline_code(self) -> Reading[bool]:
        """Move past the backtick that closes inline code, and return whether there is one."""
        source = self._source
        yield from source.wait_while(_REST_OF_INLINE_CODE)
        end = _REST_OF_INLINE_CODE.match(source.text, source.pos).end()  # type: ignore[union-attr]
        if is_closed := source.text.startswith("`", end):
            source.pos = end + 1
        return is_closed

    def _toggle_fence(self, fence: str, before: str) -> ReasoningEnd | TextCall | None:
        """Open or close a code fence. `before` is the text just before it.

        Return `pending` if the earlier fence turns out never to have closed, because the marker in
        it was then not quoted. Otherwise return `None`.
        """
        source, unquoted = self._source, None
        if self.fence:
            if not fence.startswith(self.fence):
                return None
            pending, self.pending, self.fence = self.pending, None, ""
            if source.closed or not source.text[source.pos : source.pos + 1].isalnum():
                return None
            # A fence that names a language opens a new block, so the earlier fence never closed.
            unquoted = pending
        if _LINE_START.search(before):
            # A fence that never closes may be part of a draft, so markers after it still count.
            following = re.compile(rf"{fence}{fence[0]}*+(\w?)").search(source.text, source.pos)
            if not source.closed or (following and not following[1]):
                self.fence = fence
        return unquoted

    def _skip_block(self, start: str) -> Reading[ReasoningEnd | None]:
        source = self._source
        end = yield from source.find(_block_end(start, self.fence), HELD_BACK)
        if end is None:
            raise ParseError(_CUT_OFF)
        if end[0] == self.fence:
            return None
        source.pos = end.end()
        return ReasoningEnd(source.offset, lone=False)


@cache
def _block_end(start: str, fence: str) -> re.Pattern[str]:
    return re.compile(any_of({*BLOCKS[start], fence} - {""}))
