"""A LangGraph run keeps its lock if its history is trimmed, and its calls their streamed text."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware, before_model
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, RemoveMessage
from langchain_core.outputs import ChatGenerationChunk
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Send

from handrail import Toolbox
from handrail.integrations import guard_langchain, langchain_tools

GO = {"messages": [("user", "go")]}


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **_):
        return self


def call(order):
    return {"id": "call", "name": "refund", "args": {"order": order}}


def model_of(*orders):
    """Each reply refunds an order, and `None` ends a run."""
    replies = (AIMessage("", tool_calls=[call(order)]) if order else "Done." for order in orders)
    return Scripted(messages=replies)


def orders_in(paid):
    return [order for order, _ in paid]


@before_model
def forget(state, runtime):
    return {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), ("user", "go on")]}


def summarise():
    model = Scripted(messages=iter(["A summary."] * 9))
    return SummarizationMiddleware(model, trigger=("messages", 3), keep=("messages", 2))


@pytest.mark.parametrize("trim", [lambda: forget, summarise])
@pytest.mark.parametrize("way", ["guard", "journal", "adapter"])
def test_a_lock_outlasts_a_trimmed_history_and_ends_with_its_run(trim, way, refund, paid, journal):
    tools, guards = [refund], [guard_langchain(journal=journal if way == "journal" else None)]
    if way == "adapter":
        (box := Toolbox()).tool(refund)
        tools, guards = langchain_tools(box), []
    model = model_of("A", "B", "lost", "C", "C", "D", None, "E", None)
    agent = create_agent(model, tools, middleware=[trim(), *guards])
    agent.invoke(GO)
    assert orders_in(paid) == ["A", "B", "lost"]
    asyncio.run(agent.ainvoke(GO))
    assert orders_in(paid)[3:] == ["E"]


def test_a_node_with_a_timeout_keeps_the_lock(refund, paid):
    model, guard = model_of("lost", "B", "B", None), guard_langchain()
    graph = StateGraph(MessagesState)
    graph.add_node(
        "model", lambda _: {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), model.invoke("go")]}
    )
    node = ToolNode([refund], awrap_tool_call=guard.awrap_tool_call)
    graph.add_node("tools", node, timeout=60).add_edge(START, "model").add_edge("tools", "model")
    asyncio.run(graph.add_conditional_edges("model", tools_condition).compile().ainvoke(GO))
    assert orders_in(paid) == ["lost"]


def test_calls_that_no_reply_holds_share_the_lock(refund, paid):
    graph, guard = StateGraph(MessagesState), guard_langchain()
    orders = iter([["A", "B"], ["lost"], ["C"], []])

    def send(_):
        return [Send("tools", [call(order) | {"type": "tool_call"}]) for order in next(orders)]

    graph.add_node("plan", lambda _: {}).add_conditional_edges("plan", send)
    graph.add_node("tools", ToolNode([refund], wrap_tool_call=guard.wrap_tool_call))
    graph.add_edge(START, "plan").add_edge("tools", "plan").compile().invoke(GO)
    assert sorted(orders_in(paid)) == ["A", "B", "lost"]


def test_histories_side_by_side_are_separate_runs(refund, paid):
    graph, guard = StateGraph(MessagesState), guard_langchain()
    states = [{"messages": [AIMessage("", id=id, tool_calls=[call("A")])]} for id in "xyz"]
    graph.add_node("tools", ToolNode([refund], wrap_tool_call=guard.wrap_tool_call))
    graph.add_conditional_edges(START, lambda _: [Send("tools", state) for state in states])
    graph.compile().invoke(GO)
    assert orders_in(paid) == ["A"] * 3


class Streaming(Scripted):
    """Streams each of its texts as the arguments of one call."""

    def _stream(self, *_, **__):
        text = next(self.messages)
        yield ChatGenerationChunk(message=AIMessageChunk("" if text else "Done."))
        for at, letter in enumerate(text):
            piece = {"index": 0, "args": letter} | ({} if at else {"id": "call", "name": "refund"})
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[piece]))


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("end", ['"cents": 12', '"cents": 1.', '"cents": 1, "cents": 2}', '"ce'])
def test_streamed_arguments_that_are_broken_do_not_run(end, is_async, refund, paid):
    texts = ['{"order": "A", ' + end, '{"order": "B", "cents": 1250}', ""]
    agent = create_agent(Streaming(messages=iter(texts)), [refund], middleware=[guard_langchain()])

    async def stream():
        return [each async for each in agent.astream(GO, stream_mode="messages")]

    events = asyncio.run(stream()) if is_async else list(agent.stream(GO, stream_mode="messages"))
    assert paid == [("B", 1250)] and any("executed: no" in each.text for each, _ in events)


@pytest.mark.filterwarnings("ignore:.*(beta|experimental)")
def test_a_key_given_twice_does_not_run_in_a_stream_of_events(refund, paid):
    texts = ['{"order": "A", "cents": 1, "cents": 2}', '{"order": "B", "cents": 1250}', ""]
    agent = create_agent(Streaming(messages=iter(texts)), [refund], middleware=[guard_langchain()])
    list(agent.stream_events(GO, version="v3"))
    assert paid == [("B", 1250)]


@pytest.mark.parametrize("step", [1, -1])
def test_a_broken_call_does_not_run_under_anothers_id(step, refund, paid):
    class Sharing(Scripted):
        def _stream(self, messages, *_, **__):
            yield ChatGenerationChunk(message=AIMessageChunk(""))
            for at, end in enumerate(["1", "2}"][::step] if len(messages) == 1 else ()):
                text = '{"order": "A", "cents": ' + end
                piece = {"index": at, "id": "call", "name": "refund", "args": text}
                yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[piece]))

    agent = create_agent(Sharing(messages=iter(())), [refund], middleware=[guard_langchain()])
    events = list(agent.stream(GO, stream_mode="messages"))
    assert paid == [] and any("executed: no" in each.text for each, _ in events)
