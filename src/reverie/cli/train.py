"""`reverie train`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Annotated, Literal

import tyro

import reverie
from reverie.cli.data_sets import from_flags
from reverie.cli.flags import Count, shown
from reverie.cli.parsing import json_object
from reverie.cli.setting_flags import LearningFlags, parse_with_settings
from reverie.datasets.options import Reading
from reverie.errors import ReverieError
from reverie.settings.declaring import FITTING

_USUAL = (
    "env",
    "observe",
    "preset",
    "recipe",
    "steps",
    "minutes",
    "seed",
    "out",
    "env_kwargs",
    "data",
    "init_from",
    "action_repeat",
    "envs",
    "hardware",
)

_File = Annotated[str | None, shown("FILE")]


@dataclass(frozen=True)
class _Reading(Reading):
    """How to read the logs."""

    # The setting of that name holds for the logs too.
    action_repeat: tyro.conf.Suppress[int | None] = None


@dataclass(frozen=True, kw_only=True)
class _Main(LearningFlags):
    """Collect episodes and learn from them. With no limit, it runs until Ctrl-C."""

    env: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="ENV")]
    """A Gymnasium id, such as Pendulum-v1, module:Id or dm_control/cartpole-swingup-v0."""
    observe: Literal["state", "pixels"] = "state"
    """What the environment returns, or its rendered frames alone."""
    steps: Count = None
    """Environment steps in all, over resumes."""
    seed: int = 0
    """Fixes the weights, the environments and every sample."""
    env_kwargs: Annotated[str | None, shown("JSON")] = None
    """Keywords for making the environment, as a JSON object."""
    data: Annotated[tuple[str, ...], shown("DATA")] = ()
    """Logs to learn from as well."""
    reading: _Reading = field(default_factory=_Reading)
    tasks: _File = None
    """For the meld preset: a JSON list of tasks, or one on each line. Without it, the environment's own."""
    test_tasks: _File = None
    """Others, which only tests are played on."""
    relabel: Annotated[str | None, shown("MODULE:FUNCTION")] = None
    """For meld with --data: from (episode, task) to that task's rewards. Without it, the environment's own."""


def run(arguments: Sequence[str]) -> None:
    parsed, settings = parse_with_settings(_Main, "train", arguments, _USUAL, leave_out=FITTING)
    reading = from_flags(parsed.pop("reading"))
    if reading.given and not parsed["data"]:
        raise ReverieError(f"--{reading.given[0].replace('_', '-')} has no effect without --data. Leave it out.")
    reading = replace(reading, action_repeat=settings.get("action_repeat")) if reading.dt else reading
    parsed["data"] = reverie.read_episodes(parsed["data"], **asdict(reading)) if parsed["data"] else None
    parsed["env_kwargs"] = json_object("--env-kwargs", parsed["env_kwargs"])
    reverie.train(**parsed, **settings)
