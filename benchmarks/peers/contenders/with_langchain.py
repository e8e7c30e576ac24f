"""A tool gets a dict, which LangChain's model classes make with `json.loads`."""

import json


def parser(model):
    from langchain_core.output_parsers import PydanticOutputParser

    return PydanticOutputParser(pydantic_object=model).parse


def streamer(model):
    from collections import deque

    from langchain_core.output_parsers import JsonOutputParser

    transform = JsonOutputParser(pydantic_object=model).transform
    return lambda chunks: model.model_validate(deque(transform(iter(chunks)), maxlen=1)[0])


def _wrapped(function):
    from langchain_core.tools import tool

    return tool("tool")(function)


def _call(text):
    return {"type": "tool_call", "id": "1", "name": "tool", "args": json.loads(text)}


def sync_tool(function):
    wrapped = _wrapped(function)
    return lambda text: wrapped.invoke(_call(text))


def tool(function):
    wrapped = _wrapped(function)
    return lambda text: wrapped.ainvoke(_call(text))


def returned(message):
    return json.loads(message.content)


def tool_with_timeout(function, seconds):
    """A tool has no timeout, but the node that runs it has."""
    from langchain_core.messages import AIMessage
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode

    graph = StateGraph(MessagesState)
    graph.add_node("tools", ToolNode([_wrapped(function)]), timeout=seconds)
    compiled = graph.add_edge(START, "tools").compile()
    return lambda text: compiled.ainvoke({"messages": [AIMessage("", tool_calls=[_call(text)])]})


async def call_with_retries(function):
    from langchain.agents import create_agent
    from langchain.agents.middleware import ToolRetryMiddleware
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    class Scripted(GenericFakeChatModel):
        def bind_tools(self, *_, **__):
            return self

    model = Scripted(messages=iter([AIMessage("", tool_calls=[_call("{}")]), "done"]))
    retries = ToolRetryMiddleware(initial_delay=0)
    await create_agent(model, [_wrapped(function)], middleware=[retries]).ainvoke(
        {"messages": "go"}
    )
