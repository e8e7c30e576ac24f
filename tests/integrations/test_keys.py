"""Journal keys are stored data, so each derivation is pinned to the value that 0.1.0 gave."""

import asyncio
from datetime import UTC, datetime
from types import SimpleNamespace

import agents
import pydantic_ai
import pytest
from agents.testing import ScriptedModel
from agents.tracing.traces import TraceImpl
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.prebuilt import ToolRuntime
from langgraph.runtime import ExecutionInfo
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.models.test import TestModel as PydanticModel

from handrail.integrations import langchain_tools, openai_agents_tools, pydantic_ai_toolset
from tests.integrations.frameworks import PAY, langchain_call, openai_agents_steps

REPLY = AIMessage("", id="reply-1", tool_calls=[langchain_call(*PAY)])


def place(thread_id):
    return ExecutionInfo("checkpoint-1", "", "task-1", thread_id)


@pytest.mark.parametrize(
    ("state", "info", "key"),
    [
        ({"messages": [REPLY]}, place("thread-1"), "cc365b03bcdffbf7d1e6a95dbcbfff2e"),
        ([REPLY, HumanMessage("go")], place("thread-1"), "cc365b03bcdffbf7d1e6a95dbcbfff2e"),
        (SimpleNamespace(messages=[REPLY]), place("thread-1"), "cc365b03bcdffbf7d1e6a95dbcbfff2e"),
        ({"messages": [REPLY]}, place(None), "e1838b65fcc63e9499ab26c169e5a669"),
        (
            {"messages": [REPLY, AIMessage("")]},
            place("thread-1"),
            "e1838b65fcc63e9499ab26c169e5a669",
        ),
        ({}, place("thread-1"), "e1838b65fcc63e9499ab26c169e5a669"),
        ({"messages": [REPLY]}, None, None),
    ],
)
def test_langgraph(box, paid, state, info, key):
    runtime = ToolRuntime(
        state=state,
        context=None,
        config={},
        stream_writer=print,
        tool_call_id="call_0",
        store=None,
        execution_info=info,
    )
    call = langchain_call(*PAY)
    langchain_tools(box)[0].invoke(call | {"args": call["args"] | {"_runtime": runtime}})
    assert paid == [key]


RESPONSE = ModelResponse(
    [ToolCallPart(*PAY, "call_0")], run_id="run-0", timestamp=datetime(2030, 1, 2, tzinfo=UTC)
)


@pytest.mark.parametrize(
    ("messages", "run_id", "key"),
    [
        ([RESPONSE], "run-1", "7621201453b6993bdcfe615b9ff43dc1"),
        ([], "run-1", "c1e5c4998555b8a40300235a86ec6ef4"),
        ([], None, None),
    ],
)
def test_pydantic_ai(box, paid, messages, run_id, key):
    context = pydantic_ai.RunContext(
        deps=None,
        model=PydanticModel(),
        usage=pydantic_ai.RunUsage(),
        messages=messages,
        tool_call_id="call_0",
        run_id=run_id,
        run_step=3,
    )
    asyncio.run(pydantic_ai_toolset(box).call_tool("pay", {"amount": 5}, context, None))
    assert paid == [key]


@pytest.mark.parametrize("trace_from", ["config", "current trace"])
def test_openai_agents(box, paid, trace_from, monkeypatch):
    model = ScriptedModel(openai_agents_steps([PAY]))
    agent = agents.Agent("test", model=model, tools=openai_agents_tools(box))
    config = agents.RunConfig(tracing_disabled=True)
    if trace_from == "config":
        config.trace_id = "trace_1"
    else:
        trace = TraceImpl("test", "trace_1", None, None, processor=None)
        monkeypatch.setattr(
            "handrail.integrations._openai_agents.adapter.get_current_trace", lambda: trace
        )
    asyncio.run(agents.Runner.run(agent, "go", run_config=config))
    assert paid == ["71ec7812f00cb72282ce5e5adf369b81"]
