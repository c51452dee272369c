"""One way to time a call, for Reverie and for PyTorch."""

import statistics
import time
from collections.abc import Callable


def milliseconds(call: Callable[[], object]) -> float:
    """The median over five seconds, or over three calls if that is longer, after one call to warm up."""
    call()
    seconds: list[float] = []
    ends = time.perf_counter() + 5
    while len(seconds) < 3 or time.perf_counter() < ends:
        started = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - started)
    return round(1000 * statistics.median(seconds), 3)
