"""The journal's tables, in SQL that both databases take. Migrations are only ever appended.

A claim is `running`, then `done` or `unknown`; it is deleted if its tool did not run. A request
for approval is open while `pending`, `approved` or `denied`, and then `spent`, `withdrawn` or
`expired`. Times are seconds since the epoch.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from handrail._tools.journaling import JournalError

Execute = Callable[..., Any]  # (sql, parameters=()) -> a DB-API cursor

OPEN = "state IN ('pending', 'approved', 'denied')"

MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        """CREATE TABLE handrail_claims (
            id TEXT PRIMARY KEY,
            caller TEXT NOT NULL,
            tool TEXT NOT NULL,
            key TEXT NOT NULL,
            fingerprint TEXT NOT NULL,
            holder TEXT NOT NULL,
            state TEXT NOT NULL,
            result TEXT,
            created DOUBLE PRECISION NOT NULL,
            updated DOUBLE PRECISION NOT NULL
        )""",
        """CREATE TABLE handrail_approvals (
            id TEXT PRIMARY KEY,
            caller TEXT NOT NULL,
            tool TEXT NOT NULL,
            fingerprint TEXT NOT NULL,
            arguments TEXT NOT NULL,
            state TEXT NOT NULL,
            holder TEXT,
            created DOUBLE PRECISION NOT NULL,
            expires DOUBLE PRECISION NOT NULL
        )""",
        """CREATE UNIQUE INDEX handrail_open_approvals
            ON handrail_approvals (caller, tool, fingerprint)
            WHERE state IN ('pending', 'approved', 'denied')""",
    ),
)


def read_version(execute: Execute) -> int:
    version: int = execute("SELECT MAX(version) FROM handrail_migrations").fetchone()[0] or 0
    if version > len(MIGRATIONS):
        raise JournalError(
            "was written by a newer handrail",
            f"format {version}; this one reads up to {len(MIGRATIONS)}, so upgrade handrail",
        )
    return version


def migrate(execute: Execute) -> None:
    """Bring the tables up to date. The caller holds a lock that keeps other migrators out."""
    execute("CREATE TABLE IF NOT EXISTS handrail_migrations (version INTEGER PRIMARY KEY)")
    for version in range(read_version(execute), len(MIGRATIONS)):
        for statement in MIGRATIONS[version]:
            execute(statement)
        execute("INSERT INTO handrail_migrations VALUES (?)", (version + 1,))
