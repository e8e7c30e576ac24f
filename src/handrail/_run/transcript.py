"""The state of a run, as a value that can be saved and resumed."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from functools import cache
from typing import Any, ClassVar

from pydantic import ConfigDict, TypeAdapter, ValidationError

from handrail._ask.prompts import Prompt, as_messages
from handrail._core.errors import DefinitionError, Executed
from handrail._core.faults import show_path
from handrail._core.messages import Call, Message
from handrail._core.results import new_id
from handrail._tools import Caller

FORMAT = "handrail.transcript"
VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Transcript:
    """A run so far. Pass it to `run` in place of the prompt to go on from there.

    `id` is the root of every journal key of the run. `executed` is the worst of its calls.
    `finished` says that the last message is an answer that was accepted. While the last message's
    calls are not all made, `answers` has a place for each, and holds the answers there are.
    """

    __pydantic_config__: ClassVar[ConfigDict] = ConfigDict(extra="forbid")

    id: str
    caller: str | None
    executed: Executed
    finished: bool
    messages: tuple[Message, ...] = field(repr=False)
    answers: tuple[Message | None, ...] = field(repr=False)

    @classmethod
    def start(cls, prompt: Prompt, *, caller: Caller | None = None) -> Transcript:
        """A run that has not begun. Saved first, it lets a journal protect a run that crashes."""
        if isinstance(prompt, str) and _looks_saved(prompt):
            raise DefinitionError("this prompt is a saved transcript; use Transcript.from_json")
        messages = as_messages(prompt)
        if _unanswered(messages):
            raise DefinitionError(
                "the prompt has a call with no answer; to resume a run, pass its transcript itself"
            )
        who = id_of(caller)
        return cls(
            id=new_id(), caller=who, executed="no", finished=False, messages=messages, answers=()
        )

    @property
    def pending(self) -> tuple[Call, ...]:
        """The calls that resuming will make first. The first of them awaits approval."""
        calls = zip(self.messages[-1].calls, self.answers, strict=False)
        return tuple(call for call, answer in calls if answer is None)

    def to_dict(self) -> dict[str, Any]:
        plain: dict[str, Any] = json.loads(self.to_json())
        return plain

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, "version": VERSION, **asdict(self)})

    @classmethod
    def from_json(cls, text: str | bytes) -> Transcript:
        """What `to_json` wrote. Raises `ValueError` for anything else."""
        try:
            plain = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"not a transcript, as it is not JSON: {error}") from None
        return cls.from_dict(plain)

    @classmethod
    def from_dict(cls, plain: dict[str, Any]) -> Transcript:
        """What `to_dict` wrote. Raises `ValueError` for anything else."""
        if not isinstance(plain, dict) or plain.get("format") != FORMAT:
            raise ValueError(f'not a transcript, as its "format" is not "{FORMAT}"')
        fields = {key: value for key, value in plain.items() if key != "format"}
        if (version := fields.pop("version", None)) != VERSION:
            raise ValueError(
                f"this transcript has version {version!r}, and this handrail reads version "
                f"{VERSION}; a newer one needs a newer handrail"
            )
        try:
            transcript = _adapter().validate_python(fields)
        except (ValidationError, DefinitionError) as error:
            raise ValueError(f"this transcript is damaged: {_first_problem(error)}") from None
        places = len(transcript.answers)
        if not transcript.messages or _unanswered(transcript.messages) != places:
            raise ValueError("this transcript is damaged: its calls and answers do not match")
        if places and places != len(transcript.messages[-1].calls):
            raise ValueError("this transcript is damaged: its open turn is not its last message")
        if transcript.finished and (places or transcript.messages[-1].role != "assistant"):
            raise ValueError("this transcript is damaged: it is finished, but has no answer")
        return transcript


def id_of(caller: Caller | None) -> str | None:
    if caller is not None and not isinstance(caller, Caller):
        raise DefinitionError('caller must be a handrail.Caller, such as Caller("ana")')
    return caller.id if caller else None


def _looks_saved(text: str) -> bool:
    return text.lstrip("\ufeff \r\n").startswith("{") and f'"{FORMAT}"' in text


@cache
def _adapter() -> TypeAdapter[Transcript]:
    return TypeAdapter(Transcript)


def _first_problem(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    return f"{show_path(first['loc'])}: {first['msg']}"


def _unanswered(messages: tuple[Message, ...]) -> int:
    return sum(len(message.calls) - (message.role == "tool") for message in messages)
