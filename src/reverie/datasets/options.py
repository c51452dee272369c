"""What a user says about how to read logs. This imports no NumPy, so that `--help` is quick."""

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

from reverie.errors import ReverieError
from reverie.settings.options import checked_choice, checked_number

TIME_UNITS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9, "min": 60.0, "h": 3600.0, "d": 86_400.0}


@dataclass(frozen=True)
class Reading:
    actions: tuple[str, ...] = ()
    """A table's action columns."""
    observations: tuple[str, ...] = ()
    """The columns or keys to observe. By default, all that have no other use."""
    disturbances: tuple[str, ...] = ()
    """Columns or keys of measured inputs that nobody chooses."""
    reward: str | None = None
    """A table's column of the reward that follows each row's action."""
    episode: str | None = None
    """A table's column whose value changes where a new episode starts."""
    time: str | None = None
    """A table's column of times or dates. By default, the one that runs like a clock."""
    episode_length: int | None = None
    """Rows in each episode of a table or flat log whose resets are not marked."""
    resample: float | None = None
    """Seconds per row to resample a table to: observations are interpolated, and actions held."""
    shift_actions: int = 0
    """Take each action from this many rows later; 1 suits a log that stores an action beside its result."""
    time_unit: str | None = None
    """The unit of a table's times: s, ms, us, ns, min, h or d."""
    dt: float | None = None
    """Seconds per step, whatever the log says. A row lasts this times the action repeat."""
    action_repeat: int | None = None
    """The environment steps in each row of the log."""
    rows: str | None = None
    """START:STOP, the rows of a table or flat log to read. They count from 0, and STOP is left out."""
    leaps: str | None = None
    """Where observations leap as at a reset that is not marked: split or keep."""
    discrete: bool = False
    """A table's actions are choices among whole numbers, and not continuous values."""
    encoding: str | None = None
    """That of a text file which is neither Unicode nor Western, such as cp932."""

    @staticmethod
    def checked(**keywords: Any) -> "Reading":
        """None stands for an option that was not given."""
        known = [each.name for each in fields(Reading)]
        for option in keywords.keys() - known:
            near = difflib.get_close_matches(option, known, n=1)
            remedy = f"Did you mean {near[0]}?" if near else f"Choose from {', '.join(known)}."
            raise ReverieError(f"There is no reading option {option!r}. {remedy}")
        reading = Reading(**{name: _checked(name, value) for name, value in keywords.items() if value is not None})
        names = reading.names
        if repeated := [name for name in names if names.count(name) > 1]:
            raise ReverieError(f"{repeated[0]!r} is named twice. Give each column or key one use.")
        return reading

    @property
    def names(self) -> list[str]:
        """Every column or key that is named."""
        lone = [name for name in (self.reward, self.episode, self.time) if name]
        return [*self.actions, *self.observations, *self.disturbances, *lone]

    @property
    def row_range(self) -> slice:
        return slice(*(int(end) if end else None for end in (self.rows or ":").split(":")))

    @property
    def given(self) -> list[str]:
        """The options that differ from their defaults."""
        return [each.name for each in fields(self) if getattr(self, each.name) != each.default]


def with_flag(option: str) -> str:
    """For messages, which reach users of both Python and the command line."""
    return f"{option} (--{option.replace('_', '-')})"


def _checked(option: str, value: Any) -> Any:
    if option in ("episode_length", "shift_actions", "action_repeat"):
        return checked_number(option, value, whole=True, least={"episode_length": 2, "action_repeat": 1}.get(option))
    if option in ("resample", "dt"):
        return checked_number(option, value, whole=False, above=0)
    if choices := {"time_unit": tuple(TIME_UNITS), "leaps": ("split", "keep"), "discrete": (True, False)}.get(option):
        return checked_choice(option, value, choices)
    if option == "rows":
        return _checked_rows(value)
    if option == "encoding":
        try:
            "".encode(value)
        except (LookupError, TypeError):
            raise ReverieError(f"There is no encoding {value!r}. Give one such as utf-8, cp1251 or cp932.") from None
        return value
    names = list(value) if isinstance(value, Iterable) and not isinstance(value, str | set) else [value]
    takes_several = option in ("actions", "observations", "disturbances")
    if not all(isinstance(name, str) and name.strip() for name in names) or not (takes_several or len(names) == 1):
        wanted = "a name or a list of names" if takes_several else "one column's name"
        raise ReverieError(f"{option} cannot be {value!r}. Give {wanted}.")
    return tuple(map(str, names)) if takes_several else str(names[0])


def _checked_rows(value: Any) -> str:
    ends = (value.start, value.stop) if isinstance(value, slice | range) and value.step in (None, 1) else value
    text = ":".join("" if end is None else str(end) for end in ends) if isinstance(ends, tuple | list) else ends
    if not (isinstance(text, str) and re.fullmatch(r"(-?[0-9]{1,18})?:(-?[0-9]{1,18})?", text)):
        raise ReverieError(f"rows cannot be {value!r}. Give START:STOP, such as 100:5000, or a pair of whole numbers.")
    return text
