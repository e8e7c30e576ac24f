"""What passes between handrail and a model, in no provider's shape."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, Protocol

from handrail._results import Usage


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool as a model sees it. `output_schema` is `None` where the tool may return any JSON."""

    name: str
    description: str
    input_schema: dict[str, Any]
    output_schema: dict[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class Call:
    """A model's request to run a tool. `arguments` is as the model gave it: text or a dict."""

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


@dataclass(frozen=True, slots=True)
class Request:
    """`schema` is the JSON Schema that the answer must meet; `timeout` is the seconds left."""

    messages: tuple[Message, ...]
    schema: dict[str, Any] | None = None
    tools: tuple[ToolSpec, ...] = ()
    timeout: float | None = None


@dataclass(frozen=True, slots=True)
class Reply:
    """`turn` is the provider's own form of this reply, as JSON, to be sent back verbatim."""

    text: str = ""
    calls: tuple[Call, ...] = ()
    finish: Literal["stop", "length", "refusal"] = "stop"
    usage: Usage = Usage(requests=1)  # noqa: RUF009
    turn: Any = None


class Model(Protocol):
    """Anything that answers a request. It may also have `async def complete_async(request)`."""

    def complete(self, request: Request) -> Reply: ...
