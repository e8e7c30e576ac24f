from functools import partial

import pytest

from tests import asking


@pytest.fixture
def run(is_async):
    """`run` or `run_async`, so that each test of the loop is made with both."""
    return partial(asking.run, is_async)
