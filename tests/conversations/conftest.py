from functools import partial

import pytest

from handrail import Journal, Toolbox
from tests import asking
from tests.execution.helpers import calling

POSTGRES = pytest.param("postgres", marks=pytest.mark.outside)


def open_journal(request, kind):
    if kind == "postgres":
        place = request.getfixturevalue("server").new_url()
    else:
        place = request.getfixturevalue("tmp_path") / "journal.db"
    request.addfinalizer((journal := Journal(place, timeout=60)).close)
    return journal


@pytest.fixture(params=["sqlite", POSTGRES])
def journal(request):
    return open_journal(request, request.param)


@pytest.fixture(params=["memory", "sqlite", POSTGRES])
def any_journal(request):
    """A journal in each database, and none."""
    return None if request.param == "memory" else open_journal(request, request.param)


@pytest.fixture
def box(any_journal):
    return Toolbox(journal=any_journal)


@pytest.fixture
def chat(box):
    return box.conversation("ticket")


@pytest.fixture
def call(box, chat, is_async):
    """Makes a call in `chat`, sync or async."""
    return partial(calling(box, "call_async" if is_async else "call"), conversation=chat)


@pytest.fixture
def run(is_async):
    return partial(asking.run, is_async)
