"""Calls go to the `ToolManager` that an agent uses, without the rest of the agent's loop."""

from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, RunContext, Tool
from pydantic_ai.messages import ToolCallPart
from pydantic_ai.models.test import TestModel
from pydantic_ai.tool_manager import ToolManager
from pydantic_ai.toolsets import FunctionToolset
from pydantic_ai.usage import RunUsage


def tool(function, timeout=None):
    toolset = FunctionToolset([Tool(function, name="tool", timeout=timeout)], max_retries=1)
    context = RunContext(deps=None, model=TestModel(), usage=RunUsage())
    manager = None

    async def call(text):
        nonlocal manager
        manager = manager or await ToolManager(toolset).for_run_step(context)
        return await manager.handle_call(ToolCallPart("tool", text, "1"))

    return call


tool_with_timeout = tool


def returned(answer):
    return answer


async def approve_and_resume_twice(function):
    tools = [Tool(function, requires_approval=True)]
    agent = Agent(TestModel(), tools=tools, output_type=[str, DeferredToolRequests])
    paused = await agent.run("go")
    for _ in range(2):
        approved = DeferredToolResults(approvals={paused.output.approvals[0].tool_call_id: True})
        await agent.run(message_history=paused.all_messages(), deferred_tool_results=approved)
