"""Resets objects in a forked child, which inherits their state but not the threads that use it."""

from __future__ import annotations

import os
from typing import Protocol
from weakref import WeakSet


class ForkAware(Protocol):
    def after_fork(self) -> None:
        """Replace the locks, and forget the work that the parent's threads were doing."""


_watched: WeakSet[ForkAware] = WeakSet()


def reset_after_fork(instance: ForkAware) -> None:
    """Call `instance.after_fork()` in every forked child, before the child can start a thread."""
    _watched.add(instance)


def _reset_all() -> None:
    for instance in list(_watched):
        instance.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
