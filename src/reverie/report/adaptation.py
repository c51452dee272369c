"""How an agent adapts to a task within a trial: its returns, and its belief narrowing."""

import numpy as np
from jaxtyping import Float

from reverie.report.charts import BLUE, INK, ORANGE, figure_of, svg_of
from reverie.report.contents import Adaptation, Curves


def adaptation_chart(trials: Adaptation) -> bytes:
    figure, (returns, rewards, belief) = figure_of(3, columns=3, height=3.0)
    places = np.arange(1, trials.returns.shape[1] + 1)
    returns.plot(places, trials.returns.T, ".-", color=BLUE, alpha=0.25, linewidth=0.8)
    returns.plot(places, trials.returns.mean(axis=0), "D-", color=ORANGE, label="mean")
    returns.set(title="Return of each trial's episodes", xlabel="episode", xticks=places[:: 1 + len(places) // 10])
    returns.legend()
    rewards.plot(_mean(trials.rewards), color=BLUE)
    rewards.set_title("Mean reward")
    belief.plot(np.sqrt(_mean(trials.squared_errors)), color=INK, label="error")
    belief.plot(np.sqrt(_mean(trials.variances)), "--", color=ORANGE, label="its own spread")
    belief.set(title="The belief narrowing", ylim=(0, None))
    belief.legend()
    for axes in (rewards, belief):
        axes.set_xlabel("row of the trial")
        for row in trials.restarts[trials.restarts < len(trials.rewards)]:
            axes.axvline(row, color=INK, linewidth=0.5)
    return svg_of(figure)


def _mean(curves: Curves) -> Float[np.ndarray, " time"]:
    return np.asarray(np.ma.masked_invalid(curves).mean(axis=1).filled(np.nan))
