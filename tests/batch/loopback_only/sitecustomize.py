"""On PYTHONPATH, this stops a process from using any address but loopback, and notes each try."""

import os
import sys


def watch(event, arguments):
    if event in ("socket.bind", "socket.connect", "socket.sendto"):
        address = arguments[1]
        if isinstance(address, tuple):
            with open(os.environ["ADDRESSES_USED"], "a") as log:
                print(address[0], file=log)
            if address[0] != "127.0.0.1":
                raise PermissionError(f"{address[0]} is not loopback")


sys.addaudithook(watch)
