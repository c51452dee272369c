"""Turning Ctrl-C, and the signals that would end the process, into a request to stop at the next safe point."""

import signal
import threading
import time
from types import FrameType
from typing import Any, Self

# Launchers that forward signals deliver one key press twice.
_ECHO_SECONDS = 0.5
# Each is taken only where it would end the process, so `nohup` and a program's own handlers still work.
_OTHER_STOPS = ("HUP", "QUIT", "USR1", "USR2", "XCPU", "ALRM", "VTALRM", "PROF", "PWR", "BREAK")


class Interrupts:
    """While this is entered, the first signal is only noted. A second Ctrl-C leaves at once."""

    def __init__(self, at_once: bool = False) -> None:
        """With `at_once`, the first signal raises instead, so that the work in hand is cleaned up and dropped."""
        self.received: signal.Signals | None = None
        """SIGINT, or SIGTERM for any signal after which the process should end."""
        self._at_once, self._first_time = at_once, 0.0
        self._previous: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            others = [getattr(signal, f"SIG{name}") for name in _OTHER_STOPS if hasattr(signal, f"SIG{name}")]
            fatal = [number for number in others if signal.getsignal(number) == signal.SIG_DFL]
            self._previous = {each: signal.signal(each, self._note) for each in (signal.SIGINT, signal.SIGTERM, *fatal)}
        return self

    def stop_on_suspend(self) -> None:
        """Ctrl-Z would leave a real plant holding its command."""
        if self._previous and hasattr(signal, "SIGTSTP") and signal.getsignal(signal.SIGTSTP) == signal.SIG_DFL:
            self._previous[signal.SIGTSTP] = signal.signal(signal.SIGTSTP, self._note)

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, _: FrameType | None) -> None:
        is_first = self.received is None
        if self.received != signal.SIGTERM:
            self.received = signal.SIGINT if number == signal.SIGINT else signal.SIGTERM
        if is_first:
            self._first_time = time.monotonic()
            if self._at_once:
                raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
        elif number == signal.SIGINT and time.monotonic() - self._first_time > _ECHO_SECONDS:
            raise KeyboardInterrupt
