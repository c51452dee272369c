"""Progress on standard error: one live line on a terminal, and plain lines elsewhere."""

import contextlib
import sys
import time
from dataclasses import dataclass

from rich.console import Console
from rich.live import Live
from rich.text import Text

_LIVE_SECONDS, _PLAIN_SECONDS = 0.2, 10.0


@dataclass(frozen=True)
class Status:
    activity: str
    steps: int
    total_steps: int | None
    steps_per_second: float
    recent_return: float | None
    seconds_left: float | None

    def __str__(self) -> str:
        total = f"/{self.total_steps:,}" if self.total_steps else ""
        parts = [f"{self.steps:,}{total} steps", f"{self.steps_per_second:,.0f} steps/s"]
        if self.recent_return is not None:
            parts.append(f"return {short_number(self.recent_return)}")
        if self.seconds_left is not None:
            parts.append(f"{clock(self.seconds_left)} left")
        return " | ".join([*parts, self.activity])


class Progress:
    def __init__(self) -> None:
        console = Console(file=sys.stderr, force_jupyter=False)
        self._live = None
        if sys.stderr.isatty() and not console.is_dumb_terminal:
            self._live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=sys.stdout.isatty())
        self._next_time = 0.0

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next_time

    def show(self, status: Status | str) -> None:
        self._next_time = time.monotonic() + (_LIVE_SECONDS if self._live else _PLAIN_SECONDS)
        if self._live is None:
            say(str(status))
            return
        with contextlib.suppress(OSError):
            self._live.start()
            self._live.update(Text(str(status), no_wrap=True, overflow="ellipsis"), refresh=True)

    def close(self) -> None:
        if self._live:
            with contextlib.suppress(OSError):
                self._live.stop()


def say(message: str) -> None:
    # A reader that has gone, such as `| tee` after Ctrl-C, must not stop the run from saving.
    with contextlib.suppress(OSError):
        print(message, file=sys.stderr, flush=True)


def clock(seconds: float) -> str:
    minutes, rest = divmod(max(0, round(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02d}:{rest:02d}" if hours else f"{minutes}:{rest:02d}"


def short_number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
