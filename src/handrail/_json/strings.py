r"""Decides what the backslashes in a string mean.

A string with an escape that JSON lacks, such as `\d`, was written without escaping, so its
backslashes stay. The hard case is a JSON escape in the same string: `\n` is a line break in prose
with LaTeX, but two characters in a path or a pattern. The rest of the string must show which it is,
or the string is refused.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from handrail._json import latex
from handrail._json.values import NOT_UNICODE

_MEANINGS = {'"': '"', "\\": "\\", "/": "/", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
# Matches an escape. It includes a lower-case letter after `\b`, `\f`, `\r` or `\t`, because the two
# may start a LaTeX command such as `\beta`.
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|[bfrt][a-z]|.)", re.DOTALL)
_LATEX_STARTS = {start + chr(letter) for start in "bf" for letter in range(ord("a"), ord("z") + 1)}

# Patterns for unescaped strings. They are rarely needed, so `re` compiles them on first use.
# This one matches an escape that JSON lacks.
_IMPOSSIBLE = r"""\\(?!["'/\\bfnrt]|u[0-9a-fA-F]{4})"""
_WHITESPACE_OR_UNICODE = r"\\(?:[nrt](?![a-z])|u[0-9a-fA-F]{4})"
# Matches escapes with both a JSON and a LaTeX reading: `\n` before a letter, or an umlaut's `\"`.
_NEWLINE_OR_UMLAUT = rf"""\\(?!{latex.N_COMMAND})n[a-z]|[A-Za-z]\\"[aeiou{{]|\{{\\"[A-Za-z]\}}"""
# Matches a sign that a `\'` may be meant as written: LaTeX's accent, as in `Caf\'e` but not in the
# elision `qu\'il`, a drive's root, or a quote that opens a string of code, as in `'it\'s'`.
_MEANT_APOSTROPHE = (
    r"\\'\{|:\\'|(?<![\w\\])'"
    r"|(?<=[^\W\d]{2})(?<![Qq]u)(?<!ll)(?<!\b[Uu]n)(?<!\b[Mm]a)\\'[aeiou]"
)
_NUL = r"\\u0000"
# Matches a Latin-1 character whose escape has two zeros too many, as `\u0000fc` for `\u00fc`. A
# capital does not count after a small letter or a digit, where `\u0000data` is likelier.
_MANGLED_ACCENT = (
    rf"(?:{_NUL}(?i:e[0-9a-f]|f[0-9a-d]|df|b[0f]|a[03])|(?<![a-z0-9]){_NUL}(?i:[cd][0-9a-f]))"
    r"(?![0-9]{2})"
)
# Matches a folder that starts with an escape, as in `C:\temp`, if the rest of its name is no word.
# Any other, as in `D:\nnone`, may be the line after a label.
_FOLDER = (
    r"(?<=[A-Za-z]:\\)(?:r[a-z]|test(?![ -])s?\b"
    r"|(?:te?mp|template|tool|new|note|nginx|node_module)s?(?![^\W\d_]))"
)
_PATH_OF_ESCAPES = rf"(?:(?<!\w)|\\n)[A-Za-z]:\\{_FOLDER}"
# Matches what follows the backslash of every escape that makes a well-formed string doubtful.
DOUBTFUL_ESCAPE = rf"[bf][a-z]|u0000[a-fA-F]|{_FOLDER}|{latex.COMMAND_AS_ESCAPE}"
_PYTHON_ESCAPE = r"\\(?:x[0-9a-fA-F]{2}|U00[01][0-9a-fA-F]{5})"
# Matches a sign of a Windows path: a drive, `.` or `..`, a variable or a registry key before a
# backslash, or a folder named x64 or x86.
_PATH = r"(?<![\w\\])(?:[A-Za-z]:|\.\.?|%\w+%|HK[A-Z_]+)\\(?!n\W)[\w$]|\w\\x(?:64|86)\b"
_CHARACTER_CLASS = r"\\[dsw](?![a-z]{2})|\\[pP]\{"
# Matches syntax that is typical of a regular expression.
_PATTERN = rf"{_CHARACTER_CLASS}|\\[DSWb](?![a-z])|\\[.+?]|\[[\\^]|\(\?|[].][*+]|\w-\w\]|\A\^"
_LATEX = r"(?s:\A(?:(?=.*?\\\().*?\\\)|(?=.*?\\\[).*?\\\]))|\\[a-z]{3,20}+(?:[{^]|_\{)|\\\n"
_MARKDOWN = r"\\\*| \\[%&#]| \\\$(?![A-Z_{(])"  # `\$HOME` is shell syntax, so it is excluded.
_LATEX_OR_MARKDOWN = (
    rf"{_LATEX}|{_MARKDOWN}|[ $({{=]\\[A-Za-z]{{2,20}}+(?![\w\\.])|\\(?:cdot|times) "
)
# Matches a JSON escape in a position that suggests a `sed` script or a relative path.
_ESCAPE_IN_CODE = r"/\\[nrt]|\\[nrt]/|\w\\\w++\\[rt]\w"
_THREE_WORDS = r"[^\W\d] [^\W\d]{2,20}+ [^\W\d]"
# Matches whitespace escapes where prose would break a line: after a sentence, or before a paragraph
# or a list item.
_LINE_BREAK = r"(?:(?<=\w\w[.:!?]) ?|(?=\\n\\n|\\n[-*] ))(?:\\[nrt]){1,9}+(?![\\a-z])"
# Matches text that JSON reads as a control character, but a person as a path or as LaTeX.
_MAY_BE_UNESCAPED = re.compile(r"\A[A-Za-z]:\\[nrt]\w|(?<!\\)\\neq\b")

# Matches the prefix of a string whose meaning no later character can change, provided that the
# string contains a space.
_SETTLED = (
    r"(?:[^\\]++|\\[^ubfrtn]|\\[rt](?=[^a-z])|\\u(?![dD][89a-fA-F])[0-9a-fA-F]{4}"
    rf"|\\(?!{latex.N_COMMAND})n(?=[a-z]{{0,4}}+.)"
    r"|\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})*+"
)
# Matches up to the first escape that does not occur in ordinary JSON text.
_UP_TO_AN_ODD_ESCAPE = r"""(?s)(?:[^\\]++|\\["'\\bfnrtu])*+\\."""
_MOST_HELD = 64

_DOUBLE_THEM = r"write every backslash as \\"
TWO_READINGS = f"the backslashes can be read in two ways; {_DOUBLE_THEM}"
_LATEX_LOOKALIKE = rf"\b or \f may start a word, as in \frac; {_DOUBLE_THEM}"
_LATEX_AS_ESCAPE = rf"\t, \n or \r may start a command, as in \times; {_DOUBLE_THEM}"
_PATH_AS_ESCAPE = rf"\t, \n or \r may be part of a path, as in C:\temp; {_DOUBLE_THEM}"
_ACCENT_AS_NUL = r"\u0000 and two hex digits may be a mangled accent; write the letter itself"


class BadString(Exception):
    """The string has no reading, or more than one. The argument is the fault's message."""


class Unescaped(NamedTuple):
    """A string's text, the name of its repair, and why it is ambiguous although well-formed."""

    text: str
    repair: str | None = None
    doubt: str | None = None


def unescape(body: str, quote: str) -> Unescaped:
    """Read the text between two quotes, or raise `BadString`."""
    escapes = set(_ESCAPE.findall(body))
    impossible = {e for e in escapes if len(e) == 1 and e not in _MEANINGS and e != quote}
    if not impossible or (impossible == {"'"} and not re.search(_MEANT_APOSTROPHE, body)):
        doubt = doubt_about(body) if escapes.isdisjoint(_LATEX_STARTS) else _LATEX_LOOKALIKE
        return Unescaped(_decode(body, quote), "escaped_apostrophe" if impossible else None, doubt)
    return Unescaped(_as_written(body, quote, escapes, impossible), "backslashes")


def doubt_about(body: str) -> str | None:
    """Return why a well-formed string most likely has a control character by mistake, or `None`.

    A string that has any NUL which is not a mangled accent is taken to hold NULs on purpose.
    """
    nuls = (unpaired := body.replace("\\\\", "  ")).count("\\u0000")
    if nuls and nuls == len(re.findall(_MANGLED_ACCENT, unpaired)):
        return _ACCENT_AS_NUL
    if re.search(_PATH_OF_ESCAPES, body):
        return _PATH_AS_ESCAPE
    return _LATEX_AS_ESCAPE if latex.has_command_as_escape(body) else None


def _as_written(body: str, quote: str, escapes: set[str], impossible: set[str]) -> str:
    """Read a string that was written without escaping."""
    if escapes.isdisjoint("xU'\"\\nrt/") and "\\u" not in body and quote not in escapes:
        return body  # In the usual case, no escape has two readings.
    # Each `\\` is blanked here, so that its second half cannot be taken for the start of an escape.
    unpaired = body.replace("\\\\", "  ")
    if re.search(_NEWLINE_OR_UMLAUT, unpaired) or _may_be_python(body, quote, impossible):
        raise BadString(TWO_READINGS)
    if "'" in impossible:
        raise BadString(rf"\' can be read in two ways; write ' alone or {_DOUBLE_THEM}")
    if doubt_about(body) == _ACCENT_AS_NUL:
        raise BadString(_ACCENT_AS_NUL)
    unclear = {e for e in escapes if e in ("n", "r", "t", "/") or len(e) == 5}
    if "\\" in escapes or re.search(rf"\\{latex.N_COMMAND}", body):
        pair = latex.meaning_of_pairs(body) if "\\" in escapes else ""
        if pair is None or not _is_formula(body.replace("\\\\", "\\")):
            raise BadString(TWO_READINGS)
        pieces = re.split(rf"(\\\\|\\{latex.N_COMMAND})", body)
        pieces[::2] = (_decode(piece, quote, {*unclear, quote, '"'}) for piece in pieces[::2])
        pieces[1::2] = (pair if piece == "\\\\" else piece for piece in pieces[1::2])
        return "".join(pieces)
    if unclear and _is_prose(body):
        return _decode(body, quote, only={*unclear, quote, '"'})
    if unclear and not _is_path_or_pattern(body, unclear):
        raise BadString(TWO_READINGS)
    return _decode(body, quote, only={quote, '"'})


def may_be_unescaped(body: str) -> bool:
    r"""Return whether a well-formed string, such as `C:\temp`, also reads as an unescaped one."""
    return bool(_MAY_BE_UNESCAPED.search(body))


def _may_be_python(body: str, quote: str, impossible: set[str]) -> bool:
    """Return whether the string may be a Python `repr`, with Python's own escapes.

    `repr` uses single quotes, unless the string contains an apostrophe.
    """
    if not re.search(_PYTHON_ESCAPE, body):
        return False
    if quote == "'" or not impossible <= {"x", "U"}:
        return quote == "'"
    return "'" in body or not re.search(f"{_PATH}|{_PATTERN}", body)


def _is_prose(body: str) -> bool:
    r"""Return whether a string that was written without escaping is prose.

    In prose, JSON's own escapes such as `\n` are decoded, and the other backslashes stay.
    """
    if _is_formula(body):
        return True
    rest = re.sub(_LINE_BREAK, " ", body)
    has_words = re.search(_THREE_WORDS, body)
    return bool(has_words) and not re.search(rf"{_WHITESPACE_OR_UNICODE}|\\/", rest)


def _is_formula(body: str) -> bool:
    """Return whether an unescaped string is LaTeX or Markdown, with no sign of a path or code."""
    has_words = re.search(_THREE_WORDS, body)
    # Without words, a tab or an escaped slash is likelier to be in a pattern than in a formula.
    patterns = _CHARACTER_CLASS if has_words else rf"{_PATTERN}|(?<!\\[nt])\\t(?![a-z])|\\/"
    is_marked_up = re.search(_LATEX_OR_MARKDOWN if " " in body else _LATEX, body)
    return bool(is_marked_up) and not re.search(f"{_PATH}|{_ESCAPE_IN_CODE}|{patterns}", body)


def _is_path_or_pattern(body: str, unclear: set[str]) -> bool:
    r"""Return whether the JSON escapes in an unescaped string are literal backslashes.

    In a path, `\n` and `\u00e9` are ambiguous, so the answer is false. It is also false if such an
    escape precedes the first escape that JSON lacks, because a stream has already emitted it
    decoded.
    """
    first = re.search(f"({_IMPOSSIBLE})|{_WHITESPACE_OR_UNICODE}", body)
    if " " in body or not (first and first[1]):
        return False
    if re.search(_PATTERN, body) and not re.search(_PATH, body):
        return True
    return unclear <= {"r", "t"} and ":" not in body[2:]


def _decode(body: str, quote: str, only: set[str] | None = None) -> str:
    """Replace the escapes that JSON has, or `only` some of them, by what they stand for."""

    def meaning(match: re.Match[str]) -> str:
        escape = match[1]
        if only is not None and escape not in only:
            return match[0]
        if len(escape) == 5:
            return chr(int(escape[1:], 16))
        if escape in (quote, "'"):
            return escape
        return _MEANINGS.get(escape[0], match[0][:2]) + escape[1:]

    text = _ESCAPE.sub(meaning, body)
    try:
        return text.encode("utf-16", "surrogatepass").decode("utf-16") if "\\u" in body else text
    except UnicodeDecodeError:
        raise BadString(NOT_UNICODE) from None


class GrowingString:
    """Decodes an unfinished string as far as is certain, whatever text comes later."""

    def __init__(self, quote: str) -> None:
        self._quote = quote
        self._has_space = False
        # This becomes `None` once the rest of the string must wait for the closing quote.
        self._held: str | None = ""

    def extend(self, piece: str) -> str:
        """Add a raw piece of the string, and return the decoded characters that are now certain."""
        if self._held is None:
            return ""
        if not self._has_space:
            self._has_space = " " in piece
        body = self._held + piece
        if "\\" not in body:
            return body
        # Until a space comes, the string may be a path or a pattern that keeps every backslash.
        may_keep = not self._has_space and re.match(_UP_TO_AN_ODD_ESCAPE, body)
        settled = "" if may_keep else re.match(_SETTLED, body, re.DOTALL)[0]  # type: ignore[index]
        self._held = body[len(settled) :] if len(body) - len(settled) < _MOST_HELD else None
        return _decode(settled, self._quote)
