"""Runs a server, and ends its whole process group once it or its parent has gone. POSIX only.

A script, with no import of handrail: `python warden.py PARENT_PID COMMAND...`, as a group's leader.
The parent cannot do this itself, as it may be killed outright.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress


def watch(parent: int, command: list[str]) -> None:
    # The group is asked to end as one, and the warden has to be the last.
    signal.signal(signal.SIGTERM, lambda *_: None)
    try:
        server = subprocess.Popen(command)
    except OSError as error:
        sys.exit(f"handrail: cannot run {command[0]}: {error.strerror}")
    try:
        os.close(0)  # The pipes must close when the server closes them.
        os.close(1)
        while server.returncode is None and os.getppid() == parent:
            with suppress(subprocess.TimeoutExpired):
                server.wait(0.1)
        os.killpg(os.getpid(), signal.SIGTERM)
        server.wait(1)
    finally:
        os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    watch(int(sys.argv[1]), sys.argv[2:])
