"""The state of a run, which can be saved and resumed, and the journal keys derived from it."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import asdict, dataclass, field
from functools import cache
from hashlib import sha256
from typing import Any, ClassVar

from pydantic import ConfigDict, TypeAdapter, ValidationError

from handrail._ask.prompts import Prompt, as_messages
from handrail._core.calls import match_results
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

    Attributes:
        id: The id of the run, from which the journal keys of its calls are derived.
        caller: The id of the run's caller, or `None`. Only that caller may resume it.
        executed: The worst `executed` of its calls so far.
        finished: Whether the last message is an answer that was accepted.
        messages: The prompt, the model's replies and the results of its calls.
        answers: While some calls of the last message are still to be made, one entry for each of
            its calls: the result's message, or `None`. Otherwise empty.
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
        """Return the transcript of a run that has not begun.

        Save it before you run it. If the process crashes, running it again replays the calls that
        the journal holds, and does not repeat them.

        Args:
            prompt: A prompt as `run` takes it.
            caller: The caller that the run will have.

        Raises:
            DefinitionError: The prompt is invalid, or holds a call with no result.
        """
        if isinstance(prompt, str) and _looks_saved(prompt):
            raise DefinitionError("this prompt is a saved transcript; use Transcript.from_json")
        messages = as_messages(prompt)
        results = set(match_results(messages).values())
        # Trimming a history can leave a result without its call.
        messages = tuple(m for at, m in enumerate(messages) if m.role != "tool" or at in results)
        if not messages:
            raise DefinitionError("the prompt holds only results whose calls are missing")
        if _count_unanswered(messages):
            raise DefinitionError(
                "the prompt has a call with no answer; to resume a run, pass its transcript itself"
            )
        return cls(
            id=new_id(),
            caller=caller_id(caller),
            executed="no",
            finished=False,
            messages=messages,
            answers=(),
        )

    @property
    def pending(self) -> tuple[Call, ...]:
        """The calls that resuming will make first. The first of them awaits approval."""
        calls = zip(self.messages[-1].calls, self.answers, strict=False)
        return tuple(call for call, answer in calls if answer is None)

    def to_dict(self) -> dict[str, Any]:
        """Return the transcript as plain JSON values, which `from_dict` loads."""
        plain: dict[str, Any] = json.loads(self.to_json())
        return plain

    def to_json(self) -> str:
        """Return the transcript as JSON text. It holds prompts and results unencrypted."""
        return json.dumps({"format": FORMAT, "version": VERSION, **asdict(self)})

    @classmethod
    def from_json(cls, text: str | bytes) -> Transcript:
        """Return the transcript that `to_json` saved.

        Args:
            text: The JSON, as text or as the bytes of a file.

        Raises:
            ValueError: It is not a transcript, is damaged, or is of a newer version.
        """
        try:
            plain = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"not a transcript, as it is not JSON: {error}") from None
        return cls.from_dict(plain)

    @classmethod
    def from_dict(cls, plain: dict[str, Any]) -> Transcript:
        """Return the transcript that `to_dict` saved.

        Args:
            plain: The decoded JSON.

        Raises:
            ValueError: It is not a transcript, is damaged, or is of a newer version.
        """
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
        open_calls = len(transcript.answers)
        if not transcript.messages or _count_unanswered(transcript.messages) != open_calls:
            raise ValueError("this transcript is damaged: its calls and answers do not match")
        if open_calls and open_calls != len(transcript.messages[-1].calls):
            raise ValueError("this transcript is damaged: its open turn is not its last message")
        if transcript.finished and (open_calls or transcript.messages[-1].role != "assistant"):
            raise ValueError("this transcript is damaged: it is finished, but has no answer")
        return transcript


class JournalKeys:
    """Derives the journal key of each call, so that every resumption of a run agrees on it.

    A model that is asked twice picks other call ids, and may take other steps. So a call with an
    effect is identified by how many calls of its tool have succeeded before it. The second payment
    of a run then has one key however it is reached: the journal replays it if the arguments are
    the same, and refuses it if not. A failure does not advance the count, so the model cannot
    repeat a call that may have had its effect.
    """

    def __init__(self, transcript: Transcript) -> None:
        self._id = transcript.id
        self._successes: Counter[str] = Counter()
        calls = (call for message in transcript.messages for call in message.calls)
        answers = [*(m for m in transcript.messages if m.role == "tool"), *transcript.answers]
        for call, answer in zip(calls, answers, strict=False):
            if answer:
                self.record(call, answer)

    def record(self, call: Call, answer: Message) -> None:
        self._successes[call.name] += not answer.is_error

    def for_effect(self, call: Call) -> str:
        return f"{self._id}/{self._successes[call.name]}"

    def for_idempotent(self, call: Call, turn: int, position: int) -> str:
        """Such a call may safely differ between resumptions, so its arguments are in its key."""
        digest = sha256(json.dumps(call.arguments, default=repr).encode()).hexdigest()[:16]
        return f"{self._id}/{turn}.{position}.{digest}"


def caller_id(caller: Caller | None) -> str | None:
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


def _count_unanswered(messages: tuple[Message, ...]) -> int:
    return sum(len(message.calls) - (message.role == "tool") for message in messages)
