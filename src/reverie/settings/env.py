"""The settings of environments, and of the tests and checkpoints along a run."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from reverie.settings.declaring import COLLECTING, EVERY_AGENT, PICTURES, Condition, Group, setting

if TYPE_CHECKING:
    from reverie.settings.groups import Settings

_CLOUDS = Condition(lambda s: s.env.point_clouds, "without point_clouds")
_TESTING = Condition(lambda s: s.run.test_every, "when test_every is 0")


@dataclass(frozen=True)
class EnvSettings(Group):
    agents = EVERY_AGENT

    envs: int = setting(
        4, "Environments that collect at once.", COLLECTING, usual="num_envs n_envs", least=1, most=1024
    )
    hardware: bool | None = setting(
        None, "The environment is one real plant, which is brought to rest whenever it must wait.", COLLECTING
    )
    workers: int | None = setting(
        None, "Processes that step the environments; 0 keeps them in this one.", COLLECTING, least=0, most=1024
    )
    action_repeat: int | None = setting(
        None,
        "Environment steps for which each action is held.",
        COLLECTING,
        usual="frame_skip",
        least=1,
        most=10_000,
        fixed=True,
    )
    episode_steps: int | None = setting(
        None,
        "Cut episodes off after this many environment steps.",
        COLLECTING,
        usual="max_episode_steps time_limit",
        least=1,
        fixed=True,
    )
    max_action_change: tuple[float, ...] | None = setting(
        None,
        "The most that an action may move in one decision, in its own units: one for all, or one for each.",
        above=0,
        fixed=True,
    )
    rest_action: tuple[float, ...] | None = setting(
        None, "The action that is safe to hold, in its own units: one for all, or one for each."
    )
    image_size: int = setting(32, "Frames are resized to this square.", PICTURES, least=8, most=256, fixed=True)
    text_length: int = setting(
        32, "Words that are read of each text; 0 leaves texts out.", usual="max_tokens", least=0, most=256, fixed=True
    )
    point_clouds: tuple[str, ...] = setting(
        (), "The observations whose rows are points: x, y, z and any further values. A lone one is 'state'.", fixed=True
    )
    voxels: int = setting(6, "Voxels along each side of a cloud's bounds.", _CLOUDS, least=2, most=24, fixed=True)
    points_per_voxel: int = setting(4, "The most points that a voxel keeps.", _CLOUDS, least=1, most=64, fixed=True)
    cheap_rendering: bool = setting(
        True, "Render dm_control with coarse shapes, and no shadows or reflections.", COLLECTING, fixed=True
    )
    camera: int = setting(
        0, "The camera that dm_control is seen through; -1 is its free one.", COLLECTING, least=-1, fixed=True
    )

    def contradictions(self, settings: "Settings") -> Iterator[str]:
        if self.point_clouds and not settings.has_model:
            yield "Only agents with a model read point clouds. Use the fast preset."
        if self.point_clouds and settings.model.networks == "planet":
            yield "PlaNet's networks cannot read point clouds. Use the fast preset."


@dataclass(frozen=True)
class RunSettings(Group):
    agents = EVERY_AGENT
    test_every: int = setting(
        2000,
        "Decisions between tests, or more in long runs and after slow tests; 0 for none.",
        COLLECTING,
        usual="eval_every eval_freq",
        least=0,
    )
    test_episodes: int = setting(
        2, "Episodes in each test, or with tasks, trials.", COLLECTING, _TESTING, usual="eval_episodes", least=1
    )
    checkpoint_seconds: float = setting(30.0, "Seconds between checkpoints.", least=0)
    keep_checkpoints: int = setting(3, "Checkpoints to keep.", COLLECTING, least=1)
