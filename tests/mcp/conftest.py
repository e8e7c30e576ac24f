import pytest

from tests.mcp.helpers import Fake


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def fake(tmp_path):
    return Fake(tmp_path)
