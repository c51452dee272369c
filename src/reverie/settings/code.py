"""The user's own code as the value of a setting. A run stores only its name."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from reverie.errors import ReverieError


@dataclass(frozen=True, eq=False)
class Code:
    name: str
    """As `module:name`. It holds a `<` where no import could find it."""
    target: Any = None
    """The class or function, or None until it has been given or imported."""

    @staticmethod
    def of(value: str | Callable[..., Any]) -> "Code":
        if isinstance(value, str):
            return Code(value)
        module = getattr(value, "__module__", None) or type(value).__module__
        name = getattr(value, "__name__", type(value).__name__).strip("<>")
        if getattr(sys.modules.get(module), name, None) is not value:
            name = f"<{name}>"
        return Code(f"{script_name() if module == '__main__' else module}:{name}", value)

    def __str__(self) -> str:
        return self.name

    # Compiled code is looked up by its settings, and a notebook can define two classes of one name.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Code) and self.name == other.name and self.target is other.target

    def __hash__(self) -> int:
        return hash((self.name, id(self.target)))


class OwnLoss(NamedTuple):
    name: str
    code: Code
    weight: float


class Permission(NamedTuple):
    """What may stand for the code that a run's files name."""

    may_import: bool = False
    given: Mapping[str, Any] = {}
    """Code from this call, by setting."""


def is_code(value: Any) -> bool:
    return callable(value) or (isinstance(value, str) and ":" in value)


def checked_loss_pair(name: Any, pair: Any) -> tuple[Code, Any]:
    """One entry of `losses`, as its code and its weight."""
    if not (isinstance(name, str) and name.isidentifier()):
        raise ReverieError(f"A loss cannot be called {name!r}. Give it a name of letters, digits and underscores.")
    if is_code(pair):
        raise ReverieError(f"The loss {name!r} has no weight. Give a pair, as in {{{name!r}: (my_loss, 0.1)}}.")
    if not (isinstance(pair, list | tuple) and len(pair) == 2 and is_code(pair[0])):
        raise ReverieError(f"The loss {name!r} cannot be {pair!r}. Give a function or module:name, and its weight.")
    return Code.of(pair[0]), pair[1]


def script_name() -> str:
    """The name under which another process could import the running script."""
    script = sys.modules["__main__"]
    if spec := getattr(script, "__spec__", None):
        return str(spec.name)
    return Path(getattr(script, "__file__", "__main__")).stem
