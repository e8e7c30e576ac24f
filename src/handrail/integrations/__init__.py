"""Hands a toolbox to an agent framework. Each framework is an extra, loaded when it is used.

In all three, a tool's `Context.deps` is the framework's own object for the run unless `deps` is
given, and `caller` is a `Caller` or a function from those deps to one.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from handrail._core.errors import import_extra
from handrail.integrations import _bridge

if TYPE_CHECKING:
    from agents import Tool
    from langchain_core.tools import BaseTool
    from pydantic_ai.toolsets import AbstractToolset

    from handrail import Toolbox

__all__ = ["langchain_tools", "openai_agents_tools", "pydantic_ai_toolset"]


def langchain_tools(
    box: Toolbox, *, caller: _bridge.Who = None, deps: Any = None
) -> list[BaseTool]:
    """Tools for LangChain's `create_agent` and `bind_tools`, and for LangGraph's `ToolNode`."""
    import_extra("langgraph.prebuilt", "langchain")
    from handrail.integrations._langchain import tools_of

    return tools_of(_bridge.Bridge(box, caller, deps))


def pydantic_ai_toolset(
    box: Toolbox, *, caller: _bridge.Who = None, deps: Any = None
) -> AbstractToolset[Any]:
    """A toolset for Pydantic AI's `Agent(toolsets=[...])`."""
    import_extra("pydantic_ai", "pydantic-ai")
    from handrail.integrations._pydantic_ai import Toolset

    return Toolset(_bridge.Bridge(box, caller, deps))


def openai_agents_tools(
    box: Toolbox, *, caller: _bridge.Who = None, deps: Any = None
) -> list[Tool]:
    """Tools for the OpenAI Agents SDK's `Agent(tools=...)`."""
    import_extra("agents.tool_context", "openai-agents")
    from handrail.integrations._openai_agents import tools_of

    return tools_of(_bridge.Bridge(box, caller, deps))
