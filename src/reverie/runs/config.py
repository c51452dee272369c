"""settings.json: what a run is, apart from what it has learned."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from reverie.errors import ReverieError
from reverie.files import parse_json, write_atomically
from reverie.names import counted
from reverie.runs.forms import FLAG, INTEGER, LIST, NUMBER, OBJECT, TEXT, check_env_spec, check_form, or_null, whole
from reverie.settings import Settings
from reverie.settings.agents import ABILITIES
from reverie.settings.options import checked_choice, options_in_use, values_of, with_values

FORMAT_VERSION = 2

_READING = {
    "actions?": [TEXT],
    "observations?": [TEXT],
    "disturbances?": [TEXT],
    "reward?": TEXT,
    "episode?": TEXT,
    "time?": TEXT,
    "episode_length?": whole(2),
    "resample?": NUMBER,
    "shift_actions?": INTEGER,
}
_FORM = {
    "env": TEXT,
    "env_id": or_null(TEXT),
    "env_kwargs": OBJECT,
    "env_kwargs_are_exact": FLAG,
    "preset": TEXT,
    "recipe?": TEXT,
    "seed": whole(0),
    "agent": TEXT,
    "learns_from": TEXT,
    "observe": TEXT,
    "reading": _READING,
    "init_from": or_null(TEXT),
    "tasks?": LIST,
    "test_tasks?": LIST,
    "settings": OBJECT,
    "interface": OBJECT,
    "state_space?": TEXT,
    "has_first_learner?": FLAG,
}
# Format 1 stores these. They shaped only how a run went on learning, and no weights.
_RETIRED = ("search_after", "steady_return_steps", "value_weight")
# settings.json holds these fields under their own names, so none of them can be renamed.
_STORED_BY_NAME = ("env_id", "env_kwargs", "env_kwargs_are_exact", "observe", "preset", "seed", "reading", "init_from")


@dataclass(frozen=True)
class RunConfig:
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
    env_spec: dict[str, Any]
    reading: dict[str, Any] = field(default_factory=dict)
    """How the logs of a fit were read."""
    init_from: str | None = None
    """The name of the run whose weights this one started from."""
    tasks: list[Any] = field(default_factory=list)
    test_tasks: list[Any] = field(default_factory=list)
    recipe: str | None = None
    """Format 1 has none."""

    @property
    def shown_settings(self) -> dict[str, object]:
        return {"env_kwargs": self.env_kwargs} | options_in_use(self.settings)

    @property
    def warmup_episodes(self) -> int:
        return self.settings.learning.warmup_episodes * self.settings.has_model

    @property
    def facts(self) -> dict[str, str]:
        facts, values = {}, values_of(self.settings)
        if self.recipe:
            shown = [name for name in ("cell", "policy_from", "planner") if name in options_in_use(self.settings)]
            facts["recipe"] = f"{self.recipe} ({', '.join(f'{name} {values[name]}' for name in shown)})"
        if self.tasks:
            count, held_out = values["episodes_per_trial"], f"{len(self.test_tasks):,}" if self.test_tasks else "none"
            episodes = counted(count, "episode")
            facts["tasks"] = f"{len(self.tasks):,} to train on and {held_out} held out, in trials of {episodes}"
        return facts

    def to_json(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "env": self.env_name,
            **{name: getattr(self, name) for name in _STORED_BY_NAME},
            "recipe": self.recipe,
            "agent": self.settings.agent,
            "learns_from": self.settings.learns_from,
            "tasks": self.tasks,
            "test_tasks": self.test_tasks,
            "settings": values_of(self.settings),
            "interface": self.env_spec,
            "state_space": self.settings.state_space,
            "has_first_learner": self.settings.has_first_learner,
        }

    def write(self, path: Path) -> None:
        try:
            text = json.dumps(self.to_json(), indent=2) + "\n"
            parse_json(text)
        except (ValueError, RecursionError):
            raise ReverieError(
                f"The tasks, env_kwargs or a setting are nested too deeply for {path.name}. Flatten them."
            ) from None
        write_atomically(path, text.encode())

    @staticmethod
    def read(path: Path) -> "RunConfig":
        with stored_json(path, FORMAT_VERSION) as stored:
            check_form(stored, _FORM)
            check_env_spec(stored["interface"])
            agent = checked_choice("agent", stored["agent"], tuple(ABILITIES))
            learns_from = checked_choice("learns_from", stored["learns_from"], ("environment", "logs"))
            checked_choice("observe", stored["observe"], ("state", "pixels"))
            values = {name: value for name, value in stored["settings"].items() if name not in _RETIRED}
            is_first_replay = stored["format_version"] == 1 and values.get("policy_from") == "replay"
            is_first = stored.get("has_first_learner", is_first_replay)
            base = Settings(agent, learns_from, state_space=stored.get("state_space") or "", has_first_learner=is_first)
            return RunConfig(
                env_name=stored["env"],
                **{name: stored[name] for name in _STORED_BY_NAME},
                recipe=stored.get("recipe"),
                settings=with_values(base, values),
                env_spec=stored["interface"],
                tasks=stored.get("tasks") or [],
                test_tasks=stored.get("test_tasks") or [],
            )


@contextlib.contextmanager
def stored_json(path: Path, newest_version: int) -> Iterator[dict[str, Any]]:
    """A versioned document. What its reader finds wrong within the block is blamed on the file."""
    try:
        stored = parse_json(path.read_bytes())
        check_form(stored, {"format_version": whole(1)})
    except OSError as error:
        raise ReverieError(f"Cannot read {path}: {error.strerror}. Check the file and its permissions.") from error
    except ValueError as error:
        raise damaged_settings(path, error) from error
    check_version(path, stored["format_version"], newest_version)
    try:
        yield stored
    except (ReverieError, ValueError, OverflowError) as error:
        raise damaged_settings(path, error) from error


def damaged_settings(path: Path, error: Exception) -> ReverieError:
    cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
    return ReverieError(f"{path} is damaged or is not Reverie's ({cause}). Restore it, or use another folder.")


def check_version(path: Path, found: int, newest: int) -> None:
    if found > newest:
        raise ReverieError(f"{path} has format version {found}, and this Reverie reads up to {newest}. Upgrade it.")
