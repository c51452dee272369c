"""How an agent adapts to a task within a trial: its returns, and its belief narrowing."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from reverie.report.charts import BLUE, INK, ORANGE, figure_of, svg_of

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

    def chart(self) -> bytes:
        figure, (returns, rewards, belief) = figure_of(3, columns=3, height=3.0)
        places = np.arange(1, self.returns.shape[1] + 1)
        returns.plot(places, self.returns.T, ".-", color=BLUE, alpha=0.25, linewidth=0.8)
        returns.plot(places, self.returns.mean(axis=0), "D-", color=ORANGE, label="mean")
        returns.set(title="Return of each trial's episodes", xlabel="episode", xticks=places[:: 1 + len(places) // 10])
        returns.legend()
        rewards.plot(_mean(self.rewards), color=BLUE)
        rewards.set_title("Mean reward")
        belief.plot(np.sqrt(_mean(self.squared_errors)), color=INK, label="error")
        belief.plot(np.sqrt(_mean(self.variances)), "--", color=ORANGE, label="its own spread")
        belief.set(title="The belief narrowing", ylim=(0, None))
        belief.legend()
        for axes in (rewards, belief):
            axes.set_xlabel("row of the trial")
            for row in self.restarts[self.restarts < len(self.rewards)]:
                axes.axvline(row, color=INK, linewidth=0.5)
        return svg_of(figure)


def _mean(curves: Curves) -> Float[np.ndarray, " time"]:
    return np.asarray(np.ma.masked_invalid(curves).mean(axis=1).filled(np.nan))
