"""`reverie fit`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Annotated

import tyro

import reverie
from reverie.cli.data_sets import from_flags
from reverie.cli.flags import Count, shown
from reverie.cli.setting_flags import LearningFlags, parse_with_settings
from reverie.datasets.options import Reading
from reverie.errors import ReverieError
from reverie.settings.declaring import COLLECTING

_USUAL = (
    "data",
    "actions",
    "observations",
    "disturbances",
    "reward",
    "time",
    "episode",
    "preset",
    "minutes",
    "seed",
    "out",
    "action_bounds",
    "init_from",
)


@dataclass(frozen=True, kw_only=True)
class _Main(LearningFlags):
    """Learn a model from logs. With no limit, it runs until the held-out error stops falling."""

    data: Annotated[tyro.conf.Positional[tuple[str, ...]], tyro.conf.arg(metavar="DATA")]
    """Logs, or folders of them."""
    reading: Reading = field(default_factory=Reading)
    updates: Count = None
    """Updates in all, over resumes."""
    seed: int = 0
    """Fixes the weights, the held-out episodes and every sample."""
    action_bounds: Annotated[tuple[float, ...] | None, shown("LOW HIGH")] = None
    """One pair for all actions, or a pair for each. By default, the logged range."""


def run(arguments: Sequence[str]) -> None:
    parsed, settings = parse_with_settings(_Main, "fit", arguments, _USUAL, leave_out=COLLECTING)
    if (bounds := parsed["action_bounds"]) is not None:
        if not bounds or len(bounds) % 2:
            raise ReverieError(f"--action-bounds has {len(bounds)} numbers. Give LOW HIGH, once or for each action.")
        parsed["action_bounds"] = bounds[::2], bounds[1::2]
    episodes = reverie.read_episodes(parsed.pop("data"), **asdict(from_flags(parsed.pop("reading"))))
    reverie.fit(episodes, **parsed, **settings)
