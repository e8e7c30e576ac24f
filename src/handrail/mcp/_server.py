"""A toolbox as an MCP server."""

from __future__ import annotations

from dataclasses import dataclass
from importlib.metadata import version
from typing import Any
from weakref import WeakKeyDictionary

from mcp.server.lowlevel import Server
from mcp.types import CallToolRequestParams, CallToolResult, PaginatedRequestParams
from pydantic_core import to_json

from handrail._runtime.offload import offload
from handrail._runtime.waiting import ASYNC
from handrail._tools import Caller, Tool, Toolbox, dispatcher_of
from handrail.mcp._calls import (
    Json,
    Request,
    call_tool,
    caller_of,
    error_result,
    replay_mark,
    text_block,
)
from handrail.mcp._schemas import as_object, nested

_WRAPPER = "result"


def server(
    box: Toolbox, *, name: str = "handrail", caller: Caller | None = None, deps: Any = None
) -> Server[Any]:
    """The SDK's low-level server for `box`, to be run on any of its transports.

    `caller` makes every call that the transport has not authenticated.
    """
    dispatcher = dispatcher_of(box)
    offers: WeakKeyDictionary[Tool, _Offer] = WeakKeyDictionary()

    def offer(tool: Tool) -> _Offer:
        if tool not in offers:
            offers[tool] = _Offer.of(tool)
        return offers[tool]

    def input_schema(name: str) -> Json | None:
        tool = dispatcher.lookup(name)
        return offer(tool).definition["inputSchema"] if tool else None

    async def list_tools(request: Request, _: PaginatedRequestParams) -> Json:
        who = caller_of(request, caller)
        tools = [offer(tool).definition for tool in dispatcher.tools() if tool.permits(who)]
        return {"tools": tools, "resultType": "complete", "ttlMs": 0, "cacheScope": "private"}

    async def call(request: Request, params: CallToolRequestParams) -> Json:
        tool = dispatcher.lookup(params.name)
        result = await call_tool(
            box, request, params.name, caller=caller_of(request, caller), deps=deps
        )
        if not result.success:
            return {**error_result(result), "resultType": "complete"}
        tool = tool or dispatcher.lookup(params.name)  # It was registered during the call.
        assert tool is not None
        write = offer(tool).result
        answer = await offload(ASYNC, result.data, lambda: write(result.to_dict()["data"]))
        return {**replay_mark(answer, result), "resultType": "complete"}

    served: Server[Any] = Server(
        name, version=version("handrail"), get_tool_input_schema=input_schema
    )
    served.add_request_handler("tools/list", PaginatedRequestParams, list_tools)
    served.add_request_handler("tools/call", CallToolRequestParams, call)
    return served


@dataclass(frozen=True)
class _Offer:
    """How a tool is listed, and so how its results are sent."""

    definition: Json
    wrapped: bool = False
    writes_own_result: bool = False

    @classmethod
    def of(cls, tool: Tool) -> _Offer:
        spec = tool.spec()
        hints = {"idempotentHint": tool.policy.idempotent}
        definition = {
            "name": spec.name,
            "description": spec.description,
            "inputSchema": as_object({**spec.input_schema, "type": "object"}),
            "annotations": hints | ({"destructiveHint": True} if tool.policy.approval else {}),
        }
        python = tool.outputs.python
        if python is not None and python.adapter.core_schema.get("cls") is CallToolResult:
            return cls(definition, writes_own_result=True)
        if spec.output_schema is None:
            return cls(definition)
        # Before 2026, structured content must be an object. One shape serves both eras.
        plain = as_object(spec.output_schema)
        definition["outputSchema"] = plain or nested(spec.output_schema, _WRAPPER)
        return cls(definition, wrapped=plain is None)

    def result(self, data: Any) -> Json:
        if self.writes_own_result:
            own = CallToolResult.model_validate(data)
            return own.model_dump(mode="json", by_alias=True, exclude_none=True)
        structured = {_WRAPPER: data} if self.wrapped else data
        text = data if isinstance(data, str) else to_json(structured).decode()
        result: Json = {"content": [text_block(text)]}
        if isinstance(structured, dict):
            result["structuredContent"] = structured
        return result
