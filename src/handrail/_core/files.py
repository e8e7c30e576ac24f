"""Writes files safely: whole or not at all, and with text that stays text in a spreadsheet."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from handrail._core.errors import DefinitionError
from handrail._core.results import new_id

# A spreadsheet evaluates a CSV cell that starts like this as a formula. A plain negative number is
# harmless, and is excluded.
_FORMULA = re.compile(r"(?!-\d+([.,]\d+)*\Z)([\t\r\n]|\s*[-=+@＝＋－＠])")


def csv_cell(text: str) -> str:
    """Return `text`, with a `'` before it if a spreadsheet could take it for a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


@contextmanager
def replacing(target: Path, mode: int = 0o666) -> Iterator[IO[bytes]]:
    """Yield a new file that takes the place of `target` in one step, unless the block raises.

    Its permissions are at most `mode`, and at most those of the file that it replaces.
    """
    draft = target.with_name(f".handrail-{new_id()}.part")
    try:
        mode &= target.stat().st_mode if target.exists() else 0o666
        file = open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode))  # noqa: SIM115
    except (PermissionError, FileNotFoundError, NotADirectoryError):
        raise DefinitionError(f"cannot write in the folder {target.parent}") from None
    try:
        with file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
