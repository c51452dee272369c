"""The reward that a goal's examples make."""

import jax.numpy as jnp
import numpy as np
from helpers import SMALL

from reverie.agents import AGENTS
from reverie.core import Controls, Input, Spec
from reverie.inference.goals import with_goal
from reverie.inference.snapshot import Snapshot
from reverie.settings import Settings
from reverie.settings.options import with_values


def test_whole_turns_do_not_take_an_angle_away_from_its_goal():
    spec = Spec((Input("state", "vector", (2,), periods=(360.0, 0.0)),), Controls(1))
    agent = AGENTS["guided"](spec, with_values(Settings(), SMALL | {"cell": "direct"}))
    snapshot = Snapshot(None, None, None, None, agent, agent.init(np.random.default_rng(0)))
    model = with_goal(snapshot, {"state": np.float32([[90, 0]])}).state.model
    scaled = np.pi * np.array([[0.5, 0], [4.5, 0], [1.5, 0], [0.5, 2]])
    at_goal, turns_later, opposite, elsewhere = model.reward(jnp.array(scaled))
    np.testing.assert_allclose([at_goal, turns_later], 1, rtol=1e-4)
    assert max(opposite, elsewhere) < 0.2
