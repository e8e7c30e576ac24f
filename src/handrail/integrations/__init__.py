"""Adapters that give a toolbox to an agent framework. Each framework is imported on first use."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from handrail._core.errors import import_extra
from handrail.integrations import _bridge

if TYPE_CHECKING:
    from agents import Tool
    from langchain_core.tools import BaseTool
    from pydantic_ai.toolsets import AbstractToolset

    from handrail._tools import Toolbox

__all__ = ["langchain_tools", "openai_agents_tools", "pydantic_ai_toolset"]


def langchain_tools(
    box: Toolbox, *, caller: _bridge.CallerSource = None, deps: Any = None
) -> list[BaseTool]:
    """Return a toolbox's tools for LangChain and LangGraph.

    Each call goes through the toolbox's checks, journal and log. A failure is returned to the
    model as a `ToolMessage`, and is never raised.

    Example:
        ```py
        agent = langchain.agents.create_agent(model, langchain_tools(box))
        ```

    Args:
        box: The toolbox. Register its tools before this call.
        caller: Who makes the calls: a `Caller`, or a function from the deps to one.
            With a function, every tool is listed, and a call without the scope is refused.
        deps: What a tool gets as `Context.deps`. By default, the run's `context`.

    Returns:
        Tools for `create_agent`, `bind_tools` or a `ToolNode`.

    Raises:
        DefinitionError: The `langchain` extra is missing, or an argument is wrong.
    """
    import_extra("langgraph.prebuilt", "langchain")
    from handrail.integrations._langchain import tools_of

    return tools_of(_bridge.Bridge(box, caller, deps))


def pydantic_ai_toolset(
    box: Toolbox, *, caller: _bridge.CallerSource = None, deps: Any = None
) -> AbstractToolset[Any]:
    """Return a toolbox as a toolset for Pydantic AI.

    Each call goes through the toolbox's checks, journal and log. Refused arguments are raised
    as `ModelRetry`, and any other failure as `ToolFailed`.

    Example:
        ```py
        agent = pydantic_ai.Agent(model, toolsets=[pydantic_ai_toolset(box)])
        ```

    Args:
        box: The toolbox. Register its tools before this call.
        caller: Who makes the calls: a `Caller`, or a function from the deps to one.
            The model is offered only the tools whose scopes the caller has.
        deps: What a tool gets as `Context.deps`. By default, the run's `deps`.

    Returns:
        A toolset for `Agent(toolsets=[...])`.

    Raises:
        DefinitionError: The `pydantic-ai` extra is missing, or an argument is wrong.
    """
    import_extra("pydantic_ai", "pydantic-ai")
    from handrail.integrations._pydantic_ai import Toolset

    return Toolset(_bridge.Bridge(box, caller, deps))


def openai_agents_tools(
    box: Toolbox, *, caller: _bridge.CallerSource = None, deps: Any = None
) -> list[Tool]:
    """Return a toolbox's tools for the OpenAI Agents SDK.

    Each call goes through the toolbox's checks, journal and log. A failure is returned to the
    model as the tool's output, and is never raised.

    Example:
        ```py
        agent = agents.Agent("Support", tools=openai_agents_tools(box))
        ```

    Args:
        box: The toolbox. Register its tools before this call.
        caller: Who makes the calls: a `Caller`, or a function from the deps to one.
            The model is offered only the tools whose scopes the caller has.
        deps: What a tool gets as `Context.deps`. By default, the run's `context`.

    Returns:
        Tools for `Agent(tools=...)`.

    Raises:
        DefinitionError: The `openai-agents` extra is missing, or an argument is wrong.
    """
    import_extra("agents.tool_context", "openai-agents")
    from handrail.integrations._openai_agents import tools_of

    return tools_of(_bridge.Bridge(box, caller, deps))
