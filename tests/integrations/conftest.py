import pytest

import handrail
from handrail import Context, Toolbox


@pytest.fixture
def paid():
    """The key of each payment made."""
    return []


@pytest.fixture
def journal(tmp_path):
    with handrail.Journal(tmp_path / "journal.db") as journal:
        yield journal


@pytest.fixture
def box(paid, journal):
    box = Toolbox(journal=journal)

    @box.tool
    def pay(amount: int, context: Context) -> int:
        paid.append(context.key)
        return amount

    return box
