"""Each framework's real agent loop, on a model that makes one scripted call in each turn.

`play(box, calls, ...)` gives what the model was offered, and what it was told after each call.
"""

import asyncio
import json
from dataclasses import dataclass, field
from uuid import uuid4

import agents
import pydantic_ai
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from handrail.integrations import langchain_tools, openai_agents_tools, pydantic_ai_toolset

PAY = ("pay", '{"amount": 5}')


@dataclass
class Played:
    offered: dict = field(default_factory=dict)
    told: list = field(default_factory=list)


class ChatModel(GenericFakeChatModel):
    offered: dict = {}  # noqa: RUF012

    def bind_tools(self, tools, **_):
        functions = (convert_to_openai_tool(tool)["function"] for tool in tools)
        self.offered = {function["name"]: function["parameters"] for function in functions}
        return self


def langchain_call(name, text, call_id="call_0"):
    return {"name": name, "args": json.loads(text), "id": call_id, "type": "tool_call"}


def langchain_model(*calls):
    replies = [AIMessage("", tool_calls=[langchain_call(*call)]) for call in calls]
    return ChatModel(messages=iter([*replies, AIMessage("done")]))


def play_langchain(box, calls, *, run_deps=None, in_loop=False, middleware=(), **options):
    # An agent takes a call whose id it has seen as already answered.
    model = langchain_model(*((*call, f"call_{n}") for n, call in enumerate(calls)))
    agent = create_agent(model, langchain_tools(box, **options), middleware=middleware)
    start = {"messages": [("user", "go")]}
    if in_loop:
        end = asyncio.run(agent.ainvoke(start, context=run_deps))
    else:
        end = agent.invoke(start, context=run_deps)
    return Played(model.offered, [m.content for m in end["messages"] if isinstance(m, ToolMessage)])


def play_langchain_async(box, calls, **options):
    return play_langchain(box, calls, in_loop=True, **options)


def pydantic_ai_model(calls, played):
    def answer(messages, info):
        played.offered = {tool.name: tool.parameters_json_schema for tool in info.function_tools}
        turn = sum(isinstance(message, ModelResponse) for message in messages)
        if turn:
            content = messages[-1].parts[0].content
            played.told.append(content if isinstance(content, str) else json.dumps(content))
        part = ToolCallPart(*calls[turn], "call_0") if turn < len(calls) else TextPart("done")
        return ModelResponse([part])

    return FunctionModel(answer)


def play_pydantic_ai(box, calls, *, run_deps=None, **options):
    played = Played()
    toolsets = [pydantic_ai_toolset(box, **options)]
    agent = pydantic_ai.Agent(pydantic_ai_model(calls, played), toolsets=toolsets, retries=5)
    asyncio.run(agent.run("go", deps=run_deps))
    return played


def openai_agents_steps(calls):
    steps = [[function_call(*call, call_id=f"call_{n}")] for n, call in enumerate(calls)]
    return [*steps, [assistant_message("done")]]


def play_openai_agents(box, calls, *, run_deps=None, trace_id=True, **options):
    model = ScriptedModel(openai_agents_steps(calls))
    agent = agents.Agent("test", model=model, tools=openai_agents_tools(box, **options))
    trace_id = f"trace_{uuid4().hex}" if trace_id else None
    config = agents.RunConfig(tracing_disabled=True, trace_id=trace_id)
    asyncio.run(agents.Runner.run(agent, "go", context=run_deps, run_config=config))
    last = model.calls[-1]
    return Played(
        {tool.name: tool.params_json_schema for tool in last.tools},
        [item["output"] for item in last.input if item.get("type") == "function_call_output"],
    )


PLAYERS = [play_langchain, play_langchain_async, play_pydantic_ai, play_openai_agents]
