"""Maps the tool names that a provider refuses to names that it takes, and back."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import sha256


@dataclass(frozen=True)
class NameRule:
    """The tool names that a provider takes."""

    refused_character: re.Pattern[str] = re.compile(r"[^A-Za-z0-9_-]")
    first_character: re.Pattern[str] = re.compile(r".")
    max_length: int = 64

    def apply(self, name: str) -> str:
        """Return the closest name that meets this rule."""
        name = self.refused_character.sub("_", name)
        return (name if self.first_character.match(name) else f"_{name}")[: self.max_length]


# OpenAI, Anthropic and Gemini all accept names that meet this rule. Use it where the provider is
# not known.
ANY_PROVIDER = NameRule(first_character=re.compile(r"[A-Za-z_]"))


class ToolNames:
    """The names under which a set of tools is sent.

    A name that meets the rule is kept. No two tools get the same name, and the order of `names`
    makes no difference.
    """

    def __init__(self, names: Iterable[str], rule: NameRule = ANY_PROVIDER) -> None:
        self._rule = rule
        wanted = {name: rule.apply(name) for name in names}
        self._original = {name: name for name, sent in wanted.items() if sent == name}
        for name in sorted(wanted.keys() - self._original.keys()):
            sent, suffix = wanted[name], name
            while sent in self._original:
                suffix = sha256(suffix.encode(errors="replace")).hexdigest()[:8]
                sent = f"{wanted[name][: rule.max_length - 9]}_{suffix}"
            self._original[sent] = name
        self._sent = {name: sent for sent, name in self._original.items()}

    def sent(self, name: str) -> str:
        """Return the name to send for the tool `name`, even if it was not among `names`."""
        return self._sent.get(name) or self._rule.apply(name)

    def original(self, name: str) -> str:
        """Return the toolbox's name for a tool that a model called, or `name` if it is unknown."""
        return self._original.get(name, name)
