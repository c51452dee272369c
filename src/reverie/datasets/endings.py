"""The names under which logs mark an episode's last step, and repeat the observation after a step."""

import re
from collections.abc import Collection, Mapping

import numpy as np
from jaxtyping import Bool

Flags = Bool[np.ndarray, " rows"]

TERMINALS = ("terminals", "terminal", "terminations", "terminated")
TIME_LIMITS = ("timeouts", "timeout", "truncations", "truncated")
EITHER = ("dones", "done")
ENDINGS = (*TERMINALS, *TIME_LIMITS, *EITHER)


def endings_of(flags: Mapping[str, Flags], rows: int) -> tuple[Flags, Flags]:
    """The rows whose step ends an episode, and those whose step ends its task."""
    terminal, limit, either = (
        np.logical_or.reduce([np.zeros(rows, bool), *(flags[name] for name in names if name in flags)])
        for names in (TERMINALS, TIME_LIMITS, EITHER)
    )
    return terminal | limit | either, terminal | (either & ~limit)


def next_of_others(names: Collection[str]) -> set[str]:
    """Such as next_x beside x. Observing it would show the model each action's outcome before the action."""
    words = {name: tuple(re.findall(r"[^\W_]+", name.casefold())) for name in names}
    known = set(words.values())
    bare = {name: tuple(word for word in own if word != "next") for name, own in words.items() if "next" in own}
    return {name for name, own in bare.items() if own in known}
