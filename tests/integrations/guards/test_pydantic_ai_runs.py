"""A Pydantic AI run in no named conversation keeps its lock if its history is trimmed."""

from itertools import count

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


def test_a_lock_holds_in_a_history_that_has_lost_its_conversation(refund, paid, journal):
    steps = count()

    def reply(messages, _):
        call = ToolCallPart("refund", {"order": getattr(messages[-1].parts[-1], "content", "")})
        return ModelResponse([TextPart(".") if next(steps) % 2 else call])

    guard = guard_pydantic_ai(journal=journal)
    agent = Agent(FunctionModel(reply), tools=[refund], capabilities=[guard])
    history = [type(each)(parts=each.parts) for each in agent.run_sync("lost").all_messages()]
    agent.run_sync("A", message_history=history)
    agent.run_sync("B")
    assert [order for order, _ in paid] == ["lost", "B"]
