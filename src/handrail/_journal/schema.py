"""The journal's tables, in SQL that both databases take. Migrations are only ever appended.

- `handrail_claims`: a claim is `running`, then `done` or `unknown`. It is deleted if its tool did
  not run.
- `handrail_approvals`: a request is open while it is `pending`, `approved` or `denied`, and is
  then `spent`, `withdrawn` or `expired`.
- `handrail_conversations` and `handrail_entries`: what was said and called in each conversation.
- `handrail_decisions`: what people have decided.

Times are seconds since the epoch. Text that may hold any character is stored as JSON. An empty
string in `caller`, in `server`, or in an approval request's `conversation` means that there is
none. Rows of format 1 have NULL in `server` and `conversation`, which matches any value.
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
        *(
            f"ALTER TABLE handrail_claims ADD COLUMN {column}"
            for column in (
                "validated TEXT",  # A digest of the validated arguments.
                "edited TEXT",  # A digest of the arguments after a reviewer's edit.
                "alias TEXT",  # The id of the call in a model's reply that the claim is for.
                "server TEXT",
                # For a named MCP server, the id that the key would have with no server.
                "named_key TEXT",
                "conversation TEXT",
                "run TEXT",
                # Whether the claim locks its tool in its conversation or run.
                "locks INTEGER NOT NULL DEFAULT 0",
                "holds TEXT",  # A digest of the `exclusive` value that the claim holds.
            )
        ),
        *(
            f"CREATE INDEX handrail_claims_by_{column} ON handrail_claims ({column}) "
            f"WHERE {column} IS NOT NULL"
            for column in ("alias", "named_key", "holds")
        ),
        *(
            f"CREATE INDEX handrail_locks_by_{column} ON handrail_claims ({column}, tool) "
            f"WHERE locks = 1 AND {column} IS NOT NULL"
            for column in ("conversation", "run")
        ),
        # Derive `run` and `locks` for claims of format 1. The key of a call in a run starts with
        # the run's id, which has 24 characters. The stored message distinguishes an unexpected
        # exception, which locks the tool, from a ToolError, which does not.
        f"""UPDATE handrail_claims SET locks = 1, run = substr(key, 2, 24)
            WHERE state != 'done' AND key LIKE '"{"_" * 24}/%'
            AND (result IS NULL OR result LIKE '%may or may not have had an effect%')""",
        *(
            f"ALTER TABLE handrail_approvals ADD COLUMN {column}"
            for column in (
                "validated TEXT",
                "conversation TEXT",
                "server TEXT",
                "description TEXT",
                "input_schema TEXT",
                "why TEXT",
                "edit TEXT",  # The arguments with which a reviewer replaced those shown.
                "answer TEXT",  # `approved` or `denied`. Unlike `state`, it outlasts the expiry.
                "decided_by TEXT",
                "reason TEXT",
                # Whether a paused run may be waiting for this request.
                "awaited INTEGER NOT NULL DEFAULT 1",
                "claim TEXT",  # The claim of the call that spent this request.
            )
        ),
        "UPDATE handrail_approvals SET answer = state WHERE state IN ('approved', 'denied')",
        "DROP INDEX handrail_open_approvals",
        *(
            f"CREATE INDEX handrail_open_by_{column} ON handrail_approvals ({column}) WHERE {OPEN}"
            for column in ("fingerprint", "validated")
        ),
        """CREATE TABLE handrail_conversations (
            caller TEXT NOT NULL,
            id TEXT NOT NULL,
            revision BIGINT NOT NULL,
            updated DOUBLE PRECISION NOT NULL,
            pruned DOUBLE PRECISION,
            PRIMARY KEY (caller, id)
        )""",
        """CREATE TABLE handrail_entries (
            caller TEXT NOT NULL,
            conversation TEXT NOT NULL,
            holder TEXT NOT NULL,
            position BIGINT NOT NULL,
            revision BIGINT NOT NULL,
            id TEXT NOT NULL,
            tool TEXT,
            content TEXT NOT NULL,
            state TEXT NOT NULL,
            data TEXT,
            created DOUBLE PRECISION NOT NULL,
            PRIMARY KEY (caller, conversation, holder)
        )""",
        """CREATE INDEX handrail_entries_by_revision
            ON handrail_entries (caller, conversation, revision)""",
        """CREATE TABLE handrail_waits (
            id TEXT PRIMARY KEY,
            request TEXT,
            key TEXT,
            pauses INTEGER NOT NULL,
            updated DOUBLE PRECISION NOT NULL
        )""",
        """CREATE TABLE handrail_decisions (
            time DOUBLE PRECISION NOT NULL,
            action TEXT NOT NULL,
            decided_by TEXT,
            reason TEXT,
            tool TEXT NOT NULL,
            caller TEXT NOT NULL,
            conversation TEXT NOT NULL,
            server TEXT NOT NULL,
            id TEXT NOT NULL,
            arguments TEXT,
            edit TEXT,
            executed TEXT
        )""",
        "CREATE INDEX handrail_decisions_by_time ON handrail_decisions (time, id, action)",
        "CREATE INDEX handrail_decisions_by_id ON handrail_decisions (id)",
        """CREATE INDEX handrail_decisions_by_caller
            ON handrail_decisions (caller, time, id, action)""",
        """CREATE INDEX handrail_decisions_by_conversation
            ON handrail_decisions (conversation, time)""",
        """CREATE INDEX handrail_pending_approvals
            ON handrail_approvals (created, id, expires, tool, caller) WHERE state = 'pending'""",
        """CREATE INDEX handrail_pending_by_caller
            ON handrail_approvals (caller, created, id, expires, tool) WHERE state = 'pending'""",
        """CREATE INDEX handrail_approvals_by_claim
            ON handrail_approvals (claim) WHERE claim IS NOT NULL""",
        """CREATE INDEX handrail_unsettled_claims
            ON handrail_claims (created, id) WHERE state != 'done'""",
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
