"""What a durable call costs on each database, and what becomes of one whose process is killed."""

import sys
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from benchmarks.peers.durable_work import FORMS
from benchmarks.peers.environments import CACHE, Contender
from benchmarks.peers.turns import take_turns

# Each row's environment, and the options of its `Durable`.
ROWS = {
    "handrail": ("handrail[postgres]", {}),
    "dbos": ("dbos", {}),
    "dbos, with no step": ("dbos", {"steps": False}),
    "dbos, with its default file": ("dbos", {"wal": False}),
    "langgraph, sync": ("langgraph", {"durability": "sync"}),
    "langgraph, async (its default)": ("langgraph", {"durability": "async"}),
    "langgraph, exit": ("langgraph", {"durability": "exit"}),
}
_KILLED = ("handrail", "dbos", "langgraph, sync", "langgraph, exit")
_numbers = count()


def costs(names, rounds):
    """For each database, the rows' settings and a column of times for each form."""
    figures = {}
    for label, new_database in _databases():
        with ExitStack() as stack:
            workers = {}
            for row, (name, options) in ROWS.items():
                if name in names and (label == "SQLite" or "wal" not in options):
                    workers[row] = stack.enter_context(closing(Contender(name)))
                    workers[row].ask("open_durable", "Timer", new_database(), options)
            figures[label] = {
                "times": {form: _times(workers, form, rounds) for form in FORMS},
                "settings": {row: w.ask("durable", "settings") for row, w in workers.items()},
            }
    return figures


def _times(workers, form, rounds):
    measures = {row: partial(w.ask, "durable", "seconds", form) for row, w in workers.items()}
    return take_turns(measures, rounds)


def kills(names):
    """For each database and row, a verdict on each mishap."""
    rows = [row for row in _KILLED if ROWS[row][0] in names]
    return {
        label: {row: _verdicts(*ROWS[row], new_database) for row in rows}
        for label, new_database in _databases()
    }


def _verdicts(name, options, new_database):
    verdicts = {}
    for moment, effects in ("after", 1), ("before", 0):
        with _payer(name, options, new_database()) as (worker, ledger, start):
            start(moment)
            worker.ask_and_see_killed("durable", "pay")
            if ledger.stat().st_size != effects:
                sys.exit(f"{name} was not killed just {moment} its effect.")
            start()
            unasked, answer, total = worker.ask("durable", "pay_after_restart")
        paid = _paid(total) + (", unasked on restart" if unasked > effects else "")
        verdicts[f"Killed {moment} the effect"] = f"**{paid}**; {answer}"
    with _payer(name, options, new_database()) as (worker, ledger, start):
        start()
        worker.ask("durable", "pay")
        worker.ask("durable", "pay")
        verdicts["Not killed, and repeated"] = f"**{_paid(ledger.stat().st_size)}**"
    return verdicts


def _paid(effects):
    return {0: "never pays", 1: "pays once", 2: "pays twice"}.get(effects, f"pays {effects} times")


@contextmanager
def _payer(name, options, database):
    with TemporaryDirectory() as folder, closing(Contender(name)) as worker:
        (ledger := Path(folder, "ledger")).touch()
        start = partial(worker.ask, "open_durable", "Payer", database, options, str(ledger))
        yield worker, ledger, start


def _databases():
    """Yield the name of each kind of database, and a function that makes an empty one."""
    # Not in the system's temporary folder, which may be kept in memory.
    with TemporaryDirectory(dir=CACHE) as folder:
        yield "SQLite", lambda: str(Path(folder, f"{next(_numbers)}.db"))
    from tests.journal.postgres import Server

    try:
        server = Server(fsync=True)
    except AssertionError as missing:
        print(f"{missing}. Only SQLite is measured.", file=sys.stderr)
        return
    try:
        yield "PostgreSQL", partial(_new_postgres_database, server.new_url())
    finally:
        server.remove()


def _new_postgres_database(url):
    """A schema would not do, because DBOS makes its own."""
    import psycopg

    name = f"bench_{next(_numbers)}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name} TEMPLATE template0 ENCODING 'UTF8'")
    return urlsplit(url)._replace(path=name, query="").geturl()
