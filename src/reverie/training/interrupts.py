"""Turning Ctrl-C and SIGTERM into a request to stop at the next safe point."""

import signal
import threading
import time
from types import FrameType
from typing import Any, Self

# Launchers that forward signals deliver one key press twice.
_ECHO_SECONDS = 0.5


class Interrupts:
    """While this is entered, the first signal is only noted. A second Ctrl-C leaves at once."""

    def __init__(self) -> None:
        self.received: signal.Signals | None = None
        self._first_time = 0.0
        self._previous: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._note) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, _: FrameType | None) -> None:
        if self.received is None:
            self._first_time = time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._first_time > _ECHO_SECONDS:
            raise KeyboardInterrupt
        self.received = signal.Signals(number)
