import asyncio

import pytest

import handrail


@pytest.fixture(params=["sync", "async"])
def run(request):
    """Each test of the loop is made with both drivers."""
    if request.param == "sync":
        return handrail.run
    return lambda *args, **options: asyncio.run(handrail.run_async(*args, **options))
