"""`reverie fit`."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Annotated

import tyro

import reverie
from reverie.cli.devices import Devices
from reverie.cli.reading import Reading, from_flags
from reverie.cli.run_flags import AllowCodeFlag
from reverie.cli.setting_flags import NO_HINT, Folder, Preset, parse_with_settings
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


@dataclass(frozen=True)
class _Main:
    """Learn a model from logs. With no limit, it runs until the held-out error stops falling."""

    data: Annotated[tyro.conf.Positional[tuple[str, ...]], tyro.conf.arg(metavar="DATA")]
    """Logs, or folders of them."""
    reading: Reading = field(default_factory=Reading)
    preset: Preset = "fast"
    """The named settings that other flags change."""
    recipe: Annotated[str | None, tyro.conf.arg(metavar="NAME", help_behavior_hint="")] = None
    """One of the preset's recipes. By default it is chosen from the problem, and printed."""
    minutes: Annotated[float | None, NO_HINT] = None
    """Wall time for this call, compilation and report included."""
    updates: Annotated[int | None, NO_HINT] = None
    """Updates in all, over resumes."""
    seed: int = 0
    """Fixes the weights, the held-out episodes and every sample."""
    out: Folder = None
    """The run's folder. The same one resumes. Without it, a new one is made under runs/."""
    action_bounds: Annotated[tuple[float, ...] | None, tyro.conf.arg(metavar="LOW HIGH", help_behavior_hint="")] = None
    """One pair for all actions, or a pair for each. By default, the logged range."""
    init_from: Folder = None
    """A run whose weights this one starts from."""
    allow_code: AllowCodeFlag = False
    devices: Devices = field(default_factory=Devices)


def run(arguments: Sequence[str]) -> None:
    parsed, settings = parse_with_settings(_Main, "fit", arguments, _USUAL, leave_out=COLLECTING)
    parsed |= asdict(parsed.pop("devices"))
    if (bounds := parsed["action_bounds"]) is not None:
        if not bounds or len(bounds) % 2:
            raise ReverieError(f"--action-bounds has {len(bounds)} numbers. Give LOW HIGH, once or for each action.")
        parsed["action_bounds"] = bounds[::2], bounds[1::2]
    episodes = reverie.read_episodes(parsed.pop("data"), **asdict(from_flags(parsed.pop("reading"))))
    reverie.fit(episodes, **parsed, **settings)
