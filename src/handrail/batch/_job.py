"""The files beside the output: `OUT.job`, which identifies the job, and the lock file."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import PydanticUserError

from handrail._contract.contract import Contract, checker_of
from handrail._core.errors import DefinitionError
from handrail._core.files import replacing
from handrail._core.prices import Bill
from handrail._core.usage import Usage, usage_from
from handrail.batch._first_release import first_release_schema
from handrail.batch._inputs.record import InputRecord

_FORMAT = "handrail-batch-job"
_VERSION = 3
# These are the suffixes of the job file, the output without its failures, and the lock.
SUFFIXES = JOB, KEPT, _LOCK = ".job", ".job.kept", ".job.lock"
ASKER = ("model", "prompt")  # A retry may change these parts of a job's identity.


@dataclass
class Job:
    """The contents of the job file.

    Attributes:
        identity: Everything that decides the results, with digests in place of long texts.
        mark: The `meta.id` of one output line, by which the output is recognised.
        retrying: Whether `retry_failed` has removed failed rows that are not all redone yet.
        dropped: The usage of the failed rows that were removed.
        schema_rules: 1 if the job was started by 0.1.0, whose schemas for some types differ.
        dropped_by_model: The part of `dropped` for each model.
        contract: The contract's JSON Schema, which gives a table its columns. It is `None` if
            each row has its own schema, or if the job file is of format 1.
        input: The input as the latest run read it. Format 1 has only a digest, in `identity`.
        retries: The `model` and `prompt`, as in `identity`, of each retry that changed either.
        prompts: The text of each prompt, by the short digest that the output's lines have.
    """

    identity: dict[str, Any]
    mark: str | None = None
    retrying: bool = False
    dropped: Usage = field(default_factory=Usage)
    schema_rules: int = 2
    dropped_by_model: dict[str, Usage] = field(default_factory=dict)
    contract: dict[str, Any] | None = None
    input: InputRecord | None = None
    retries: list[dict[str, str]] = field(default_factory=list)
    prompts: dict[str, str] = field(default_factory=dict)

    @classmethod
    def load(cls, output: Path) -> Job | None:
        path = beside(output, JOB)
        try:
            saved = json.loads(path.read_bytes())
            if saved["format"] != _FORMAT:
                raise ValueError
            if saved["v"] > _VERSION:
                raise DefinitionError(f"{path} was written by a newer handrail; upgrade to use it")
            dropped, rules = usage_from(saved["dropped"]), saved.get("schema_rules", 1)
            job = cls(dict(saved["job"]), saved["mark"], saved["retrying"], dropped, rules)
            bill = Bill()
            bill.add_stored(
                {"usage": saved["dropped"], "usage_by_model": saved.get("dropped_by_model")}
            )
            job.dropped_by_model = bill.usage_by_model
            if saved["v"] > 1:
                job.contract, job.input = saved["contract"], InputRecord(**saved["input"])
            if saved["v"] > 2:
                job.retries, job.prompts = list(saved["retries"]), dict(saved["prompts"])
            return job
        except FileNotFoundError:
            return None
        except (ValueError, LookupError, TypeError, AttributeError):
            raise DefinitionError(f"{path} is not a job file; choose another output") from None

    def differences(self, identity: dict[str, Any], contract: Contract[Any] | None) -> list[str]:
        """Return the names of the parts of `identity` that differ from this job's."""
        changed = [name for name in identity if identity[name] != self.identity.get(name)]
        if contract and self.schema_rules == 1 and "schema" in changed:
            with suppress(PydanticUserError):  # 0.1.0 could not use this type at all.
                if contract_digest(contract, first_release=True) == self.identity.get("schema"):
                    changed.remove("schema")
        if asker_of(identity) in self.retries:
            changed = [name for name in changed if name not in ASKER]
        return changed

    def first_asker(self) -> dict[str, str]:
        """Return the model and the prompt of the lines that name none, as a line would."""
        return {"model": self.identity["model"], "prompt": short(self.identity["prompt"])}

    def matches_format_1_input(self, path: Path) -> bool:
        """Return whether `path` is the input that this job read, perhaps with rows appended.

        This is for a job file of format 1, which identifies its input only by a digest.
        """
        if not path.is_file():
            return False
        so_far, wanted = hashlib.sha256(), self.identity.get("input")
        with path.open("rb") as file:
            for line in file:
                text = line.rstrip(b"\r\n")  # The old last line may have had no ending.
                for part in (text, line[len(text) :]):
                    so_far.update(part)
                    if so_far.hexdigest() == wanted:
                        return True
        return so_far.hexdigest() == wanted

    def save(self, output: Path, mode: int) -> None:
        saved = asdict(self)
        saved = {"format": _FORMAT, "v": _VERSION, "job": saved.pop("identity"), **saved}
        with replacing(beside(output, JOB), mode) as file:
            file.write(json.dumps(saved).encode() + b"\n")


def beside(path: Path, suffix: str) -> Path:
    return path.with_name(path.name + suffix)


def is_job_file(path: str | os.PathLike[str], output: str | os.PathLike[str]) -> bool:
    """Return whether `path` is, or would be, the output or a file that a job keeps beside it."""
    real, stem = os.path.realpath(path), os.path.realpath(output)
    files = [stem + suffix for suffix in ("", *SUFFIXES)]
    for file in files:
        with suppress(OSError):  # The file may be missing, or another run may remove it just now.
            if file == real or os.path.samefile(file, real):
                return True
    return False


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def short(digest: str) -> str:
    return digest[:8]


def asker_of(identity: dict[str, Any]) -> dict[str, str]:
    return {name: identity[name] for name in ASKER}


def contract_digest(contract: Contract[Any], *, first_release: bool = False) -> str:
    """Return a contract's digest. With `first_release`, return the digest that 0.1.0 computed."""
    checker, schema = checker_of(contract), contract.schema
    if first_release and checker.python:
        schema = first_release_schema(checker.python.annotation, checker.extra)
    return digest([schema, checker.extra, checker.formats, asdict(checker.limits)])


@contextmanager
def locked(output: Path) -> Iterator[None]:
    """Lock `output` against other runs. The system releases the lock if the process dies."""
    path = beside(output, _LOCK)
    lock = FileLock(path, blocking=False, thread_local=False)
    try:
        path.parent.stat()  # The lock would create a missing folder.
        lock.acquire()
    except Timeout:
        raise DefinitionError(f"another run has this output open ({path})") from None
    except OSError:
        raise DefinitionError(f"cannot write in the folder {path.parent}") from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows will not remove an open file, and `release` does.
            path.unlink()
        lock.release()
