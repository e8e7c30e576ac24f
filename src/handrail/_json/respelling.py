"""The commonest slips, respelt as JSON so that compiled code can read the document after all.

This decides nothing. If the respelt text is not well-formed it is thrown away, and if it is, the
lenient reader would have given the same value.
"""

from __future__ import annotations

import re
from io import StringIO

_UP_TO_A_SLIP = re.compile(
    r"""
    ( (?: [^"'\[{,TFN]++ | "(?:[^"\\]++|\\.)*+" | [\[{](?:\s*+,)? | ,(?!\s*+[]}]) )*+ )
    (?: '((?:[^'"\\]++|\\[^'"])*+)' | (,|True|False|None) | (.) | \Z )
    """,
    re.VERBOSE | re.DOTALL,
)
_SPELLINGS = {",": "", "True": "true", "False": "false", "None": "null"}


def respell(raw: bytes) -> tuple[bytes, tuple[str, ...]] | None:
    """The new text and the repairs that made it, if there is one worth trying."""
    if not raw.startswith((b"{", b"[")):
        return None
    respelt = StringIO()
    repairs: dict[str, None] = {}
    for match in _UP_TO_A_SLIP.finditer(raw.decode()):
        kept, quoted, word, other = match.groups()
        if quoted is not None:
            repairs["single_quotes"] = None
            respelt.write(f'{kept}"{quoted}"')
        elif word:
            repairs["trailing_comma" if word == "," else "python_literals"] = None
            respelt.write(kept + _SPELLINGS[word])
        elif other:
            return None
        else:
            respelt.write(kept)
    return (respelt.getvalue().encode(), tuple(repairs)) if repairs else None
