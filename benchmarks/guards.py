"""What a guard with no journal adds to a one-call run of its framework, on a scripted model."""

import asyncio
from statistics import median
from time import process_time

import agents
import pydantic_ai
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from timing import report

from handrail.integrations import guard_langchain, guard_openai_agents, guard_pydantic_ai

ARGS, TEXT = {"order": "A7", "cents": 5}, '{"order": "A7", "cents": 5}'
OPTIONS = {"refund": {"allow": lambda caller, args: args["cents"] < 100}}
LOOP = asyncio.new_event_loop()


def refund(order: str, cents: int) -> str:
    """Pay an order back."""
    return "refunded"


def with_pydantic_ai(is_guarded):
    async def answer(messages, info):
        part = ToolCallPart("refund", TEXT) if len(messages) == 1 else TextPart("done")
        return ModelResponse([part])

    guards = [guard_pydantic_ai(options=OPTIONS)] if is_guarded else []
    agent = pydantic_ai.Agent(FunctionModel(answer), tools=[refund], capabilities=guards)
    return lambda: LOOP.run_until_complete(agent.run("go")).all_messages()[2].parts[0].content


class ChatModel(BaseChatModel):
    _llm_type = "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__):
        calls = [{"id": "1", "name": "refund", "args": ARGS}] if len(messages) == 1 else []
        return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=calls))])


def with_langchain(is_guarded):
    guards = [guard_langchain(options=OPTIONS)] if is_guarded else []
    agent = create_agent(ChatModel(), [refund], middleware=guards)
    return lambda: agent.invoke({"messages": [("user", "go")]})["messages"][2].content


def with_openai_agents(is_guarded):
    agent = agents.Agent("Support", tools=[agents.function_tool(refund)])
    agent = guard_openai_agents(agent, options=OPTIONS) if is_guarded else agent

    def run():
        steps = [[function_call("refund", TEXT, call_id="1")], [assistant_message("done")]]
        config = agents.RunConfig(model=ScriptedModel(steps), tracing_disabled=True)
        result = LOOP.run_until_complete(agents.Runner.run(agent, "go", run_config=config))
        return result.new_items[1].output

    return run


def cpu_time(run):
    start = process_time()
    run()
    return process_time() - start


def main():
    frameworks = {
        "Pydantic AI": with_pydantic_ai,
        "LangChain": with_langchain,
        "OpenAI Agents SDK": with_openai_agents,
    }
    for name, build in frameworks.items():
        runs = {"guarded": build(True), "bare": build(False)}
        assert [run() for run in runs.values()] == ["refunded"] * 2
        # The difference is smaller than the drift of a shared machine, so runs are taken in pairs.
        pairs = [[cpu_time(run) for run in runs.values()] for _ in range(500)]
        bare = median(bare for _, bare in pairs)
        ratio = median(guarded / bare for guarded, bare in pairs)
        report(f"{name}: a guarded run, against a bare one", bare * ratio, bare, 1.1)


if __name__ == "__main__":
    main()
