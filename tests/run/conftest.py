from functools import partial

import pytest

from tests import asking


@pytest.fixture(params=["whole", "streamed"])
def run(request, is_async):
    """`run`, `run_stream` or an async twin, so that each test of the loop is made with all four."""
    if request.param == "whole":
        return partial(asking.run, is_async)
    return lambda *arguments, **options: (
        asking.run_stream(is_async, *arguments, **options)[1].result
    )
