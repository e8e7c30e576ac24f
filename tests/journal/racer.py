"""One of the processes that race over the same keys until they are killed."""

import json
import os
import random
import signal
import time

from handrail import DefinitionError, Journal, Toolbox

KEYS = 1000


def append(path, row):
    """One write, which a kill cannot split."""
    with open(path, "ab", buffering=0) as file:
        file.write(json.dumps(row).encode() + b"\n")


def rows(path):
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]]


def race(where, folder, seed, first_key):
    rng, ran = random.Random(seed), []
    while True:
        try:
            box = Toolbox(journal=Journal(where, timeout=60))
            break
        except DefinitionError:  # The database is restarting.
            time.sleep(0.05)

    def perhaps_die():
        if rng.random() < 0.01:
            os.kill(os.getpid(), signal.SIGKILL)

    @box.tool
    def pay(n: int) -> str:
        ran.append(n)
        perhaps_die()
        append(folder / "effects", [n, receipt := f"{seed}/{n}"])
        perhaps_die()
        return receipt

    # Roughly in order, so that the racers both collide and all have claims of their own.
    for n in sorted(range(first_key, KEYS), key=lambda n: n + rng.uniform(0, 16)):
        ran.clear()
        result = box.call("pay", {"n": n}, key=str(n))
        append(folder / "answers", [n, bool(ran), result.to_dict()])
        if not result and result.error.category == "internal":
            time.sleep(0.1)
