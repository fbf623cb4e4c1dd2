"""How much memory this process and its workers may still take."""

import os
import re
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_CONTROL_GROUPS = Path("/sys/fs/cgroup")


def available_memory() -> int:
    """In bytes: the least of what the machine, a batch system or container, and `ulimit` allow."""
    return min(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *_limits(), 1 << 62)


def _limits() -> Iterator[int]:
    if (cap := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        yield cap
    with suppress(OSError):
        if free := re.search(r"MemAvailable: +(\d+) kB", Path("/proc/meminfo").read_text()):
            yield int(free[1]) << 10
    for file in _group_files():
        with suppress(OSError, ValueError):  # it is absent, or says `max`
            limit = int(file.read_text())
            held = re.search(
                r"^(?:anon|total_rss) (\d+)", file.with_name("memory.stat").read_text(), re.M
            )
            yield max(limit - (int(held[1]) if held else 0), 0)


def _group_files() -> Iterator[Path]:
    """Of both versions of Linux's control groups. A limit may be set on any enclosing group."""
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, name = line.split(":", 2)
            if controller in ("", "memory"):
                file = "memory.limit_in_bytes" if controller else "memory.max"
                group = Path(name.lstrip("/"))
                yield from (
                    _CONTROL_GROUPS / controller / g / file for g in (group, *group.parents)
                )


def gigabytes(size: float) -> str:
    return f"{size / 2**30:,.1f} GB"
