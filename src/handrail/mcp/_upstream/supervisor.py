"""Runs a server, and ends its process group on SIGTERM, or when the server or the parent exits.

This POSIX script imports nothing of handrail. It is started as the leader of a new process group:
`python supervisor.py PARENT_PID COMMAND...`. The parent cannot end the group itself, because it
may be stopped by SIGKILL.
"""

import os
import signal
import subprocess
import sys
import time


def watch(parent: int, command: list[str]) -> None:
    signals: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
    try:
        server = subprocess.Popen(command)
    except OSError as error:
        sys.exit(f"handrail: cannot run {command[0]}: {error.strerror}")
    try:
        os.close(0)  # The pipes must close when the server closes them.
        os.close(1)
        while not signals and server.poll() is None and os.getppid() == parent:
            time.sleep(0.1)
        if server.returncode and not signals:
            print(f"handrail: {command[0]} exited with status {server.returncode}", file=sys.stderr)
        os.killpg(os.getpid(), signal.SIGTERM)
        server.wait(1)
    finally:
        os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    watch(int(sys.argv[1]), sys.argv[2:])
