"""Read by type checkers, never run. A line that ends in an ignore must be an error."""

from typing import Any, assert_type

from pydantic import BaseModel

import handrail
from handrail import Context, Contract, Error, Failure, Result, Success, Toolbox
from handrail.models import Local, OpenAIChat
from handrail.testing import Scripted


class Ticket(BaseModel):
    title: str


def results(text: str) -> None:
    result = handrail.parse(text, Ticket)
    assert_type(result.unwrap(), Ticket)
    print(result.data.title)  # type: ignore
    if result.success is True:
        assert_type(result.data, Ticket)
    else:
        assert_type(result.error, Error)
    if again := handrail.parse(text, Ticket):
        assert_type(again.data, Ticket)
    match handrail.parse(text, list[Ticket]):
        case Success(tickets):
            assert_type(tickets, list[Ticket])
        case Failure(error):
            assert_type(error, Error)


def specs(text: str) -> Result[Ticket]:
    assert_type(handrail.parse(text, {"title": "str"}).unwrap(), Any)
    assert_type(handrail.parse(text, Contract(Ticket)).unwrap(), Ticket)
    assert_type(Contract(Ticket).reader().finish().unwrap(), Ticket)
    return Contract(Ticket).validate({})


box = Toolbox()


@box.tool
def bare(a: int) -> str:
    return str(a)


@box.tool(timeout=1, requires=["billing"], approval=lambda args: args["a"] > 1)
async def with_options(a: int, context: Context[Ticket]) -> str:
    return context.deps.title * a


async def tools() -> None:
    assert_type(bare(1), str)
    assert_type(await with_options(1, Context(deps=Ticket(title=""))), str)
    bare("1")  # type: ignore
    box.tool(bare, timeot=1)  # type: ignore


async def models() -> None:
    assert_type(handrail.ask(OpenAIChat("name"), "prompt", Ticket).unwrap(), Ticket)
    assert_type(handrail.ask(["openai:name", Local()], "prompt", Ticket).unwrap(), Ticket)
    assert_type((await handrail.ask_async(str.upper, "prompt", Ticket)).unwrap(), Ticket)
    assert_type(handrail.run(Scripted([]), "prompt", box).unwrap(), str)
    assert_type(handrail.run(Scripted([]), "prompt", box, output=Ticket).unwrap(), Ticket)
    with handrail.stream("openai:name", "prompt", Ticket) as events:
        assert_type(events.result.unwrap(), Ticket)
    handrail.prase("", Ticket)  # type: ignore
