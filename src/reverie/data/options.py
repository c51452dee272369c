"""What a user says about how to read logs. This imports no NumPy, so that `--help` is quick."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import Any

from reverie.errors import ReverieError
from reverie.settings.options import checked_number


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
    """A table's column of seconds or dates. By default, one called time, t or timestamp."""
    episode_length: int | None = None
    """Rows in each episode of a table or flat log whose resets are not marked."""
    resample: float | None = None
    """Seconds per row to resample a table to: observations are interpolated, and actions held."""
    shift_actions: int = 0
    """Take each action from this many rows later; 1 suits a log that stores an action beside its result."""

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
    def given(self) -> list[str]:
        """The options that differ from their defaults."""
        return [each.name for each in fields(self) if getattr(self, each.name) != each.default]


def spelled(option: str) -> str:
    """For messages, which reach users of both Python and the command line."""
    return f"{option} (--{option.replace('_', '-')})"


def _checked(option: str, value: Any) -> Any:
    if option == "episode_length":
        return checked_number(option, value, whole=True, least=2)
    if option == "shift_actions":
        return checked_number(option, value, whole=True)
    if option == "resample":
        return checked_number(option, value, whole=False, above=0)
    names = list(value) if isinstance(value, Iterable) and not isinstance(value, str | set) else [value]
    takes_several = option in ("actions", "observations", "disturbances")
    if not all(isinstance(name, str) and name.strip() for name in names) or not (takes_several or len(names) == 1):
        wanted = "a name or a list of names" if takes_several else "one column's name"
        raise ReverieError(f"{option} cannot be {value!r}. Give {wanted}.")
    return tuple(map(str, names)) if takes_several else str(names[0])
