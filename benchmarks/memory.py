"""The memory of a running command, together with the worker processes that it has started."""

import contextlib
import re
from pathlib import Path


def peak_megabytes_so_far(pid: int) -> float:
    """The sum of each living process's own peak, so it errs high. It is 0 on a system without /proc."""
    process, total = Path("/proc", str(pid)), 0.0
    # A process or one of its threads may end while it is read.
    with contextlib.suppress(OSError):
        if peak := re.search(r"VmHWM:\s*(\d+) kB", (process / "status").read_text()):
            total += int(peak[1]) * 1024 / 1e6
        for listing in process.glob("task/*/children"):
            total += sum(peak_megabytes_so_far(int(child)) for child in listing.read_text().split())
    return total
