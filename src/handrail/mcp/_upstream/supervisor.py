"""Runs a server, and ends its whole process group when told to, or once it or its parent has gone.

A POSIX script, with no import of handrail: `python supervisor.py PARENT_PID COMMAND...`, run as a
group's leader. The parent cannot do this itself, as it may be killed outright.
"""

import os
import signal
import subprocess
import sys
import time


def watch(parent: int, command: list[str]) -> None:
    told: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: told.append(number))
    try:
        server = subprocess.Popen(command)
    except OSError as error:
        sys.exit(f"handrail: cannot run {command[0]}: {error.strerror}")
    try:
        os.close(0)  # The pipes must close when the server closes them.
        os.close(1)
        while not told and server.poll() is None and os.getppid() == parent:
            time.sleep(0.1)
        os.killpg(os.getpid(), signal.SIGTERM)
        server.wait(1)
    finally:
        os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    watch(int(sys.argv[1]), sys.argv[2:])
