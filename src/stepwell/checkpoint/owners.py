"""Naming the owner of a claim so that another process can tell at once whether it is dead."""

from __future__ import annotations

import functools
import itertools
import os
from contextlib import suppress
from pathlib import Path

_claims = itertools.count()
_names: dict[int, str] = {}


@functools.cache
def _machine() -> str:
    """The same for two processes only if a process id means the same to both."""
    import socket

    parts = [socket.gethostname()]
    with suppress(OSError):
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text()[:8])
        parts.append(str(os.stat("/proc/self/ns/pid").st_ino))
    return ".".join(parts)


def _process(pid: int) -> str:
    # Two threads must agree on this, or each would take the other for an earlier, dead process.
    return _names.get(pid) or _names.setdefault(pid, f"{_machine()}/{pid}/{os.urandom(6).hex()}/")


def new_owner() -> str:
    return f"{_process(os.getpid())}{next(_claims)}"


def is_dead(owner: str) -> bool:
    """True only if the owner's process is certainly gone. Otherwise its lease decides."""
    machine, pid, _, _ = owner.rsplit("/", 3)
    if machine != _machine() or owner.startswith(_process(os.getpid())):
        return False
    if int(pid) == os.getpid():
        return True
    import psutil

    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)
