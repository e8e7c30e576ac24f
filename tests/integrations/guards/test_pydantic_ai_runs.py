"""A Pydantic AI run in no named conversation keeps its lock if its history is trimmed."""

from pydantic_ai import Agent
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from handrail.integrations import guard_pydantic_ai


def test_a_lock_outlasts_a_summarised_history(refund, paid):
    orders = iter(["A", "B", "lost", "C", "C", "D", None, "E", None])
    summary = ModelRequest.user_text_prompt("A summary.")

    def reply(*_):
        order = next(orders)
        return ModelResponse([ToolCallPart("refund", {"order": order}) if order else TextPart(".")])

    def summarise(messages):
        if len(messages) < 7 or messages[0] is summary:
            return messages
        return [summary, *messages[-2:]]

    capabilities = [guard_pydantic_ai(), ProcessHistory(summarise)]
    agent = Agent(FunctionModel(reply), tools=[refund], capabilities=capabilities)
    agent.run_sync("go")
    agent.run_sync("go")
    assert [order for order, _ in paid] == ["A", "B", "lost", "E"]
