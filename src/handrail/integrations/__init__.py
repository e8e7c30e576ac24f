"""Guards for the tools that a framework's agent has, and adapters that give it a toolbox.

Each framework is imported on first use.
"""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from os import PathLike
from typing import TYPE_CHECKING, Any

from handrail._core.errors import DefinitionError, import_extra
from handrail._tools.gate import Gate
from handrail._tools.host import CallerSource, ConversationSource
from handrail.integrations._adapter import Adapter
from handrail.integrations._guard import Guard, read_request

if TYPE_CHECKING:
    from agents import Agent, Tool
    from langchain_core.tools import BaseTool
    from pydantic_ai.toolsets import AbstractToolset

    from handrail._journal.journal import Journal
    from handrail._tools import Toolbox, ToolOptions
    from handrail.integrations._adk import AdkPlugin
    from handrail.integrations._langchain.guard import GuardMiddleware
    from handrail.integrations._pydantic_ai.guard import GuardCapability
    from handrail.integrations._strands.guard import StrandsPlugin

__all__ = [
    "guard_adk",
    "guard_langchain",
    "guard_openai_agents",
    "guard_pydantic_ai",
    "guard_strands",
    "langchain_tools",
    "openai_agents_tools",
    "pydantic_ai_toolset",
    "sync_approvals",
]


def langchain_tools(
    box: Toolbox,
    *,
    caller: CallerSource = None,
    conversation: ConversationSource = None,
    deps: Any = None,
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
        conversation: The id of the conversation that the calls belong to, a `Conversation`, or a
            function from the deps to either. By default, the run's thread, or else the run.
        deps: What a tool gets as `Context.deps`. By default, the run's `context`.

    Returns:
        Tools for `create_agent`, `bind_tools` or a `ToolNode`.

    Raises:
        DefinitionError: The `langchain` extra is missing, or an argument is wrong.
    """
    import_extra("langgraph.prebuilt", "langchain")
    from handrail.integrations._langchain.adapter import tools_of

    return tools_of(Adapter(box, caller, conversation, deps))


def pydantic_ai_toolset(
    box: Toolbox,
    *,
    caller: CallerSource = None,
    conversation: ConversationSource = None,
    deps: Any = None,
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
        conversation: The id of the conversation that the calls belong to, a `Conversation`, or a
            function from the deps to either. By default, the run's thread, or else the run.
        deps: What a tool gets as `Context.deps`. By default, the run's `deps`.

    Returns:
        A toolset for `Agent(toolsets=[...])`.

    Raises:
        DefinitionError: The `pydantic-ai` extra is missing, or an argument is wrong.
    """
    import_extra("pydantic_ai", "pydantic-ai")
    from handrail.integrations._pydantic_ai.adapter import Toolset

    return Toolset(Adapter(box, caller, conversation, deps))


def openai_agents_tools(
    box: Toolbox,
    *,
    caller: CallerSource = None,
    conversation: ConversationSource = None,
    deps: Any = None,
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
        conversation: The id of the conversation that the calls belong to, a `Conversation`, or a
            function from the deps to either. By default, the run's thread, or else the run.
        deps: What a tool gets as `Context.deps`. By default, the run's `context`.

    Returns:
        Tools for `Agent(tools=...)`.

    Raises:
        DefinitionError: The `openai-agents` extra is missing, or an argument is wrong.
    """
    import_extra("agents.tool_context", "openai-agents")
    from handrail.integrations._openai_agents.adapter import tools_of

    return tools_of(Adapter(box, caller, conversation, deps))


def guard_langchain(
    *,
    journal: Journal | None = None,
    options: Mapping[str, ToolOptions] | None = None,
    policy: str | PathLike[str] | None = None,
    caller: CallerSource = None,
    conversation: ConversationSource = None,
) -> GuardMiddleware:
    """Return a middleware that guards the tools of a LangChain agent or a `ToolNode`.

    Each call goes through the checks, journal and log that a toolbox's would. One that needs a
    person pauses the run, and `sync_approvals` resumes it. `.gate` of the result is its `Gate`, to
    `recover` its calls.

    Example:
        ```py
        options = {"refund": {"approval": True, "key": lambda args: args["order"]}}
        guard = guard_langchain(journal=journal, options=options)
        agent = create_agent(model, tools, middleware=[guard], checkpointer=saver)
        ```

    Args:
        journal: Remembers keys, approvals and conversations, across restarts and processes.
        options: The options of `Toolbox.tool`, by a tool's name or by a glob. `name`,
            `description`, `input` and `isolation` are the framework's to decide.
        policy: A TOML file of further settings and rules. Its `journal` is used if none is given.
        caller: Who makes the calls: a `Caller`, or a function from the run's `context` to one.
        conversation: The id of the conversation that the calls belong to, a `Conversation`, or a
            function from the run's `context` to either. By default, its thread, or else the run.

    Returns:
        A middleware, to be listed last. A `ToolNode` takes its `wrap_tool_call` and
        `awrap_tool_call`.

    Raises:
        DefinitionError: The `langchain` extra is missing, or an argument is wrong.
            A name in `options` that matches no tool is raised by the run, before any tool runs.
    """
    import_extra("langgraph.prebuilt", "langchain")
    from handrail.integrations._langchain.guard import GuardMiddleware, ListeningMiddleware

    gate = Guard(journal, options, policy, caller=caller, conversation=conversation)
    return ListeningMiddleware(gate) if gate.needs_user_texts else GuardMiddleware(gate)


def guard_pydantic_ai(
    *,
    journal: Journal | None = None,
    options: Mapping[str, ToolOptions] | None = None,
    policy: str | PathLike[str] | None = None,
    caller: CallerSource = None,
    conversation: ConversationSource = None,
) -> GuardCapability:
    """Return a capability that guards the tools of a Pydantic AI agent.

    Each call goes through the checks, journal and log that a toolbox's would. One that needs a
    person pauses the run, and `sync_approvals` resumes it. `.gate` of the result is its `Gate`, to
    `recover` its calls.

    Example:
        ```py
        options = {"refund": {"approval": True, "key": lambda args: args["order"]}}
        guard = guard_pydantic_ai(journal=journal, options=options)
        agent = Agent(model, capabilities=[guard], output_type=[str, DeferredToolRequests])
        ```

    Args:
        journal: Remembers keys, approvals and conversations, across restarts and processes.
        options: The options of `Toolbox.tool`, by a tool's name or by a glob. `name`,
            `description`, `input` and `isolation` are the framework's to decide.
        policy: A TOML file of further settings and rules. Its `journal` is used if none is given.
        caller: Who makes the calls: a `Caller`, or a function from the run's `deps` to one.
        conversation: The id of the conversation that the calls belong to, a `Conversation`, or a
            function from the run's `deps` to either. By default, the run's thread, or else the run.

    Returns:
        A capability for `Agent(capabilities=[...])`.

    Raises:
        DefinitionError: The `pydantic-ai` extra is missing, or an argument is wrong.
            A name in `options` that matches no tool is raised by the run, before any tool runs.
    """
    import_extra("pydantic_ai", "pydantic-ai")
    from handrail.integrations._pydantic_ai.guard import capability_for

    return capability_for(Guard(journal, options, policy, caller=caller, conversation=conversation))


def guard_openai_agents(
    agent: Agent[Any],
    *,
    journal: Journal | None = None,
    options: Mapping[str, ToolOptions] | None = None,
    policy: str | PathLike[str] | None = None,
    caller: CallerSource = None,
    conversation: ConversationSource = None,
) -> Agent[Any]:
    """Return a clone of an OpenAI Agents SDK agent whose tools, MCP tools included, are guarded.

    Each call goes through the checks, journal and log that a toolbox's would. One that needs a
    person pauses the run, and `sync_approvals` resumes it. `.gate` of the result is its `Gate`, to
    `recover` its calls.

    Example:
        ```py
        options = {"refund": {"approval": True, "key": lambda args: args["order"]}}
        agent = guard_openai_agents(agent, journal=journal, options=options)
        ```

    Args:
        agent: The agent, which is left unchanged. The agents that it hands off to are cloned and
            guarded too.
        journal: Remembers keys, approvals and conversations, across restarts and processes.
        options: The options of `Toolbox.tool`, by a tool's name or by a glob. `name`,
            `description`, `input` and `isolation` are the framework's to decide.
        policy: A TOML file of further settings and rules. Its `journal` is used if none is given.
        caller: Who makes the calls: a `Caller`, or a function from the run's `context` to one.
        conversation: The id of the conversation that the calls belong to, a `Conversation`, or a
            function from the run's `context` to either. By default, its thread, or else the run.

    Returns:
        The clone. Run it, and load saved states with it, in place of `agent`.

    Raises:
        DefinitionError: The `openai-agents` extra is missing, or an argument is wrong.
            So is a name in `options` that matches no tool. If there are MCP servers, the run
            raises that, before any tool runs.
    """
    import_extra("agents.tool_context", "openai-agents")
    from handrail.integrations._openai_agents.guard import guard_agent

    return guard_agent(
        agent, Guard(journal, options, policy, caller=caller, conversation=conversation)
    )


def guard_adk(
    *,
    journal: Journal | None = None,
    options: Mapping[str, ToolOptions] | None = None,
    policy: str | PathLike[str] | None = None,
    caller: CallerSource = None,
    conversation: ConversationSource = None,
) -> AdkPlugin:
    """Return a plugin that guards the tools of every agent in a Google ADK app.

    Each call goes through the checks, journal and log that a toolbox's would. One that needs a
    person pauses the run, and `sync_approvals` resumes it. `.gate` of the result is its `Gate`, to
    `recover` its calls.

    Example:
        ```py
        guard = guard_adk(journal=journal, options={"refund": {"approval": True}})
        app = App(name="desk", root_agent=agent, plugins=[guard])
        ```

    Args:
        journal: Remembers keys, approvals and conversations, across restarts and processes.
        options: The options of `Toolbox.tool`, by a tool's name or by a glob. `name`,
            `description`, `input` and `isolation` are the framework's to decide.
        policy: A TOML file of further settings and rules. Its `journal` is used if none is given.
        caller: Who makes the calls: a `Caller`, or a function from the `ReadonlyContext` to one.
        conversation: The id of the conversation that the calls belong to, a `Conversation`, or a
            function from the `ReadonlyContext` to either. By default, the user's session.

    Returns:
        A plugin for `App(plugins=[...])`.

    Raises:
        DefinitionError: The `adk` extra is missing, or an argument is wrong.
            A misspelt name in `options` is raised by the run, before any tool runs.
    """
    import_extra("google.adk", "adk")
    from handrail.integrations._adk import AdkPlugin

    gate = Gate(journal, options, policy=policy, caller=caller, conversation=conversation)
    return AdkPlugin(gate)


def guard_strands(
    *,
    journal: Journal | None = None,
    options: Mapping[str, ToolOptions] | None = None,
    policy: str | PathLike[str] | None = None,
    caller: CallerSource = None,
    conversation: ConversationSource = None,
) -> StrandsPlugin:
    """Return a plugin that guards the tools of a Strands agent.

    Each call goes through the checks, journal and log that a toolbox's would. One that needs a
    person pauses the run, and `sync_approvals` resumes it. `.gate` of the result is its `Gate`, to
    `recover` its calls.

    Example:
        ```py
        guard = guard_strands(journal=journal, options={"refund": {"approval": True}})
        agent = Agent(model, tools=tools, plugins=[guard])
        ```

    Args:
        journal: Remembers keys, approvals and conversations, across restarts and processes.
        options: The options of `Toolbox.tool`, by a tool's name or by a glob. `name`,
            `description`, `input` and `isolation` are the framework's to decide.
        policy: A TOML file of further settings and rules. Its `journal` is used if none is given.
        caller: Who makes the calls: a `Caller`, or a function from the `invocation_state` to one.
        conversation: The id of the conversation that the calls belong to, a `Conversation`, or a
            function from the `invocation_state` to either. By default, the session or the agent.

    Returns:
        A plugin for `Agent(plugins=[...])`.

    Raises:
        DefinitionError: The `strands` extra is missing, or an argument is wrong.
            A misspelt name in `options` is raised by the run, before any tool runs.
    """
    import_extra("strands", "strands")
    from handrail.integrations._strands.guard import StrandsPlugin

    gate = Gate(journal, options, policy=policy, caller=caller, conversation=conversation)
    return StrandsPlugin(gate)


async def sync_approvals(paused: Any, journal: Journal) -> Any:
    """Return what a framework needs to resume a run that a guard has paused.

    On resuming, an approved call runs once, a denied one is refused with the reason, and one that
    is still undecided pauses the run again. A pause that is not the guard's is left unanswered.

    Example:
        ```py
        journal.approve(journal.approvals()[0].id, by="ana")
        result = await Runner.run(agent, await sync_approvals(paused, journal))
        ```

    Args:
        paused: What the framework's run returned. It may also be Pydantic AI's
            `DeferredToolRequests`, LangGraph's `StateSnapshot` or the Agents SDK's `RunState`.
            For ADK it is the list of the run's events, or its `Session`.
        journal: The guard's journal.

    Returns:
        Pydantic AI's `DeferredToolResults`, LangGraph's `Command`, the Agents SDK's `RunState`,
        ADK's `new_message`, or the prompt for Strands.

    Raises:
        DefinitionError: `paused` is not a paused run, or its approval requests are not in
            `journal`.
    """
    from handrail._journal.journal import store_of

    sample = paused[0] if isinstance(paused, list) and paused else paused
    packages = {kind.__module__.partition(".")[0] for kind in type(sample).__mro__}
    if packages & {"google", "strands"}:
        plugin = import_module(f"{__name__}.{'_adk' if 'google' in packages else '_strands.guard'}")
        answer, requests = plugin.resume(paused)
        for request in filter(None, requests):
            await read_request(store_of(journal), request)
        return answer
    if "pydantic_ai" in packages:
        from handrail.integrations._pydantic_ai import guard as pydantic_ai

        return await pydantic_ai.resume(paused, store_of(journal))
    if "agents" in packages:
        from handrail.integrations._openai_agents import guard as openai_agents

        return await openai_agents.resume(paused, store_of(journal))
    if "langgraph" in packages or isinstance(paused, Mapping):
        from handrail.integrations._langchain import interrupts

        return await interrupts.resume(paused, store_of(journal))
    raise DefinitionError(f"expected what a framework's run returned, not {type(paused).__name__}")
