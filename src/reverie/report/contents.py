"""What a report shows, as plain arrays and text."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Shaped

from reverie.core import Batch, Diagnostics, Spec
from reverie.evaluation.backtest import Backtest
from reverie.report.probe import Probe
from reverie.runs.metrics import Row

Curves = Float[np.ndarray, "time trials"]


@dataclass(frozen=True)
class Adaptation:
    """NaN marks the rows that a curve lacks."""

    returns: Float[np.ndarray, "trials episodes"]
    rewards: Curves
    squared_errors: Curves
    variances: Curves
    restarts: Float[np.ndarray, " episodes-1"]
    """The rows at which later episodes usually start."""
    are_held_out: bool
    is_of_whole_trial: bool
    """Whether the errors are in all the trial's rewards, or in the next alone."""

    @property
    def summary(self) -> str:
        tasks = "tasks that it never trained on" if self.are_held_out else "its training tasks, as none is held out"
        means = ", ".join(f"{mean:.4g}" for mean in self.returns.mean(axis=0))
        asked = "all of the trial's rewards" if self.is_of_whole_trial else "the next reward"
        return (
            f"The latest test's trials ({len(self.returns)}), on {tasks}. Mean return by episode: {means}. "
            f"On the right, the belief at each row predicts {asked}. Its error should fall as it learns which task "
            "it has, and its own spread with it. Vertical lines mark where episodes start."
        )


@dataclass(frozen=True)
class Predictions:
    spec: Spec
    truth: Batch
    has_arrived: Bool[np.ndarray, "time batch"]
    """The rows of the truth's mask, and those that have a reward but no observation."""
    model: Diagnostics
    misled: Diagnostics
    """With other windows' actions after the context."""
    context: int
    are_held_out: bool
    """Whether the episodes are test episodes, which the model never trained on."""
    step_rewards: tuple[float, float]
    """The least and the most that one environment step paid, in the episodes that the windows are from."""
    any_terminated: bool

    @property
    def horizon(self) -> int:
        return len(self.truth.mask) - self.context

    @property
    def rewarded(self) -> Bool[np.ndarray, "time batch"]:
        """A window's first row does not show the step that earned its reward."""
        return self.has_arrived & (np.arange(len(self.truth.mask)) > 0)[:, None]

    def longest(self, most: int) -> list[int]:
        """Some of the longest windows, evenly spaced, and the newest first."""
        lengths = np.sum(self.truth.mask, axis=0)
        windows = np.flatnonzero(lengths == lengths.max())
        return windows[np.linspace(0, len(windows) - 1, min(most, len(windows))).round().astype(int)].tolist()

    def shown(self, name: str, window: int | None = None) -> "Traces":
        """One observation in one window: by default, the newest of the longest."""
        lengths = np.sum(self.truth.mask, axis=0)
        window = int(np.argmax(lengths)) if window is None else window
        sources = (self.truth.steps.observation, self.model.seen, self.model.closed_loop, self.model.open_loop)
        return Traces(*(source[name][: lengths[window], window] for source in sources))


class Traces(NamedTuple):
    truth: Shaped[np.ndarray, "time ..."]
    seen: Shaped[np.ndarray, "time ..."]
    closed_loop: Shaped[np.ndarray, "time ..."]
    open_loop: Shaped[np.ndarray, "time ..."]


@dataclass(frozen=True)
class Contents:
    title: str
    facts: dict[str, str]
    settings: dict[str, object]
    rows: list[Row]
    seconds: dict[str, float]
    seconds_per_row: float | None
    clip: bytes | None
    predictions: Predictions | None
    is_fit: bool
    updates: int
    """Those of the checkpoint that is shown."""
    scores: list[dict[str, Any]]
    """As `reverie eval` filed them."""
    probe: Probe | None
    held_out: Backtest | None
    is_calibrated: bool
    adaptation: Adaptation | None = None
