"""An agent as users get it: what a run has learned, ready to act."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from reverie.episode import Episode
from reverie.errors import ReverieError
from reverie.evaluation.calibration import with_calibration
from reverie.identification.scoring import SIMULATION_CONTEXT
from reverie.inference import forecasts
from reverie.inference.custom_reward import CustomRewardActor, UserReward
from reverie.inference.goals import examples_of, with_goal
from reverie.inference.linearising import LinearModel, identified_model, linearise
from reverie.inference.policy import Policy
from reverie.inference.simulation import Simulation, simulate
from reverie.inference.snapshot import Snapshot
from reverie.models.world_model import WorldModel
from reverie.runtime.compiled import Actor
from reverie.settings.options import OPTIONS, checked_choice, checked_number

if TYPE_CHECKING:
    from reverie.control.symbolic import CasadiModel
    from reverie.export.controller import DeployableController

MOST_SAMPLES = 10_000


class TrainedAgent:
    """What `train`, `fit` and `load` return."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    @property
    def run(self) -> Path:
        """The run's folder."""
        return self._snapshot.folder.path

    @property
    def steps(self) -> int:
        """Environment steps collected when these weights were saved."""
        return self._snapshot.checkpoint.steps

    @property
    def world_model(self) -> WorldModel:
        """The learned model as an Equinox module, to take gradients through or to build on."""
        return self._snapshot.agent.world_model(self._snapshot.state)

    def policy(
        self,
        seed: int = 0,
        *,
        deterministic: bool = True,
        planner: str | bool | Callable[..., Any] | None = None,
        reward_fn: Callable[..., Any] | None = None,
        setpoint: Any = None,
        goal: Any = None,
        **planning: Any,
    ) -> Policy:
        """A policy for one environment.

        Args:
            seed: Fixes the planner's samples.
            deterministic: False adds training's exploration noise.
            planner: "cem", "mppi", "policy" or a planner of your own. None follows the run.
            reward_fn: What to plan for in place of the learned reward. It takes a dict of predicted observations,
                optionally the actions that led to them, and optionally the setpoint.
            setpoint: The first value of `policy.setpoint`, which may change at any time.
            goal: Examples of success to plan toward, in place of any reward: frames or other observations, a dict
                of them by name, or a folder or zip of pictures.
            planning: Changes to the planner's settings, such as `horizon`.
        """
        seed = checked_number("seed", seed, whole=True, least=0)
        is_fit = self._snapshot.config.settings.learns_from == "logs"
        explore = not checked_choice("deterministic", deterministic, (True, False))
        names = [name for name, option in OPTIONS.items() if option.group == "planner" and name != "planner"]
        if strays := [name for name in planning if name not in names]:
            raise ReverieError(f"A policy has no option {strays[0]!r}. The planner's are {', '.join(names)}.")
        if reward_fn is None and setpoint is not None:
            raise ReverieError("setpoint has no effect without a reward_fn. Give one that takes it.")
        if reward_fn is not None:
            if goal is not None:
                raise ReverieError("reward_fn and goal each say what to plan for. Give one of them.")
            reward = UserReward(reward_fn, setpoint)
            snapshot = self._snapshot.without_value("reward_fn", planner, planning).for_acting(corrects_any_cell=True)
            snapshot.check_samples_plans("reward_fn")
            actor = CustomRewardActor(snapshot.agent, snapshot.env_spec, reward, seed, explore=explore)
            return Policy(actor, snapshot.state, snapshot.env_spec, reward, has_logged_bounds=is_fit)
        if goal is not None:
            examples = examples_of(self._snapshot.env_spec, goal)
            snapshot = with_goal(self._snapshot.without_value("goal", planner, planning), examples)
        else:
            self._snapshot.check_has_a_goal("Give policy() a goal or a reward_fn.")
            snapshot = self._snapshot.with_planner(planner).with_settings(planning, planning)
        snapshot = snapshot.for_acting()
        planning_actor = Actor(snapshot.agent, seed, "policy", explore=explore)
        needs_rewards = snapshot.reads_reward and goal is None
        return Policy(
            planning_actor, snapshot.state, snapshot.env_spec, needs_rewards=needs_rewards, has_logged_bounds=is_fit
        )

    def predict(
        self,
        observations: Any,
        actions: Any,
        future_actions: Any,
        *,
        samples: int = 0,
        future_disturbances: Any = None,
        rewards: Any = None,
    ) -> forecasts.Forecast:
        """What follows C + 1 rows of observations and the C actions between them, under H further actions.

        Disturbances are given among the observations. They stay at their last value, unless `future_disturbances`
        has H rows for them, at the times of the forecast's rows. An agent that infers its task needs the C `rewards`.
        """
        samples = checked_number("samples", samples, whole=True, least=0, most=MOST_SAMPLES)
        past = forecasts.Past(observations, actions, rewards)
        return forecasts.predict(self._calibrated, past, future_actions, future_disturbances, samples)

    def simulate(self, episode: Episode | Sequence[Episode], context: int = SIMULATION_CONTEXT) -> Simulation:
        """The forecast of a whole episode from its first `context` rows and all its inputs, with its errors."""
        self._snapshot.check_has_model()
        if isinstance(episode, Sequence) and len(episode) == 1:
            episode = episode[0]
        if not isinstance(episode, Episode):
            raise ReverieError("simulate takes one episode. Give one of those that read_episodes returns.")
        return simulate(self._calibrated, episode, checked_number("context", context, whole=True, least=1))

    def linearise(self, observation: Any, action: Any) -> LinearModel:
        """The model near a plant that shows this observation and runs with this action."""
        return linearise(self._snapshot, observation, action)

    def to_casadi(self) -> "CasadiModel":
        """The identified state-space model as CasADi functions, for do-mpc, acados and other optimisers."""
        from reverie.control.symbolic import CasadiModel

        return CasadiModel.of(*identified_model(self._snapshot, "to_casadi"))

    def controller(
        self,
        track: str | Sequence[str] | Mapping[str, float],
        *,
        limits: Mapping[str, tuple[float | None, float | None]] | None = None,
        action_bounds: Any = None,
        max_action_change: Any = None,
        move_weight: float | None = None,
        horizon: int | None = None,
    ) -> "DeployableController":
        """A model predictive controller, on the identified state-space model. Defaults are worked out from that.

        Args:
            track: The observations to hold at setpoints. A dict weighs their squared errors, in standard deviations.
            limits: Soft limits on observations, as (low, high) by name. None leaves a side free.
            action_bounds: Hard bounds, as (low, high) or a dict of such pairs. By default, the run's.
            max_action_change: The most that actions move in a row: one number, one for each, or a dict.
            move_weight: The weight of the actions' squared moves, beside a largest tracking weight of 1.
            horizon: The rows that a plan covers.
        """
        from reverie.control.options import Options
        from reverie.export.controller import DeployableController

        options = Options(track, limits, action_bounds, max_action_change, move_weight, horizon)
        return DeployableController(*identified_model(self._snapshot, "controller"), options)

    def encode(self, observations: Any, actions: Any, *, rewards: Any = None) -> Float[np.ndarray, "rows features"]:
        """The belief's features at each of T + 1 rows, given the T actions between them."""
        return forecasts.encode(self._snapshot, forecasts.Past(observations, actions, rewards))

    def surprise(self, observations: Any, actions: Any, *, rewards: Any = None) -> Float[np.ndarray, " decisions"]:
        """For each action, the largest error in forecasting the observation after it, in standard deviations."""
        return forecasts.surprise(self._calibrated, forecasts.Past(observations, actions, rewards))

    @cached_property
    def _calibrated(self) -> Snapshot:
        return with_calibration(self._snapshot)

    def __repr__(self) -> str:
        return f"<Reverie agent for {self._snapshot.config.env_name} after {self.steps:,} steps, in {self.run}>"
