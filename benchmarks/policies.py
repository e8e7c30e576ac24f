"""What a condition, a total and a backtest cost, in CPU time. `calls=N` shortens the history."""

import itertools
import os
import sys
import tempfile
import time
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from subprocess import DEVNULL, Popen

from timing import best_times, report

from handrail import Journal, Toolbox
from handrail._journal.calls import Row
from handrail._journal.journal import store_of

CONDITION = '[[tools.refund.rules]]\nrefuse_if = "args.cents > 5000"\n'
TOTAL = """[[tools.refund.rules]]
at_most = 1e15
total = "cents"
per = "customer"
within = "24h"
across = "all"
"""
SETTINGS = dict(word.split("=", 1) for word in sys.argv[1:] if "=" in word)
MANY = int(SETTINGS.get("calls", 1_000_000))


def refund(customer: str, cents: int) -> str:
    return "paid"


def caller_of(folder, policy=None, journal=None, is_keyed=False):
    """Return a function that makes one call, each time with other arguments."""
    if policy:
        (path := Path(folder, "policy.toml")).write_text(policy)
    box, numbers = Toolbox(journal=journal, policy=policy and path), itertools.count()
    box.tool(refund)

    def call():
        n = next(numbers)
        args = f'{{"customer": "c{n % 10}", "cents": {n % 5000}}}'
        assert box.call("refund", args, key=str(n) if is_keyed else None)

    return call


@contextmanager
def journal_of(count):
    """Yield a folder and a journal of so many calls, all within the window. One is copied."""
    with tempfile.TemporaryDirectory() as folder, Journal(Path(folder, "j.db")) as journal:
        caller_of(folder, CONDITION, journal)()
        made = {
            "id": "'call' || n",
            "args": """'{"customer": "c' || (n % 10) || '", "cents": ' || (n % 100 + 1) || '}'""",
        }
        columns = [name for name in Row._fields if name != "number"]
        calls = f"""WITH RECURSIVE numbers(n) AS (
                SELECT 2 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count}
            ) INSERT INTO handrail_calls ({", ".join(columns)})
            SELECT {", ".join(made.get(name, name) for name in columns)}
            FROM numbers, (SELECT * FROM handrail_calls WHERE number = 1)"""
        events = """INSERT INTO handrail_events (call_id, state, time)
            SELECT c.id, s.state, c.created FROM handrail_calls AS c
            CROSS JOIN (SELECT 'running' AS state UNION ALL SELECT 'succeeded') AS s
            WHERE c.number > 1"""
        for sql in (calls, events):
            store_of(journal).database.transact(lambda each, sql=sql: each.send(sql))
        yield folder, journal


def condition():
    with tempfile.TemporaryDirectory() as folder:
        times = best_times({"plain": caller_of(folder), "judged": caller_of(folder, CONDITION)})
    report("a call with one condition / a plain call", times["judged"], times["plain"], 3)


def other_conditions():
    def pay(amount: Decimal, count: int, tags: list[str]) -> str:
        return "paid"

    def caller(policy):
        box = Toolbox(policy=policy)
        box.tool(pay)
        return lambda: box.call("pay", '{"amount": "12.50", "count": 2, "tags": ["a", "b"]}').data

    for kind, text in {
        "a decimal": "args.amount > 50",
        "a loop": "args.tags.exists(tag, tag == 'x')",
        "arithmetic": "args.amount * args.count > 50",
    }.items():
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "p.toml")).write_text(f'[[tools.pay.rules]]\nrefuse_if="{text}"')
            calls = {"plain": caller(None), "judged": caller(path)}
        assert calls["judged"]() == "paid"
        times = best_times(calls)
        report(f"a condition with {kind} / a plain call", times["judged"], times["plain"], 3)


def total():
    with (
        tempfile.TemporaryDirectory() as folder,
        Journal(Path(folder, "keyed.db")) as keyed,
        Journal(Path(folder, "counted.db")) as counted,
    ):
        calls = {
            "keyed": caller_of(folder, None, keyed, is_keyed=True),
            "total": caller_of(folder, TOTAL, counted),
        }
        times = best_times(calls)
    report("a call with a windowed total / a keyed call", times["total"], times["keyed"], 2)


def history():
    with journal_of(2) as (folder, short), journal_of(MANY) as (_, long):
        calls = {"short": caller_of(folder, TOTAL, short), "long": caller_of(folder, TOTAL, long)}
        start = time.process_time()
        calls["long"]()
        print(f"the first call counts {MANY:,} earlier ones in {time.process_time() - start:.0f} s")
        times = best_times(calls)
    report(f"a windowed total at {MANY:,} calls / at none", times["long"], times["short"], 1.5)


def backtest():
    """Each runs as the real command, so that its memory is its own (Linux and macOS)."""
    seconds = {}
    for count in (2, MANY // 10, MANY):
        with journal_of(count) as (folder, _):
            (policy := Path(folder, "new.toml")).write_text(TOTAL + CONDITION.replace("5000", "90"))
            words = ["policy", "backtest", policy, "--journal", Path(folder, "j.db")]
            child = Popen(
                [sys.executable, "-m", "handrail", *words], stdout=DEVNULL, stderr=DEVNULL
            )
            _, status, usage = os.wait4(child.pid, 0)
        assert os.waitstatus_to_exitcode(status) == (count > 2)
        seconds[count] = usage.ru_utime + usage.ru_stime
        megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        print(f"a backtest of {count:,} calls: {seconds[count]:.1f} s, at most {megabytes:.0f} MB")
    few, many = ((seconds[count] - seconds[2]) / count for count in (MANY // 10, MANY))
    report("a backtest's time for each call, at ten times as many", many, few, 1.5)


if __name__ == "__main__":
    parts = {
        part.__name__: part for part in (condition, other_conditions, total, history, backtest)
    }
    for part in [word for word in sys.argv[1:] if "=" not in word] or parts:
        parts[part]()
