"""Keeps a job's files no more readable than their input."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_OWNER, _GROUP, _OTHERS = 0o600, 0o060, 0o006


def allowed_mode(target: Path, sources: Iterable[Path]) -> int:
    """Return the widest permissions under which `target` shows nobody what `sources` hide."""
    folders = set(target.resolve().parents)
    parent = next(filter(Path.exists, target.resolve().parents)).stat()
    inherits_group = parent.st_mode & stat.S_ISGID or not hasattr(os, "getegid")
    group = parent.st_gid if inherits_group else os.getegid()
    files = {Path(os.path.realpath(each)) for each in sources}
    # A source may be protected by a folder that the target is not in.
    above = {folder for each in files for folder in each.parents} - folders
    mode = _OWNER | _GROUP | _OTHERS
    for path in files | above:
        with suppress(OSError):
            status = path.stat()
            bits = status.st_mode << 2 if path in above else status.st_mode
            if not bits & stat.S_IROTH:
                mode &= ~_OTHERS
            if not bits & (stat.S_IRGRP if status.st_gid == group else stat.S_IROTH):
                mode &= ~_GROUP
    return mode


def restrict(path: Path, mode: int) -> None:
    """Take from an existing file the permissions that `mode` lacks."""
    if (now := stat.S_IMODE(path.stat().st_mode)) & ~mode & 0o066:
        with suppress(OSError):  # Some file systems have no permissions.
            path.chmod(now & (mode | 0o700))
