"""What each paused call of a framework's run waits for.

`run` keeps this information in its transcript, but a framework's saved state has no room for it.
"""

from __future__ import annotations

import time
from typing import NamedTuple

from handrail._journal.database import Transaction


class Wait(NamedTuple):
    """A paused call.

    Attributes:
        request: The id of the approval request that the call waits for. It is `None` if only the
            framework asks for approval.
        key: The key that the call has whenever it is resumed.
        pauses: How many of the framework's resume values belong to the guard, in a framework that
            matches them to pauses by order.
    """

    request: str | None
    key: str | None
    pauses: int = 1


def find_wait(transaction: Transaction, call: str) -> Wait | None:
    """Return what a paused call last waited for, or `None`. `call` is the call's digest."""
    sql = "SELECT request, key, pauses FROM handrail_waits WHERE id = ?"
    return next((Wait(*row) for row in transaction.query(sql, call)), None)


def write_wait(transaction: Transaction, call: str, wait: Wait) -> None:
    transaction.send(
        """INSERT INTO handrail_waits (id, request, key, pauses, updated) VALUES (?, ?, ?, ?, ?)
        ON CONFLICT (id) DO UPDATE SET request = excluded.request, key = excluded.key,
            pauses = excluded.pauses, updated = excluded.updated""",
        *(call, *wait, time.time()),
    )


def prune_waits(transaction: Transaction, before: float) -> None:
    """Delete the old waits whose approval requests no longer exist."""
    transaction.send(
        """DELETE FROM handrail_waits WHERE updated <= ? AND NOT EXISTS (
            SELECT 1 FROM handrail_approvals WHERE handrail_approvals.id = handrail_waits.request
        )""",
        before,
    )
