"""Between an environment's actions and an agent's, which lie in [-1, 1]."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from jaxtyping import Float, Shaped

from reverie.errors import ReverieError

LARGEST_BOUND = 1e6


@dataclass(frozen=True)
class Actuator:
    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...]
    high: tuple[float, ...]

    @staticmethod
    def of_space(space: spaces.Space[Any]) -> "Actuator":
        if not isinstance(space, spaces.Box):
            raise ReverieError(
                f"Reverie cannot act in a {type(space).__name__} space. Wrap the environment so that its "
                "actions are a bounded Box."
            )
        low, high = space.low.ravel().astype(float), space.high.ravel().astype(float)
        if not low.size or not np.all(np.abs([low, high]) <= LARGEST_BOUND):
            raise ReverieError(
                f"The action space {space} needs bounds within ±{LARGEST_BOUND:g}. "
                "Set its low and high to the range that the actuators really have."
            )
        return Actuator(space.shape, str(space.dtype), tuple(low.tolist()), tuple(high.tolist()))

    @property
    def size(self) -> int:
        return len(self.low)

    def to_env(self, action: Float[np.ndarray, " action"]) -> Shaped[np.ndarray, "..."]:
        """A member of the action space."""
        if not np.all(np.isfinite(action)):
            raise ReverieError(
                "The agent chose an action with NaN or infinity, which was not sent. Its weights have "
                "diverged: go back to an earlier checkpoint, or lower learning_rate."
            )
        low, high = np.array(self.low), np.array(self.high)
        values = np.clip(low + (action.astype(float) + 1) / 2 * (high - low), low, high)
        if not np.issubdtype(self.dtype, np.floating):
            values = np.rint(values)
        return values.astype(self.dtype).reshape(self.shape)

    def to_agent(self, actions: Shaped[np.ndarray, "rows ..."]) -> Float[np.ndarray, "rows action"]:
        low, high = np.array(self.low), np.array(self.high)
        half_range = np.where(high > low, (high - low) / 2, 1)
        return ((actions.reshape(len(actions), self.size) - (low + high) / 2) / half_range).astype(np.float32)

    def describe(self) -> str:
        ranges = [f"[{low:g}, {high:g}]" for low, high in zip(self.low, self.high, strict=True)]
        return f"{self.size} in {ranges[0] if len(set(ranges)) == 1 else ', '.join(ranges)}"
