"""settings.json: what a run is, apart from what it has learned."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

from reverie.errors import ReverieError
from reverie.files import write_atomically
from reverie.settings import Settings
from reverie.settings.consistency import options_in_use
from reverie.settings.groups import AgentName
from reverie.settings.options import checked_choice, values_of, with_values

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Description:
    env_name: str
    env_id: str | None
    """None where the environment was not given as an id."""
    env_kwargs: dict[str, Any]
    env_kwargs_are_exact: bool
    """False where JSON holds only a stand-in for some value."""
    observe: str
    preset: str
    seed: int
    settings: Settings
    interface: dict[str, Any]
    reading: dict[str, Any] = field(default_factory=dict)
    """How the logs of a fit were read."""
    init_from: str | None = None
    """The name of the run whose weights this one started from."""
    tasks: list[Any] = field(default_factory=list)
    test_tasks: list[Any] = field(default_factory=list)

    @property
    def shown_settings(self) -> dict[str, object]:
        return {"env_kwargs": self.env_kwargs} | options_in_use(self.settings)

    @property
    def warmup_episodes(self) -> int:
        return self.settings.learning.warmup_episodes * self.settings.has_model

    @property
    def facts_of_tasks(self) -> dict[str, str]:
        count, held_out = (
            self.settings.trial.episodes_per_trial,
            f"{len(self.test_tasks):,}" if self.test_tasks else "none",
        )
        text = (
            f"{len(self.tasks):,} to train on and {held_out} held out, in trials of {count} episode{'s' * (count > 1)}"
        )
        return {"tasks": text} if self.tasks else {}

    def to_json(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "env": self.env_name,
            "env_id": self.env_id,
            "env_kwargs": self.env_kwargs,
            "env_kwargs_are_exact": self.env_kwargs_are_exact,
            "observe": self.observe,
            "preset": self.preset,
            "seed": self.seed,
            "agent": self.settings.agent,
            "learns_from": self.settings.learns_from,
            "reading": self.reading,
            "init_from": self.init_from,
            "tasks": self.tasks,
            "test_tasks": self.test_tasks,
            "settings": values_of(self.settings),
            "interface": self.interface,
        }

    def write(self, path: Path) -> None:
        write_atomically(path, (json.dumps(self.to_json(), indent=2) + "\n").encode())

    @staticmethod
    def read(path: Path) -> "Description":
        try:
            stored = json.loads(path.read_bytes())
            check_version(path, stored["format_version"], FORMAT_VERSION)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise damaged_settings(path, error) from error
        try:
            agent = checked_choice("agent", stored["agent"], get_args(AgentName))
            learns_from = checked_choice("learns_from", stored["learns_from"], ("environment", "logs"))
            return Description(
                env_name=stored["env"],
                env_id=stored["env_id"],
                env_kwargs=stored["env_kwargs"],
                env_kwargs_are_exact=stored["env_kwargs_are_exact"],
                observe=checked_choice("observe", stored["observe"], ("state", "pixels")),
                preset=stored["preset"],
                seed=stored["seed"],
                settings=with_values(Settings(agent, learns_from), stored["settings"]),
                interface=stored["interface"],
                reading=stored["reading"],
                init_from=stored["init_from"],
                tasks=list(stored.get("tasks", [])),
                test_tasks=list(stored.get("test_tasks", [])),
            )
        except (ReverieError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise damaged_settings(path, error) from error


def damaged_settings(path: Path, error: Exception) -> ReverieError:
    return ReverieError(
        f"{path} is damaged or is not Reverie's ({type(error).__name__}: {error}). Restore it, or use another folder."
    )


def check_version(path: Path, found: int, newest: int) -> None:
    if found > newest:
        raise ReverieError(f"{path} has format version {found}, and this Reverie reads up to {newest}. Upgrade it.")
