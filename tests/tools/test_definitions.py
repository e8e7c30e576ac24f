from __future__ import annotations

import asyncio
from functools import partial
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from handrail import DefinitionError


def test_contracts_come_from_the_signature_and_docstring(box, call):
    class Page(BaseModel):
        hits: list[str]

    def search(title: str, type: Annotated[int, Field(le=9)] = 3, *, _from: list[str] = []) -> Page:  # noqa: B006
        """Find books.

        Args:
            title: What to look for.
        """
        _from.append(title)
        return Page(hits=_from * type)

    assert box.tool(search) is search
    (spec,) = box.describe()
    assert (spec.name, spec.description) == ("search", "Find books.")
    assert spec.input_schema == {
        "type": "object",
        "properties": {
            "title": {"type": "string", "description": "What to look for."},
            "type": {"type": "integer", "maximum": 9, "default": 3},
            "_from": {"type": "array", "items": {"type": "string"}, "default": []},
        },
        "required": ["title"],
        "additionalProperties": False,
    }
    for _ in range(2):
        assert call("search", {"title": "a"}).data == Page(hits=["a"] * 3)


def test_async_tools_methods_and_partials(box, call):
    class Shop:
        async def price(self, sku: str, rate: int) -> int:
            await asyncio.sleep(0)
            return len(sku) * rate

        async def __call__(self, sku: str) -> str:
            return sku

    box.tool(Shop().price)
    box.tool(partial(Shop().price, rate=5), name="fixed")
    box.tool(Shop(), name="shop")
    assert call("price", {"sku": "ab", "rate": 2}).data == 4
    assert call("fixed", {"sku": "ab"}).data == 10
    assert not call("fixed", {"sku": "ab", "rate": 0})
    assert call("shop", {"sku": "ab"}).data == "ab"


def test_ensure_sees_the_arguments_with_their_defaults(box, call):
    @box.tool(ensure=lambda args, value: args == {"a": 1, "b": 2} and value == 3)
    def add(a: int, b: int = 2) -> int:
        return a + b

    assert call("add", {"a": 1}).data == 3


def test_a_crashing_ensure_says_that_the_tool_ran(box, call):
    box.tool(lambda: 1, name="one", ensure=lambda args, value: 1 / 0)
    error = call("one", {}).error
    assert (error.category, error.executed) == ("internal", "yes")


def test_an_interrupt_propagates(box):
    @box.tool
    def stop() -> None:
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        box.call("stop", {})


def untyped(a): ...
def spread(*a: int): ...
def keywords(**a: int): ...
def dangling(a: Nowhere): ...  # noqa: F821
def two(a: int, b: int): ...
def generator():
    yield


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (untyped, {}),
        (spread, {}),
        (keywords, {}),
        (dangling, {}),
        (generator, {}),
        (lambda: 1, {}),
        ("name", {}),
        (two, {"input": {"a": "int"}}),
        (untyped, {"input": list[int]}),
        (untyped, {"input": {"a": "string"}}),
        (two, {"name": "a b"}),
        (two, {"ensure": True}),
        (two, {"output": "int"}),
    ],
)
def test_a_bad_definition_raises_at_once(box, function, options):
    with pytest.raises(DefinitionError):
        box.tool(function, **options)


def test_a_name_is_registered_once(box):
    box.tool(two)
    with pytest.raises(DefinitionError, match="already"):
        box.tool(two)
