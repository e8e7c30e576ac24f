"""The timed work. A contender is timed only on work to which it gives the right answer."""

import json
from functools import cache
from typing import Literal

from pydantic import BaseModel


class Line(BaseModel):
    sku: str
    description: str
    quantity: int
    price: float


class Order(BaseModel):
    customer: str
    priority: Literal["low", "normal", "high"]
    paid: bool
    note: str
    lines: list[Line]


def _order(lines, note="Leave the parcel with the porter if nobody answers the door."):
    line = {"description": "Stainless wall bracket, with screws", "quantity": 4, "price": 12.5}
    rows = [{"sku": f"HX-{number:03}", **line} for number in range(lines)]
    return {
        "customer": "Example Ltd",
        "priority": "high",
        "paid": True,
        "note": note,
        "lines": rows,
    }


ORDER = _order(9)
_CLEAN = json.dumps(ORDER)
REPLIES = {
    "clean": _CLEAN,
    "fenced": f"```json\n{_CLEAN}\n```",
    "single quotes": _CLEAN.replace('"', "'"),
    "trailing comma": f"{_CLEAN[:-1]},}}",
}
STREAMS = {"many values": _order(202), "one string": _order(0, "Leave it next door. " * 1000)}
ARGUMENTS = '{"a": 6, "b": 7}'
TASKS = {
    "call": ("sync tool", "sync tool, from async code", "async tool"),
    "parse": tuple(REPLIES),
    "stream": tuple(STREAMS),
}


def multiply(a: int, b: int) -> int:
    """Multiply two numbers."""
    return a * b


async def multiply_async(a: int, b: int) -> int:
    """Multiply two numbers."""
    return a * b


def plain(value):
    """What a contender returned, as JSON values."""
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", by_alias=True)
    return value


def prepare(contender, kind, form):
    """A function that does the task so many times and says if the answer is right, or `None`."""
    if kind == "call" and form == "sync tool" and hasattr(contender, "sync_tool"):
        return _repeater(contender.sync_tool(multiply), ARGUMENTS, contender.returned, 42)
    if kind == "call" and hasattr(contender, "tool"):
        call = contender.tool(multiply_async if form == "async tool" else multiply)
        return _async_repeater(call, ARGUMENTS, contender.returned, 42)
    if kind == "parse" and hasattr(contender, "parser"):
        return _repeater(contender.parser(Order), REPLIES[form], plain, ORDER)
    if kind in ("stream", "snapshots") and hasattr(contender, "streamer"):
        text = json.dumps(STREAMS[form])
        chunks = [text[start : start + 4] for start in range(0, len(text), 4)]
        options = {"snapshots": True} if kind == "snapshots" else {}
        return _repeater(contender.streamer(Order, **options), chunks, plain, STREAMS[form])
    return None


def _repeater(function, argument, read, expected):
    def repeat(count):
        for _ in range(count):
            answer = function(argument)
        return read(answer) == expected

    return repeat


def _async_repeater(function, argument, read, expected):
    async def repeat(count):
        for _ in range(count):
            answer = await function(argument)
        return read(answer) == expected

    return lambda count: event_loop().run_until_complete(repeat(count))


@cache
def event_loop():
    import asyncio

    return asyncio.SelectorEventLoop()  # psycopg cannot use the default loop of Windows.
