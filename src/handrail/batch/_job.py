"""The file beside the output, which says whose output it is."""

from __future__ import annotations

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from handrail._contract.contract import Contract, checker_of
from handrail._core.errors import DefinitionError
from handrail._core.results import Usage

_FORMAT = "handrail-batch-job"
_VERSION = 1


@dataclass
class Job:
    """`identity` is all that decides the results. It holds digests in place of long texts."""

    identity: dict[str, Any]
    mark: str | None = None  # The `meta.id` of one line, by which the output is recognised.
    retrying: bool = False  # The failures have been dropped, and are not all redone yet.
    dropped: Usage = field(default_factory=Usage)  # What dropped failures had cost.

    @classmethod
    def load(cls, path: Path) -> Job | None:
        try:
            saved = json.loads(path.read_bytes())
            if saved["format"] != _FORMAT:
                raise ValueError
            if saved["v"] > _VERSION:
                raise DefinitionError(f"{path} was written by a newer handrail; upgrade to use it")
            dropped = Usage(**saved["dropped"])
            return cls(dict(saved["job"]), saved["mark"], saved["retrying"], dropped)
        except FileNotFoundError:
            return None
        except (ValueError, LookupError, TypeError):
            raise DefinitionError(f"{path} is not a job file; choose another output") from None

    def save(self, path: Path) -> None:
        saved = {
            "format": _FORMAT,
            "v": _VERSION,
            "job": self.identity,
            "mark": self.mark,
            "retrying": self.retrying,
            "dropped": asdict(self.dropped),
        }
        draft = beside(path, ".new")
        with draft.open("w", encoding="utf-8", newline="\n") as file:
            print(json.dumps(saved), file=file, flush=True)
            os.fsync(file.fileno())
        draft.replace(path)


def beside(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def contract_digest(contract: Contract[Any]) -> str:
    checker = checker_of(contract)
    return digest([contract.schema, checker.extra, checker.formats, asdict(checker.limits)])


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep out a second run. SQLite's lock works on every system, and dies with its process."""
    try:
        lock = sqlite3.connect(path, timeout=0)
    except sqlite3.Error:
        raise DefinitionError(f"cannot write in the folder {path.parent}") from None
    with closing(lock):
        try:
            lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except sqlite3.Error as error:
            raise DefinitionError(f"another run has this output open ({path}: {error})") from None
        try:
            yield
        finally:
            with suppress(OSError):  # Windows will not remove an open file, and it does no harm.
                path.unlink()
