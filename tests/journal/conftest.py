import sqlite3
import threading
from contextlib import closing

import pytest

from handrail import Journal, Toolbox
from tests.execution.helpers import calling


@pytest.fixture(scope="session")
def server():
    from tests.journal.postgres import Server

    server = Server()
    yield server
    server.remove()


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.outside)])
def where(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("server").new_url()
    return str(tmp_path / "the journal #1 %20é.db")


@pytest.fixture
def connect(where):
    """Opens a connection to the journal's database, behind its back."""
    if where.startswith("postgresql://"):
        import psycopg

        return lambda: psycopg.connect(where, autocommit=True, client_encoding="utf8")
    return lambda: closing(sqlite3.connect(where, isolation_level=None, check_same_thread=False))


@pytest.fixture
def sql(connect):
    def execute(statement):
        with connect() as connection:
            cursor = connection.execute(statement)
            return cursor.description and cursor.fetchall()

    return execute


@pytest.fixture
def journal(where):
    with Journal(where, timeout=60) as journal:
        yield journal


@pytest.fixture
def box(journal):
    return Toolbox(journal=journal)


@pytest.fixture(params=["call", "call_async"])
def how(request):
    return request.param


@pytest.fixture
def call(box, how):
    return calling(box, how)


@pytest.fixture
def gate():
    event = threading.Event()
    yield event
    event.set()
