"""Where calls are kept: in a journal, or else in the memory of a toolbox."""

from __future__ import annotations

from functools import partial
from time import monotonic

from handrail._journal import conversations, expiry, migrations, pruning, schema
from handrail._journal.database import Database, Transaction
from handrail._journal.history import Histories, History
from handrail._journal.leases import Leases

DEFAULT_TIMEOUT = 10
DEFAULT_TTL = 86_400
# Without a journal, a conversation that nobody named is forgotten after this many idle seconds.
_MEMORY_SECONDS = 8 * 3600


class Store:
    """An open database, and what a process keeps beside it.

    Attributes:
        is_journal: Whether people and other processes can reach it. Only then can anyone answer a
            request, or settle a call of a conversation that has no name.
        leases: Renews the leases of running calls. A store in memory needs none.
        stored_schemas: The ids of the input schemas that this process knows to be stored.
    """

    def __init__(
        self, database: Database, approval_ttl: float, lease: float | None, create: bool = True
    ) -> None:
        self.database, self.approval_ttl = database, approval_ttl
        self.is_journal = lease is not None
        self.leases = None if lease is None else Leases(database, lease)
        self.histories = Histories()
        self.stored_schemas: set[str] = set()
        version = database.open(partial(migrations.find_version, create=create), create)
        if version < schema.VERSION:
            database.open(migrations.migrate, create)
        self.salt = database.open(schema.read_salt, create)
        self._tidied = monotonic()

    def sweep(self, also: str | None = None) -> None:
        """Make every move that time has made due. `also` is as for `expiry.sweep`."""
        while self.database.transact(partial(expiry.sweep, also=also)):
            pass

    def read_history(self, scope: str) -> History:
        def read(transaction: Transaction) -> History:
            header = conversations.read_header(transaction, scope)
            return self.histories.read(transaction, scope, header)

        self.sweep()
        return self.database.transact(read)

    def tidy(self) -> None:
        """Keep a store in memory from growing for ever. This does its work once an hour."""
        if not self.is_journal and monotonic() - self._tidied > 3600:
            from handrail._runtime.threads import submit

            self._tidied = monotonic()
            submit(pruning.forget_unnamed, self.database, _MEMORY_SECONDS)


def store_in_memory() -> Store:
    from handrail._journal.sqlite import Memory

    return Store(Memory(DEFAULT_TIMEOUT), DEFAULT_TTL, None)
