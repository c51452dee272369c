"""A point in a plane, whose goal shows only in its rewards."""

from typing import Any

import gymnasium
import numpy as np
from jaxtyping import Float, UInt8

from reverie.episode import Episode
from reverie.errors import ReverieError

Points = Float[np.ndarray, "*batch 2"]

EDGE, STRIDE, REACH = 1.5, 0.15, 0.3
_SIDE, _DOT = 64, 0.15


def chosen_task(
    options: dict[str, Any] | None, last: Float[np.ndarray, "*shape"], form: str
) -> Float[np.ndarray, "*shape"]:
    """The task in a reset's options, which must have the last one's shape; or else the last one."""
    task = (options or {}).get("task", last)
    try:
        numbers = np.array(task, float)
    except (TypeError, ValueError):
        numbers = np.array(np.nan)
    if numbers.shape != last.shape or not np.isfinite(numbers).all():
        raise ReverieError(f"The task cannot be {task!r}. Give {form}.")
    return numbers


def _on_arc(angles: Float[np.ndarray, " tasks"], radii: Any = 1.0) -> list[list[float]]:
    return list(np.round(radii * np.array([np.cos(angles), np.sin(angles)]), 3).T.tolist())


def _in_disc(seed: int, count: int) -> list[list[float]]:
    turns, areas = np.random.default_rng(seed).random((2, count))
    return _on_arc(2 * np.pi * turns, np.sqrt(0.25 + 0.75 * areas))


class Goal2D(gymnasium.Env[Any, Any]):
    """A task is a goal [x, y]. The point starts near the origin, and each step costs its distance from the goal."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    tasks, test_tasks = _in_disc(0, 40), _in_disc(1, 20)

    def __init__(self, render_mode: str | None = None, show_task: bool = False) -> None:
        """`show_task` puts the goal in the observation and the frame, for an agent that need not infer it."""
        self.render_mode, self._shows_task = render_mode, show_task
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (4 if show_task else 2,), np.float32)
        self.action_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)
        self._goal, self._position = np.array(self.tasks[0]), np.zeros(2)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._goal = chosen_task(options, self._goal, "a goal, as [x, y]")
        self._position = self.np_random.uniform(-0.1, 0.1, 2)
        return self._observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._position = np.clip(self._position + STRIDE * np.clip(action, -1, 1), -EDGE, EDGE)
        distance = float(np.hypot(*(self._position - self._goal)))
        info = {"distance": distance, "success": distance < REACH, "dense_reward": -distance}
        return self._observation(), float(self._reward(distance)), False, False, info

    def render(self) -> UInt8[np.ndarray, "side side 3"]:
        frame = np.full((_SIDE, _SIDE, 3), 255.0)
        dots = [(self._goal, (27, 158, 119)), (self._position, (33, 60, 172))]
        for centre, colour in dots if self._shows_task else dots[1:]:
            across = (np.arange(_SIDE) + 0.5) / _SIDE * 2 * (EDGE + _DOT) - EDGE - _DOT
            inside = _DOT - np.hypot(across - centre[0], across[::-1, None] - centre[1])
            # A soft rim shows movements of less than a pixel.
            frame += np.clip(inside * _SIDE / (2 * EDGE) + 0.5, 0, 1)[..., None] * (np.array(colour) - frame)
        return frame.round().astype(np.uint8)

    def relabel(self, episode: Episode, task: Any) -> tuple[Float[np.ndarray, " steps"], Float[np.ndarray, " steps"]]:
        """The rewards, and the dense ones, that an episode of states would have earned on the task."""
        distances = np.linalg.norm(episode.observations["state"][1:, :2] - task, axis=1)
        return self._reward(distances), -distances

    def _reward(self, distance: Any) -> Any:
        return -distance

    def _observation(self) -> Float[np.ndarray, " size"]:
        return np.concatenate([self._position, self._goal if self._shows_task else []], dtype=np.float32)


class SparseGoal2D(Goal2D):
    """Goals lie on the upper half of the unit circle. The reward is 1 - distance within reach, and 0 elsewhere."""

    tasks = _on_arc(np.linspace(0, np.pi, 40))
    test_tasks = _on_arc((np.arange(20) + 0.5) * np.pi / 20)

    def _reward(self, distance: Any) -> Any:
        return (distance < REACH) * (1 - distance)
