"""What a journal, a conversation and rules cost: `python benchmarks/journal.py [postgres]`."""

import asyncio
import itertools
import sqlite3
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from timing import best_times, report

from handrail import Journal, Toolbox, rules

ARGUMENTS = '{"a": 6, "b": 7}'
AT_ONCE = 64
keys = map(str, itertools.count())


def multiply(a: int, b: int) -> int:
    return a * b


async def multiply_async(a: int, b: int) -> int:
    return a * b


def compare(label, connection, journal, mark, targets):
    """By the wall clock. `connection` commits each statement, and `mark` is its placeholder."""
    connection.execute("CREATE TABLE bare (id TEXT PRIMARY KEY, result TEXT)")
    box = Toolbox(journal=journal)
    box.tool(multiply)
    box.tool(multiply_async)

    def bare():
        connection.execute(f"INSERT INTO bare VALUES ({mark}, NULL)", (key := next(keys),))
        result = box.call("multiply", ARGUMENTS).data
        connection.execute(f"UPDATE bare SET result = {mark} WHERE id = {mark}", (str(result), key))

    def keyed():
        assert box.call("multiply", ARGUMENTS, key=next(keys)).data == 42

    async def together():
        calls = (
            box.call_async("multiply_async", ARGUMENTS, key=next(keys)) for _ in range(AT_ONCE)
        )
        assert all(await asyncio.gather(*calls))

    with asyncio.Runner() as loop:
        contenders = {"bare": bare, "keyed": keyed, "together": lambda: loop.run(together())}
        times = best_times(contenders, round_seconds=0.05, clock=time.perf_counter)
    report(f"{label}, a keyed call", times["keyed"], times["bare"], targets[0])
    each = times["together"] / AT_ONCE
    report(f"{label}, each of {AT_ONCE} keyed async calls", each, times["bare"], targets[1])
    compare_rules(label, box, keyed)


def compare_rules(label, box, keyed):
    """Medians by the wall clock, of calls that take turns, in a short and a long conversation."""
    guards = [rules.after("multiply", same="a"), rules.at_most(10**9, total="b", per="a")]
    box.tool(multiply, name="guarded", rules=guards)

    def guarded(chat):
        assert box.call("guarded", ARGUMENTS, key=next(keys), conversation=chat)

    def conversation_of(count):
        box.call("multiply", ARGUMENTS, conversation=(chat := box.conversation(next(keys))))
        for _ in range(count - 1):
            guarded(chat)
        return chat

    def timed(function, *arguments):
        start = time.perf_counter()
        function(*arguments)
        return time.perf_counter() - start

    long, rounds = conversation_of(999), []
    for _ in range(100):
        short = conversation_of(9)
        rounds.append((timed(keyed), timed(guarded, short), timed(guarded, long)))
    plain, tenth, thousandth = map(statistics.median, zip(*rounds, strict=True))
    report(f"{label}, with after and at_most, to keyed", tenth, plain, 2)
    report(f"{label}, the 1,000th such call to the 10th", thousandth, tenth, 2)


def sqlite():
    with (
        tempfile.TemporaryDirectory() as folder,
        Journal(Path(folder, "journal.db")) as journal,
        closing(sqlite3.connect(Path(folder, "bare.db"), isolation_level=None)) as connection,
    ):
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
        compare("SQLite", connection, journal, "?", (3, 1.5))


def postgres():
    sys.path.append(str(Path(__file__).resolve().parent.parent))
    import psycopg

    from tests.journal.postgres import Server

    server = Server(fsync=True)
    try:
        url = server.new_url()
        options = {"autocommit": True, "client_encoding": "utf8"}
        with Journal(url) as journal, psycopg.connect(url, **options) as connection:
            compare("PostgreSQL", connection, journal, "%s", (None, None))
    finally:
        server.remove()


if __name__ == "__main__":
    (postgres if sys.argv[1:] == ["postgres"] else sqlite)()
