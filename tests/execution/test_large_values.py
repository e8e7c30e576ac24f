"""The checks of a large value run off the event loop."""

import asyncio
import dataclasses
import json
import threading
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel

from handrail import Journal, Toolbox
from handrail._runtime.offload import is_large


@pytest.mark.parametrize("as_text", [True, False])
@pytest.mark.parametrize(("size", "on_loop"), [(3, True), (20_000, False)])
def test_where_the_checks_run(tmp_path, as_text, size, on_loop):
    places = []

    def note(value, *_):
        places.append(threading.current_thread() is threading.main_thread())
        return value

    rows = Annotated[list[int], AfterValidator(note)]
    box = Toolbox(journal=Journal(tmp_path / "j.db"))

    @box.tool(allow=lambda *_: note(True), ensure=lambda *_: note(True))
    async def echo(values: rows) -> rows:
        return values

    args = {"values": list(range(size))}
    result = asyncio.run(box.call_async("echo", json.dumps(args) if as_text else args, key="k"))
    assert result.data == args["values"] and places == [on_loop] * 4


class Page(BaseModel):
    rows: object


@dataclasses.dataclass(slots=True)
class Slotted:
    rows: object


@pytest.mark.parametrize(
    "wrap", [lambda v: v, lambda v: {"a": [v]}, lambda v: Page(rows=v), lambda v: (Slotted(v),)]
)
def test_size_is_seen_through_containers(wrap):
    for small, large in (("x", "x" * 10**5), ({1}, set(range(10**4))), ([[]], [[0] * 99] * 99)):
        assert is_large(wrap(large)) and not is_large(wrap(small))


def test_a_value_that_holds_itself_is_large():
    (value := []).append(value)
    assert is_large(value)
