"""What serving and proxying share: a `tools/call` on its way into a toolbox, and a failure out."""

from __future__ import annotations

import logging
from contextvars import ContextVar
from typing import Any

from mcp import MCPError
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.context import ServerRequestContext
from mcp.types import INVALID_PARAMS

from handrail._core.errors import DefinitionError, ToolError
from handrail._core.faults import Refused
from handrail._core.results import Failure, Result, Success, as_text
from handrail._json.fast import member_text
from handrail._runtime.offload import offload
from handrail._runtime.waiting import ASYNC
from handrail._tools import Caller, CallRequest, Toolbox, dispatcher_of

Json = dict[str, Any]
Request = ServerRequestContext[Any, Any]

KEY = "handrail/key"
ERROR = "handrail/error"

logger = logging.getLogger("handrail.mcp")
# Set for each line read. The SDK runs a handler in the context that its message was read in.
line_in_hand: ContextVar[bytes | None] = ContextVar("handrail_mcp_line", default=None)


def caller_of(request: Request, default: Caller | None) -> Caller | None:
    user = request.request.scope.get("user") if request.request is not None else None
    if not isinstance(user, AuthenticatedUser):
        return default
    token = user.access_token
    return Caller(token.subject or token.client_id, scopes=token.scopes)


async def call_tool(box: Toolbox, request: Request, name: str, **options: Any) -> Result[Any]:
    params = request.params or {}
    key = (params.get("_meta") or {}).get(KEY)
    arguments = await _arguments_as_sent(request)
    try:
        result = await dispatcher_of(box).dispatch(
            CallRequest(name, arguments, key=key, **options), ASYNC
        )
    except DefinitionError as error:  # Such as a key, where there is no journal to honour it.
        raise MCPError(INVALID_PARAMS, f"{name} did not run: {error}") from None
    if (cause := result.exception) is not None and not isinstance(cause, ToolError):
        logger.error("%s failed: %s: %s", name, type(cause).__name__, cause, exc_info=cause)
    return result


async def _arguments_as_sent(request: Request) -> object:
    """The arguments' own text: the SDK's decoding has lost repeated keys and long decimals."""
    message = line_in_hand.get() if request.request is None else await request.request.body()
    line_in_hand.set(None)  # The tool may call a server of its own, in this process.
    decoded = (request.params or {}).get("arguments")
    if not (message and decoded):
        return decoded
    return await offload(ASYNC, message, _arguments_text, message)


def _arguments_text(message: bytes) -> str:
    try:
        return member_text(member_text(message.decode(), "params"), "arguments")
    except Refused:
        raise MCPError(INVALID_PARAMS, "The tool did not run: the request repeats a key.") from None


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def replay_mark(result: Json, success: Success[Any]) -> Json:
    if not success.meta.replayed:
        return result
    return {**result, "_meta": {**(result.get("_meta") or {}), "handrail/replayed": True}}


def details(failure: Failure) -> Json:
    return {ERROR: {**failure.to_dict()["error"], "id": failure.meta.id}}


def error_result(failure: Failure) -> Json:
    """The result for a model to act on. An unknown tool is an error of the protocol instead."""
    error = failure.error
    if error.category == "unknown_tool":
        raise MCPError(INVALID_PARAMS, error.message, details(failure))
    # Not in `structuredContent`, which clients check against the tool's output schema.
    return {"content": [text_block(as_text(failure))], "isError": True, "_meta": details(failure)}
