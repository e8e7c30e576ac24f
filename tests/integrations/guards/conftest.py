import pytest

from tests.integrations.guards.drivers import EVERY_ENTRY, FRAMEWORKS


@pytest.fixture(params=FRAMEWORKS)
def framework(request):
    return request.param


@pytest.fixture(params=EVERY_ENTRY)
def entry(request):
    """Each framework, also streamed, async and as a bare `ToolNode`."""
    return request.param


@pytest.fixture
def refund(paid):
    def refund(order: str, cents: int = 100) -> str:
        """Pay an order back."""
        paid.append((order, cents))
        if order == "lost":
            raise ConnectionError("secret-host did not answer")
        return f"refunded {cents}"

    return refund
