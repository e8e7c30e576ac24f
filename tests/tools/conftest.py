import asyncio

import pytest

from handrail import Toolbox


@pytest.fixture
def box():
    return Toolbox()


@pytest.fixture(params=["call", "call_async"])
def call(request, box):
    if request.param == "call":
        return box.call
    return lambda *arguments: asyncio.run(box.call_async(*arguments))
