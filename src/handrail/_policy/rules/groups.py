"""Says whose limit a call counts toward, so that no respelling of a value gets a new one."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any
from unicodedata import normalize

from handrail._core.characters import BLANK
from handrail._policy.equality import canonical

_WHOLE_NUMBER = re.compile(r"(?:\+|(-))?0*([1-9][0-9]*|0)")


def groups_of(value: Any) -> Counter[str]:
    """Return how often an argument names each group. Each item of a list names one."""
    return Counter(canonical(_folded(item)) for item in list(_items(value)) or [None])


def _items(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from _items(item)
    else:
        yield value


def _folded(value: Any) -> Any:
    """Drop each difference that a service may ignore. At worst, two values then share a limit."""
    if isinstance(value, dict):
        return {_folded(key): dict(groups_of(item)) for key, item in value.items()}
    if type(value) not in (str, int):
        return value
    text = normalize("NFKD", normalize("NFKD", str(value)).casefold())
    text = text if text.isprintable() else "".join(filter(str.isprintable, text))
    text = BLANK.sub("", text).replace(" ", "")
    return number.expand(r"\1\2") if (number := _WHOLE_NUMBER.fullmatch(text)) else text
