"""The journal's tables, in SQL that both databases take. Migrations are only ever appended.

A claim is `running`, then `done` or `unknown`; it is deleted if its tool did not run. A request
for approval is open while `pending`, `approved` or `denied`, and then `spent`, `withdrawn` or
`expired`. Times are seconds since the epoch.
"""

from __future__ import annotations

from handrail._journal.database import NEWER, JournalError, Transaction

MIGRATION_LOCK = "handrail"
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
    (
        "ALTER TABLE handrail_claims ADD COLUMN validated TEXT",
        "ALTER TABLE handrail_approvals ADD COLUMN validated TEXT",
        f"""CREATE INDEX handrail_open_validated
            ON handrail_approvals (caller, tool, validated) WHERE {OPEN}""",
    ),
)


def prepare(transaction: Transaction, create: bool) -> None:
    """Create the tables or bring them up to date, all or nothing."""
    latest = len(MIGRATIONS)
    exists = transaction.has_table("handrail_migrations")
    version = read_version(transaction, latest) if exists else 0
    if not version and not create:
        raise JournalError("does not exist in this database")
    if version == latest:
        return
    transaction.lock(MIGRATION_LOCK)
    transaction.send("CREATE TABLE IF NOT EXISTS handrail_migrations (version INTEGER PRIMARY KEY)")
    # The version is read again, because another process may have migrated while we waited.
    for version in range(read_version(transaction, latest), latest):
        for statement in MIGRATIONS[version]:
            transaction.send(statement)
        transaction.send("INSERT INTO handrail_migrations VALUES (?)", version + 1)


def read_version(transaction: Transaction, latest: int) -> int:
    """Return the journal's format version, or raise `JournalError` if it is past `latest`."""
    version: int = transaction.query("SELECT MAX(version) FROM handrail_migrations")[0][0] or 0
    if version > latest:
        detail = f"format {version}; this one reads up to {latest}, so upgrade handrail"
        raise JournalError(NEWER, detail)
    return version
