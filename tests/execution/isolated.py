"""Tools for worker processes, which import them from here."""

import asyncio
import os
import subprocess
import sys
import threading
import time
from datetime import date
from pathlib import Path

from pydantic import BaseModel

from handrail import Context, ToolError


class Stay(BaseModel):
    on: date
    guest: str | None = None


class Unpicklable(Exception):
    def __init__(self, first, second):
        super().__init__(first)


def book(stay: Stay, context: Context[int]) -> Stay:
    return Stay(on=stay.on, guest=f"{context.caller.id} {context.deps}")


async def double(n: int) -> int:
    await asyncio.sleep(0)
    return 2 * n


def act(what: str = "", note: str = ""):
    """Misbehave as told, or else give this process's id."""
    if what == "spawn":
        child = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(600)"])
        Path(note).write_text(f"{os.getpid()} {child.pid}\n")
        time.sleep(600)
    if what == "exit":
        os._exit(3)
    if what == "print":
        print("noise", sys.stdin.read())
        os.write(1, b"more noise")
    if what == "refuse":
        raise ToolError("Sold out.", retryable=True, executed="no")
    if what == "raise":
        raise Unpicklable("secret", 2)
    return threading.Lock() if what == "lock" else os.getpid()
