"""What an agent is told of a problem, and the steps and batches that it is given."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from reverie.names import element_names

PRIORITIES = "priorities"
"""Among an update's metrics, one number for each window. Its other arrays are logged as histograms."""
# The observations that give the rules of a game, under PettingZoo's and OpenSpiel's names.
LEGAL_MOVES, PLAYER = "action_mask", "current_player"


class Step(NamedTuple):
    """What arrives at an agent: an observation, with the action and reward that led to it.

    The leading axes are [environment] when acting and [time, batch] when learning. Actions lie in [-1, 1].
    The arrays are NumPy's until they enter compiled code, and JAX's there.
    """

    observation: dict[str, Shaped[Any, "..."]]
    action: Float[Any, "*batch action"]
    reward: Float[Any, "*batch"]
    is_first: Bool[Any, "*batch"]
    is_terminal: Bool[Any, "*batch"]
    is_trial_start: Bool[Any, "*batch"] | None = None
    task: Int[Any, "*batch"] | None = None
    player: Int[Any, "*batch"] | None = None
    legal_moves: Bool[Any, "*batch action"] | None = None
    """The options that may be chosen next. It is True at the places of continuous values."""
    dense_reward: Float[Any, "*batch"] | None = None
    priority: Float[Any, "*batch"] | None = None
    """Where replay has priorities, that with which the row's window was drawn."""
    importance: Float[Any, "*batch"] | None = None
    """Where replay favours eventful windows, the importance weight that undoes it for the row's window."""
    is_observed: Bool[Any, "*batch"] | None = None
    """False where a log has the row's action and reward, but not its observation."""

    @property
    def starts_belief(self) -> Bool[Any, "*batch"]:
        return self.is_first if self.is_trial_start is None else self.is_trial_start

    @property
    def taught_reward(self) -> Float[Any, "*batch"]:
        return self.reward if self.dense_reward is None else self.dense_reward

    def in_trial(
        self,
        starts: bool | Bool[np.ndarray, "*batch"],
        task: int = 0,
        dense_reward: Float[np.ndarray, "*batch"] | None = None,
    ) -> "Step":
        """With the columns of a trial, for rows of one episode that `starts` it or does not."""
        return self._replace(
            is_trial_start=self.is_first & starts,
            task=np.full(self.reward.shape, task, np.int32),
            dense_reward=np.array(self.reward if dense_reward is None else dense_reward, np.float32),
        )

    def rows(self, part: slice) -> "Step":
        return Step.from_columns({name: column[part].copy() for name, column in self.columns().items()})

    def columns(self) -> dict[str, Shaped[np.ndarray, "..."]]:
        """Every array that is present, under a flat name."""
        named = {f"observation/{name}": rows for name, rows in self.observation.items()}
        named |= {name: rows for name, rows in zip(self._fields[1:], self[1:], strict=True) if rows is not None}
        return {name: np.asarray(rows) for name, rows in named.items()}

    @staticmethod
    def from_columns(columns: Mapping[str, Shaped[np.ndarray, "..."]]) -> "Step":
        observation = {name.partition("/")[2]: rows for name, rows in columns.items() if "/" in name}
        return Step(observation, **{name: rows for name, rows in columns.items() if "/" not in name})


class Batch(NamedTuple):
    """Windows of consecutive steps of one episode, or of one trial. `mask` is False on their padding."""

    steps: Step
    mask: Bool[Any, "time batch"]

    @property
    def weights(self) -> Shaped[Any, "time batch"]:
        """How much each row counts in a mean."""
        return self.mask if self.steps.importance is None else self.mask * self.steps.importance

    @property
    def observed(self) -> Bool[Any, "time batch"]:
        return self.mask if self.steps.is_observed is None else self.mask & self.steps.is_observed


class Position(NamedTuple):
    """How far the run has come when an update is made, for schedules."""

    steps: Int[Any, ""] = np.int32(0)
    """Environment steps so far."""
    share: Float[Any, ""] = np.float32(0)
    """From 0 to 1: the share used of whichever limit is nearest."""
    updates: Int[Any, ""] = np.int32(0)


@dataclass(frozen=True)
class Input:
    """One observation as an agent gets it: an image [height, width, channels], a vector, words' numbers, or voxels.

    A point cloud gives two: its voxels, which are only read, and an image of it, which is only predicted.
    """

    name: str
    kind: Literal["image", "vector", "text", "voxels"]
    shape: tuple[int, ...]
    periods: tuple[float, ...] = ()
    """Where a vector holds unwrapped angles: a full turn for each of those, and 0 for its other values."""
    grid: tuple[int, ...] = ()
    """Of voxels: how many lie along a side, the slots in each, and the values in a slot."""
    packed_names: tuple[str, ...] = field(default=(), compare=False)
    """Where a vector holds many observations side by side, the name of each value."""

    @property
    def labels(self) -> Sequence[str]:
        """For each value of a vector. A picture is one quantity."""
        return self.packed_names or element_names(self.name, self.shape[0] if self.kind == "vector" else 1)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype({"vector": np.float32, "text": np.int32}.get(self.kind, np.uint8))


def voxels_name(cloud: str) -> str:
    return f"{cloud} (voxels)"


@dataclass(frozen=True)
class Controls:
    """An agent's action: continuous values in [-1, 1], and then a one-hot group for each discrete action."""

    continuous: int
    choices: tuple[int, ...] = ()
    """The number of options in each."""
    max_change: tuple[float, ...] | None = None
    """The most that each continuous value may move in one decision."""
    rest: tuple[float, ...] | None = None
    """With a `max_change`, the values that an episode starts from."""
    switches: tuple[int, ...] = ()
    """The continuous values that are only ever -1 or 1."""

    @property
    def size(self) -> int:
        return self.continuous + sum(self.choices)

    @property
    def groups(self) -> list[slice]:
        edges = itertools.accumulate(self.choices, initial=self.continuous)
        return list(itertools.starmap(slice, itertools.pairwise(edges)))


@dataclass(frozen=True)
class Spec:
    """All that an agent knows of its problem."""

    inputs: tuple[Input, ...]
    controls: Controls
    disturbances: tuple[str, ...] = ()
    """The inputs that act on the system but that it does not move. They are never predicted."""
    has_rewards: bool = True
    tasks: int = 0
    """How many it trains on, if its episodes come in trials."""
    masks_moves: bool = False
    """The observation `LEGAL_MOVES` says which options may be chosen."""
    players: int = 1
    """With several, they take turns, and the observation `PLAYER` says whose it is."""

    @property
    def predicted(self) -> tuple[Input, ...]:
        """Those that are forecast with a mean and a spread. Texts are forecast too, but have neither."""
        measured = (each for each in self.inputs if each.kind in ("image", "vector"))
        return tuple(each for each in measured if each.name not in self.disturbances)

    @property
    def has_pictures(self) -> bool:
        """Whether any picture is forecast."""
        return any(each.kind == "image" for each in self.predicted)

    @property
    def texts(self) -> tuple[Input, ...]:
        return tuple(each for each in self.inputs if each.kind == "text")

    def labels_of(self, name: str) -> Sequence[str]:
        return next(each for each in self.inputs if each.name == name).labels

    @property
    def action_size(self) -> int:
        return self.controls.size

    def blank_step(self, *leading: int) -> Step:
        """Zeros in the shape of real steps, to compile against or to fill in."""
        step = Step(
            observation={each.name: np.zeros((*leading, *each.shape), each.dtype) for each in self.inputs},
            action=np.zeros((*leading, self.action_size), np.float32),
            reward=np.zeros(leading, np.float32),
            is_first=np.zeros(leading, bool),
            is_terminal=np.zeros(leading, bool),
            is_observed=np.ones(leading, bool),
        )
        return self.with_turns(step.in_trial(starts=True) if self.tasks else step)

    def with_turns(self, step: Step) -> Step:
        if self.masks_moves:
            step = step._replace(legal_moves=self._legal_moves(step.observation[LEGAL_MOVES]))
        return step._replace(player=step.observation[PLAYER].argmax(-1).astype(np.int32)) if self.players > 1 else step

    def _legal_moves(self, mask: Float[Any, "*batch options"]) -> Bool[Any, "*batch action"]:
        if not self.controls.continuous:
            return mask > 0
        # A product pads both NumPy's arrays and JAX's.
        places = np.eye(mask.shape[-1], self.action_size, self.controls.continuous, np.float32)
        return (mask <= 0).astype(np.float32) @ places == 0


@dataclass(frozen=True)
class DataNeeds:
    """What an agent asks of the loop."""

    batch_size: int
    window: int
    warmup_episodes: int = 0
    warmup_hold: float = 1.0
    updates_per_episode: int = 0
    updates_per_decision: float = 0.0
    favour_ends: bool = True
    """Show an episode's first and last rows as often as the rest, which uniform starts do not."""
    early_updates: int = 0
    explore_steps: int = 0
    """Rewards must not shape the batches before so many steps. After them, later episodes get up to `newer_share`."""
    newer_share: float = 0.0
    episodes_per_trial: int = 0
    """If not 0, windows run through trials of so many episodes from their start, and are at most `window` long."""
    offline_share: float = 0.0
    giveaway_shift: float = 0.0
    pretrain_updates: int = 0
    """Further updates that the warm-up earns."""
    unroll: int = 0
    """If not 0, there is no replay: a batch is the last `window` steps in each environment, and is used once."""
    ring_rows: int = 0
    """If not 0, windows come from so many of the newest rows, by the priorities that updates give back."""
    warmup_rows: int = 0
    """The first so many rows earn no update."""
    updates_per_log: int = 50
    learns: bool = True
    quick_episodes: bool = False
    """It may end thousands of episodes in a second, so several share a file and a row of metrics."""
    calibration: bool = True
    """It makes forecasts, so the run leaves time to calibrate them."""


class Diagnostics(NamedTuple):
    """A model's view of recorded windows, in the data's units.

    Closed-loop values have seen every observation so far. Open-loop values have seen the context, then only actions.
    """

    seen: dict[str, Shaped[Any, "time batch ..."]]
    """The truth, without what the model never gets to see."""
    closed_loop: dict[str, Float[Any, "time batch ..."]]
    open_loop: dict[str, Float[Any, "time batch ..."]]
    closed_loop_reward: Float[Any, "time batch"]
    open_loop_reward: Float[Any, "time batch"]
    open_loop_texts: dict[str, Int[Any, "time batch length"]]
