import threading

import pytest

from handrail import Journal, Toolbox
from tests.execution.helpers import calling


@pytest.fixture
def journal(where):
    with Journal(where, timeout=60) as journal:
        yield journal


@pytest.fixture
def box(journal):
    return Toolbox(journal=journal)


@pytest.fixture(params=["call", "call_async"])
def how(request):
    return request.param


@pytest.fixture
def call(box, how):
    return calling(box, how)


@pytest.fixture
def gate():
    event = threading.Event()
    yield event
    event.set()
