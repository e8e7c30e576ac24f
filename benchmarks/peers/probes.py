"""What a framework lets through. Each verdict comes from what the tool saw happen."""

import asyncio
import json
import tempfile
import time
from pathlib import Path

from pydantic import BaseModel

_BAD_ARGUMENTS = {
    '`"6"` for an int': '{"count": "6"}',
    "`true` for an int": '{"count": true}',
    "Misspelt argument": '{"cuont": 6}',
    "Duplicate key": '{"count": 1, "count": 6}',
    "NaN": '{"rate": NaN}',
    "50 MB argument": json.dumps({"note": "x" * 50_000_000}),
}
_effects = []


class Account(BaseModel):
    balance: int


def order(count: int = 1, rate: float = 1.0, note: str = "") -> int:
    """Place an order."""
    _effects.append(count)
    return 1


def wrong_type(broken: bool) -> int:
    """Count."""
    return "lots" if broken else 1


def mutated(broken: bool) -> Account:
    """Look an account up."""
    account = Account(balance=1)
    account.balance = "lots" if broken else 1
    return account


def slow(path: str) -> int:
    """Write a file, late."""
    time.sleep(1)
    return Path(path).write_text("done")


def lose_reply() -> int:
    """Pay."""
    _effects.append(1)
    raise ConnectionError("the reply was lost")


def probe(contender):
    return asyncio.run(_probe(contender))


async def _probe(contender):
    # An MCP server is probed through its client, which has checks of its own.
    tool = getattr(contender, "tool_through_client", contender.tool)
    verdicts = {}
    await tool(order)('{"count": 6}')  # So that "refused" cannot come of a broken set-up.
    for name, text in _BAD_ARGUMENTS.items():
        _effects.clear()
        await _failure(tool(order)(text))
        verdicts[name] = "runs" if _effects else "refused"
    for name, function in (
        ("Returns a str for an int", wrong_type),
        ("Returns a mutated model", mutated),
    ):
        await tool(function)('{"broken": false}')
        if await _failure(contender.tool(function)('{"broken": true}')):
            verdicts[name] = "caught"
        else:
            caught = await _failure(tool(function)('{"broken": true}'))
            verdicts[name] = "caught by its client" if caught else "passes"
    verdicts["Sync tool past its timeout"] = await _timeout(contender, "tool_with_timeout")
    verdicts["The same, in a worker process"] = await _timeout(contender, "tool_in_process")
    for name, hook, function in (
        ("Reply lost, with its retries on", "call_with_retries", lose_reply),
        ("One approval resumed twice", "approve_and_resume_twice", order),
    ):
        if hasattr(contender, hook):
            _effects.clear()
            await getattr(contender, hook)(function)
            verdicts[name] = "runs once" if len(_effects) == 1 else f"runs {len(_effects)} times"
    return verdicts


async def _timeout(contender, hook):
    if not hasattr(contender, hook):
        return None
    try:
        call = getattr(contender, hook)(slow, 0.5)
    except ValueError:
        return "will not register"
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "effect"
        error = await _failure(call(json.dumps({"path": str(path)})))
        await asyncio.sleep(2)
        effect = "effect happens" if path.exists() else "stopped"
    told = "success" if error is None else "unknown" if "unknown" in str(error) else "failure"
    return f"{effect}; says {told}"


async def _failure(call):
    try:
        await call
    except Exception as error:
        return error
    return None
