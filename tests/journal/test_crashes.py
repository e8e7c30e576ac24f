import multiprocessing
import os
import random
import signal
import time
from itertools import count

import pytest

from tests.execution.helpers import verdict
from tests.journal.racer import KEYS, race, rows

RACERS, KILLS = 8, 40


def race_and_kill(where, folder, restart_database):
    """Keep the racers going until all have reached the last key. How many were killed?"""
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["tests.journal.racer", "psycopg"])
    rng, seeds, killed = random.Random(1), count(), 0
    kills = sorted(rng.sample(range(KEYS - 100), KILLS))
    deadline = time.monotonic() + 600

    def start(progress):
        arguments = (where, folder, next(seeds), max(0, progress - 30))
        (racer := processes.Process(target=race, args=arguments, daemon=True)).start()
        return racer

    racers = [start(0) for _ in range(RACERS)]
    try:
        while any(racer.exitcode != 0 for racer in racers):
            assert time.monotonic() < deadline
            progress = (folder / "effects").read_bytes().count(b"\n")
            if kills and progress >= kills[0]:
                rng.choice(racers).kill()
                del kills[0]
            if restart_database and progress >= KEYS // 3:
                restart_database(racers)
                restart_database = None
            for place, racer in enumerate(racers):
                if racer.exitcode:
                    assert racer.exitcode == -signal.SIGKILL
                    racers[place], killed = start(progress), killed + 1
            time.sleep(0.01)
    finally:
        for racer in racers:
            racer.kill()
            racer.join()
    assert restart_database is None
    return killed


@pytest.mark.skipif(os.name == "nt", reason="needs SIGKILL")
def test_no_effect_twice_under_kills_and_a_restart(where, journal, box, tmp_path, request):
    def restart_database(racers):
        if "://" in where:
            server = request.getfixturevalue("server")
            server.crash()
            server.start()
        else:  # SQLite lives in the processes that use it.
            for racer in racers:
                racer.kill()

    (tmp_path / "effects").touch()
    killed = race_and_kill(where, tmp_path, restart_database)

    effects = dict(happened := rows(tmp_path / "effects"))
    assert len(effects) == len(happened), "an effect happened twice"
    acknowledged = set()
    for n, ran, answer in rows(tmp_path / "answers"):
        if answer["success"]:
            assert answer["data"] == effects[n] and answer["meta"].get("replayed", False) != ran
            acknowledged.add(n)
        else:
            truth = [("internal", "yes")] if ran else [("internal", "no"), ("conflict", "unknown")]
            assert (answer["error"]["category"], answer["error"]["executed"]) in truth

    @box.tool
    def pay(n: int) -> str:
        assert n not in effects
        return "untouched"

    unknown = set()
    for n in range(KEYS):
        result = box.call("pay", {"n": n}, key=str(n))
        if result.success:
            assert (result.data, result.meta.replayed) == (
                effects.get(n, "untouched"),
                n in effects,
            )
        else:
            assert verdict(result) == ("conflict", "unknown") and n not in acknowledged
            unknown.add(n)
    assert {int(claim.key) for claim in journal.claims()} == unknown
    assert killed > 20 and 0 < len(unknown) <= killed + RACERS and len(acknowledged) > KEYS // 2
    print(f"{killed} kills, {len(acknowledged)} keys acknowledged, {len(unknown)} unknown")
