import threading

import pytest

from handrail import Toolbox
from tests.execution.helpers import calling


@pytest.fixture
def box():
    return Toolbox()


@pytest.fixture(params=["call", "call_async"])
def how(request):
    return request.param


@pytest.fixture
def call(box, how):
    return calling(box, how)


@pytest.fixture
def gate():
    """What a hung tool waits for. It opens when the test ends, at the latest."""
    event = threading.Event()
    yield event
    event.set()
