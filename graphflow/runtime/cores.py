"""The host's cores, and the memory nodes beside them."""

from __future__ import annotations

import ctypes
import math
import mmap
import os
import platform
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from graphflow.regions.arrays import Array, round_up
from graphflow.regions.buffers import address_of

_SYSTEM = Path("/sys")
#: The C library has no function for this call, so it goes by number.
_MBIND = {"x86_64": 237, "aarch64": 235}
_MPOL_INTERLEAVE, _MPOL_MF_MOVE = 3, 2
#: A smaller buffer stays in the caches.
_LEAST_INTERLEAVED = 1 << 20


def usable_cores() -> frozenset[int]:
    return frozenset(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


def core_count() -> int:
    """How many can be busy at once. A container may see all of a machine's, and be paused if it uses over its quota."""
    with suppress(OSError, ValueError):
        quota, period = map(int, (_SYSTEM / "fs/cgroup/cpu.max").read_text().split())
        return min(len(usable_cores()), math.ceil(quota / period))
    return len(usable_cores())


@cache
def memory_nodes() -> set[int]:
    """Those of the usable cores. Empty if the system does not say."""
    links = (link for core in usable_cores() for link in (_SYSTEM / f"devices/system/cpu/cpu{core}").glob("node[0-9]*"))
    return {int(link.name.removeprefix("node")) for link in links}


def interleave(buffers: Iterable[Array], nodes: set[int]) -> None:
    """Deals the buffers' pages out among the nodes. They would all lie beside the one thread that fills them, and any
    thread may take any chunk. If the system refuses, they stay."""
    words = max(nodes) // 64 + 1
    mask = (ctypes.c_uint64 * words).from_buffer_copy(sum(1 << node for node in nodes).to_bytes(8 * words, "little"))
    number = _MBIND.get(platform.machine())
    for buffer in buffers:
        if number and buffer.nbytes >= _LEAST_INTERLEAVED:
            start = round_up(address_of(buffer), mmap.PAGESIZE)
            length = (address_of(buffer) + buffer.nbytes - start) // mmap.PAGESIZE * mmap.PAGESIZE
            arguments = number, start, length, _MPOL_INTERLEAVE, ctypes.addressof(mask), 64 * words + 1, _MPOL_MF_MOVE
            ctypes.CDLL(None).syscall(*map(ctypes.c_long, arguments))
