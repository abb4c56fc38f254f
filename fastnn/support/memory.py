"""How much memory this process may use."""

import functools
import math
import os
from pathlib import Path, PurePosixPath


@functools.cache
def memory_limit() -> float:
    """In bytes: the machine's memory, or a container's limit if that is lower."""
    if os.name != "posix":
        return math.inf  # Windows refuses an allocation that it cannot back
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(physical, control_group_limit(Path("/")))


def control_group_limit(root: Path) -> float:
    """The lowest limit of this process's Linux control group and of the groups above it."""
    limit = math.inf
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:  # cgroup v2
            mount, name = root / "sys/fs/cgroup", "memory.max"
        elif "memory" in controllers.split(","):  # cgroup v1
            mount, name = root / "sys/fs/cgroup/memory", "memory.limit_in_bytes"
        else:
            continue
        # A container may see its own group as the mount itself, which is the last of these.
        folder = PurePosixPath(group.lstrip("/"))
        for level in (folder, *folder.parents):
            value = _text(mount / level / name).strip()
            if value.isdecimal():  # or else "max"
                limit = min(limit, int(value))
    return limit


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
