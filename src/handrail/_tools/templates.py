"""Stores a result that quotes a secret argument so that only a call with that secret can read it.

A template is the result with a numbered slot wherever it would be masked. A replayed call fills
the slots from its own secrets, and a slow digest shows whether that gave the first result.
"""

from __future__ import annotations

import json
import re
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from typing import Any

from handrail._contract.rebuild import ValueLost
from handrail._journal.identity import slow_digest
from handrail._tools.secrets import Mask
from handrail._tools.state import CallState

_TEXT_SLOT = re.compile(r"\0(\d+)\0")
_NUMBER_SLOT = re.compile(r"\0(\d+):(int|float)\0")


class Templates(Mask):
    """Writes and fills the templates of a call that has its arguments."""

    def __init__(self, call: CallState) -> None:
        super().__init__(call)
        assert call.store is not None
        self._salt = call.store.salt

    def write(self, value: Any) -> dict[str, Any]:
        return {"slots": self.value(value), "digest": self._digest(value)}

    def read(self, template: dict[str, Any]) -> Any:
        """Return the JSON that a template was written for, or raise `ValueLost`."""
        with suppress(LookupError, ValueError, ArithmeticError):
            value = self._filled(template["slots"])
            if self._digest(value) == template["digest"]:
                return value
        raise ValueLost

    def _for_text(self, spelling: str) -> str:
        return f"\0{self._spellings[spelling]}\0"

    def _for_number(self, number: float) -> str:
        at = self._spellings[self._numbers[Decimal(str(number))]]
        return f"\0{at}:{type(number).__name__}\0"

    def _filled(self, part: Any) -> Any:
        if isinstance(part, dict):
            return {self._filled(key): self._filled(item) for key, item in part.items()}
        if isinstance(part, list):
            return list(map(self._filled, part))
        if not isinstance(part, str):
            return part
        if slot := _NUMBER_SLOT.fullmatch(part):
            number = Decimal(self._in_order[int(slot[1])])
            return int(number) if slot[2] == "int" else float(number)
        return _TEXT_SLOT.sub(lambda slot: self._in_order[int(slot[1])], part)

    def _digest(self, value: Any) -> str:
        """Cover every secret, so that none can be guessed apart from the others."""
        return slow_digest(self._salt, json.dumps([self._in_order, value]))

    @cached_property
    def _in_order(self) -> list[str]:
        return list(self._spellings)
