"""The inbox on a large journal against a small one: `python benchmarks/inbox.py [postgres]`.

The large one has 10,000 open requests and a million decisions, and the small one 100 of each.
Pages are asked for through ASGI, with no network, and timed by the wall clock.
"""

import asyncio
import sys
import tempfile
import time
import tracemalloc
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from timing import best_times, report

from handrail import Journal, Toolbox, inbox
from handrail._journal.journal import store_of

SIZES = {"small": (100, 100), "large": (10_000, 1_000_000)}
CALLERS = 50
VIEWS = {
    "every caller": None,
    "half the callers": lambda name, caller: int(caller[1:]) % 2 == 0,
    f"1 caller in {CALLERS}": lambda name, caller: caller == "c0",
}
NUMBERS = "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ?)"
ARGUMENTS = """'{"order": "A-' || n || '", "cents": 1250, "note": "It arrived broken."}'"""


def refund(order: str, cents: int, note: str) -> None:
    """Pay a customer back."""


def fill(journal, requests, decisions, callers):
    """Make one real request, and copies of it and of a decision with SQL."""
    (box := Toolbox(journal=journal)).tool(refund, approval=True)
    box.call("refund", {"order": "A-0", "cents": 1, "note": ""})
    caller = f"'c' || (n - n / {callers} * {callers})"

    def work(transaction):
        transaction.send(
            f"""{NUMBERS} INSERT INTO handrail_approvals (
                id, caller, tool, fingerprint, arguments, state, created, expires, description,
                input_schema
            ) SELECT 'r' || n, {caller}, tool, 'f' || n, {ARGUMENTS}, state, created + n / 100.0,
                expires, description, input_schema FROM numbers, handrail_approvals""",
            requests,
        )
        transaction.send("DELETE FROM handrail_approvals WHERE caller = ''")
        transaction.send(
            f"""{NUMBERS} INSERT INTO handrail_decisions (
                time, action, decided_by, reason, tool, caller, conversation, server, id, arguments
            ) SELECT 1700000000 + n, 'approve', 'ana', '"As agreed."', 'refund', {caller},
                'chat-' || n, '', 'd' || n, {ARGUMENTS} FROM numbers""",
            decisions,
        )

    store_of(journal).database.transact(work)


async def get(app, url):
    """Return the size of the response's body, which is not kept."""
    path, _, query = url.partition("?")
    scope = {"type": "http", "method": "GET", "scheme": "http", "path": path, "headers": []}
    scope |= {"query_string": query.encode(), "asgi": {"spec_version": "2.4"}}
    size = 0

    async def send(message):
        nonlocal size
        assert message.get("status", 200) == 200
        size += len(message.get("body", b""))

    await app(scope, None, send)
    return size


def measure(journals, loop):
    def fetcher(size, may_see, url):
        app = inbox.app(journals[size], reviewer=lambda request: "ana", may_see=may_see)
        return lambda: loop.run(get(app, url.format(middle=1_700_000_000 + SIZES[size][1] // 2)))

    pages = {
        "queue": "/",
        "request": f"/requests/r{CALLERS}",
        "history": "/history",
        "history, halfway": "/history?after={middle}_d_approve",
    }

    def compare(label, may_see):
        for name, url in pages.items():
            contenders = {size: fetcher(size, may_see, url) for size in SIZES}
            times = best_times(contenders, rounds=15, clock=time.perf_counter)
            report(f"{name}; {label}", times["large"], times["small"], 3)

    for view, may_see in VIEWS.items():
        compare(view, may_see)
    for url in ("/?q=broken", "/?q=nowhere", "/history?q=broken", "/history?q=nowhere"):
        contenders = {size: fetcher(size, None, url) for size in SIZES}
        times = best_times(contenders, rounds=2, clock=time.perf_counter)
        report(f"search {url}", times["large"], times["small"])

    start = time.perf_counter()
    size = fetcher("large", None, "/history.csv")()
    print(f"CSV of every decision: {size / 1e6:.0f} MB in {time.perf_counter() - start:.0f} s")
    tracemalloc.start()
    size = fetcher("large", None, "/history.csv?caller=c0")()
    print(
        f"CSV of {size / 1e6:.1f} MB: a peak of {tracemalloc.get_traced_memory()[1] / 1e6:.1f} MB"
    )
    tracemalloc.stop()

    for journal in journals.values():
        sql = "UPDATE handrail_approvals SET caller = 'c' || substr(id, 2)"
        store_of(journal).database.transact(lambda each, sql=sql: each.send(sql))
    compare("a caller for each request, half seen", VIEWS["half the callers"])


def main():
    with ExitStack() as stack:
        if sys.argv[1:] == ["postgres"]:
            sys.path.append(str(Path(__file__).resolve().parent.parent))
            from tests.journal.postgres import Server

            stack.callback((server := Server()).remove)
            places = [server.new_url() for _ in SIZES]
        else:
            places = map(partial(Path, stack.enter_context(tempfile.TemporaryDirectory())), SIZES)
        journals = {}
        for (size, counts), place in zip(SIZES.items(), places, strict=True):
            journals[size] = stack.enter_context(Journal(place, timeout=600))
            fill(journals[size], *counts, CALLERS)
            if isinstance(place, str):  # The server would soon do this by itself.
                store_of(journals[size]).database.transact(lambda each: each.send("ANALYZE"))
        measure(journals, stack.enter_context(asyncio.Runner()))


if __name__ == "__main__":
    main()
