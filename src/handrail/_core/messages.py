"""What passes between handrail and a model, in no provider's shape.

Every field is plain JSON, so `dataclasses.asdict` saves a message and Pydantic loads it again.
"""

from __future__ import annotations

import mimetypes
import os
from base64 import b64encode
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

from handrail._core.errors import DefinitionError
from handrail._core.results import Result, Usage, as_text

Finish = Literal["stop", "length", "refusal"]

PDF = "application/pdf"
ONE_REQUEST = Usage(requests=1)
MAX_RETRIES = 2  # For a model that has no `max_retries` of its own.


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool as a model sees it. `output_schema` is `None` where the tool may return any JSON."""

    name: str
    description: str
    input_schema: dict[str, Any]
    output_schema: dict[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class Attachment:
    """An image or a PDF: its bytes in `base64`, or a `url` for the provider to fetch."""

    media_type: str
    base64: str = field(default="", repr=False)
    url: str | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        if self.media_type != PDF and not self.media_type.startswith("image/"):
            raise DefinitionError(f"an attachment is an image or a PDF, not {self.media_type}")
        if not isinstance(self.base64, str) or bool(self.base64) == bool(self.url):
            raise DefinitionError(
                "an attachment needs either base64 text that is not empty or a url"
            )

    @classmethod
    def from_bytes(cls, data: bytes, media_type: str, name: str | None = None) -> Attachment:
        return cls(media_type, b64encode(data).decode(), name=name)

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> Attachment:
        file = Path(path)
        try:
            data = file.read_bytes()
        except OSError as error:
            raise DefinitionError(f"cannot read {file}: {error.strerror}") from None
        return cls.from_bytes(
            data, media_type_of(file.name) or f"a file like {file.name}", file.name
        )


def media_type_of(name: str) -> str | None:
    if name.lower().endswith(".webp"):  # Python knows this one only from 3.13.
        return "image/webp"
    return mimetypes.guess_type(name)[0]


@dataclass(frozen=True, slots=True)
class Call:
    """A model's request to run a tool. `arguments`, text or a dict, is not yet checked."""

    id: str
    name: str
    arguments: Any = None


@dataclass(frozen=True, slots=True)
class Message:
    """One turn. An assistant's may hold `calls`; a tool's answers the call `call_id`."""

    role: Literal["system", "user", "assistant", "tool"]
    content: str = ""
    calls: tuple[Call, ...] = ()
    call_id: str | None = None
    is_error: bool = False
    turn: Any = None
    attachments: tuple[Attachment, ...] = ()


def answer_to(call: Call, result: Result[Any]) -> Message:
    """Return the message that tells the model the result of its call."""
    return Message("tool", as_text(result), call_id=call.id, is_error=not result.success)


@dataclass(frozen=True, slots=True)
class Request:
    """`schema` is the JSON Schema that the answer must meet; `timeout` is the seconds left.

    `repeats` counts the refused replies that came back word for word. While it is above zero, a
    model that decodes greedily should sample instead.
    """

    messages: tuple[Message, ...]
    schema: dict[str, Any] | None = None
    tools: tuple[ToolSpec, ...] = ()
    timeout: float | None = None
    repeats: int = 0


@dataclass(frozen=True, slots=True)
class Reply:
    """`text` and `calls` are in the form of the request's schemas, whatever went over the wire.

    `finish` is "length" for any reply that was cut short. `turn` is the provider's own form of
    this reply, as JSON, to be sent back verbatim.
    """

    text: str = ""
    calls: tuple[Call, ...] = ()
    finish: Finish = "stop"
    usage: Usage = ONE_REQUEST
    turn: Any = None

    def as_message(self) -> Message:
        return Message("assistant", self.text, self.calls, turn=self.turn)


ErrorKind = Literal["rate_limit", "transient", "credentials", "other"]


class ModelError(Exception):
    """Raised by a model that got no reply. Its text is shown, so it must hold no secret.

    A "rate_limit" or "transient" error is retried, after `retry_after` seconds if that is given.
    """

    def __init__(
        self,
        message: str,
        *,
        kind: ErrorKind = "other",
        status: int | None = None,
        retry_after: float | None = None,
        usage: Usage = ONE_REQUEST,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.status = status
        self.retry_after = retry_after
        self.usage = usage

    @property
    def retryable(self) -> bool:
        return self.kind in ("rate_limit", "transient")


class Model(Protocol):
    """Anything that answers a request. It makes one try: handrail does the retrying.

    It may also have:

    - `name` and `provider`, for log records and spans, and `max_retries`, which is 2 if absent;
    - `async def complete_async(request) -> Reply`;
    - `stream(request)`, a generator of pieces of text and, last, the `Reply`. Closing it hangs up;
    - `stream_async(request)`, the same as an async generator.
    """

    def complete(self, request: Request) -> Reply: ...
