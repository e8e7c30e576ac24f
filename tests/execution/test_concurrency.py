import asyncio
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from handrail import Caller, Context, ToolError, run_scope
from tests.execution.helpers import PATIENCE

OPTIONS = {"plain": {}, "guarded": {"timeout": PATIENCE, "max_concurrency": 1000, "attempts": 2}}


def answer(n):
    if n % 7 == 0:
        raise ToolError(f"Not {n}.", executed="no")
    return n


def check(results, records):
    by_id = {record["id"]: record for record in records}
    assert len(by_id) == len(records) == len(results)
    for n, result in enumerate(results):
        assert result.data == n if n % 7 else result.error.message == f"Not {n}."
        record = by_id[result.meta.id]
        assert (record["run_id"], record["caller"]) == (f"run {n}", f"caller {n}")
        assert record["executed"] == ("yes" if n % 7 else "no")


@pytest.mark.parametrize("way", OPTIONS)
def test_64_threads(box, records, way):
    together = threading.Barrier(64)

    @box.tool(**OPTIONS[way])
    def echo(n: int) -> int:
        together.wait(PATIENCE)
        return answer(n)

    def one(n):
        with run_scope(f"run {n}"):
            return box.call("echo", f'{{"n": {n}}}', caller=Caller(f"caller {n}"))

    with ThreadPoolExecutor(64) as pool:
        check(list(pool.map(one, range(64 * 15))), records())


@pytest.mark.parametrize("way", [*OPTIONS, "sync"])
def test_1000_concurrent_async_calls(box, records, way):
    together = asyncio.Barrier(1000)

    async def echo(n: int) -> int:
        await together.wait()
        return answer(n)

    def blocking(n: int, context: Context) -> int:
        time.sleep(0.005)
        assert context.caller.id == f"caller {n}"
        return answer(n)

    box.tool(blocking if way == "sync" else echo, name="echo", **OPTIONS.get(way, {}))

    async def one(n):
        with run_scope(f"run {n}"):
            return await box.call_async("echo", {"n": n}, caller=Caller(f"caller {n}"))

    async def main():
        return await asyncio.wait_for(asyncio.gather(*map(one, range(1000))), PATIENCE)

    check(asyncio.run(main()), records())


def test_a_tool_without_options_pays_for_none():
    script = """
import sys, threading, handrail
box = handrail.Toolbox()

@box.tool
def here() -> int:
    return threading.get_ident()

@box.tool
async def one() -> int:
    return 1

assert box.call("here").data == threading.get_ident() and threading.active_count() == 1
try:
    box.call_async("one").send(None)
except StopIteration as stop:
    assert stop.value.data == 1
heavy = "asyncio sqlite3 psycopg opentelemetry"
heavy += " handrail._runtime.threads handrail._tools.process.pool"
print([name for name in heavy.split() if name in sys.modules])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout.strip(), done.stderr) == ("[]", "")
