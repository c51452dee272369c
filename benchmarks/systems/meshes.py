"""Meshes of four virtual devices: their forecasts beside one device's, and the memory of each.

No result depends on the machine's speed.
"""

from collections.abc import Callable
from functools import partial

import gymnasium
import jax
import numpy as np

import reverie
from benchmarks.common.commands import in_new_process
from benchmarks.common.results import Jobs, Result
from benchmarks.models.logs import fitted
from reverie.agents import AGENTS
from reverie.core import Batch, Controls, Input, Position, Spec
from reverie.distributed.cluster import make_room_for_virtual_devices
from reverie.presets import MODEL_SIZES
from reverie.runtime import compiled
from reverie.runtime.sharding import Sharding
from reverie.seeding import key_for
from reverie.settings import Settings
from reverie.settings.mesh import MeshPlan
from reverie.settings.options import with_values
from reverie.settings.shares import on_mesh

MESHES = ("data=4", "model=4", "data=2,model=2")
CELLS = {
    "direct": {},
    "rssm": {"recipe": "latent-logs"},
    "transformer": {"recipe": "latent-logs", "cell": "transformer"},
}


def jobs() -> Jobs:
    checks = {f"agreement, {cell}": partial(agreement, cell) for cell in CELLS} | {"bytes": shares}
    return {name: partial(in_new_process, on_four_devices, check) for name, check in checks.items()}


def on_four_devices(check: Callable[[], Result]) -> Result:
    jax.config.update("jax_platforms", "cpu")
    make_room_for_virtual_devices(4)
    jax.config.update("jax_num_cpu_devices", 4)
    return check()


def pendulum_logs() -> list[reverie.Episode]:
    """Many are shorter than a window, so the shards' masks differ."""
    env, rng, episodes = gymnasium.make("Pendulum-v1"), np.random.default_rng(20), []
    for seed in range(60):
        first, actions = env.reset(seed=seed)[0], rng.uniform(-2, 2, (rng.integers(3, 30), 1))
        states, rewards, *_ = zip(*map(env.step, actions), strict=True)
        episodes.append(reverie.Episode(observations={"state": [first, *states]}, actions=actions, rewards=rewards))
    return episodes


def agreement(cell: str) -> Result:
    """The largest difference in ten rows of forecast readings, after 20 updates with the default sizes."""
    logs = pendulum_logs()

    def forecast(mesh: str | None) -> np.ndarray:
        agent = fitted(logs, updates=20, seed=20, buckets=1, calibrate=False, mesh=mesh, **CELLS[cell])
        return agent.predict(logs[0].observations, logs[0].actions, np.ones((10, 1))).observations["state"]

    alone = forecast(None)
    return {mesh: float(f"{np.abs(forecast(mesh) - alone).max():.2g}") for mesh in MESHES}


def shares() -> Result:
    """Of the weights, the statistics and the optimisers' state, as a real update leaves them."""
    spec, small_batch = Spec((Input("state", "vector", (3,)),), Controls(1)), {"batch_size": 2, "imagined_rollouts": 2}
    settings = with_values(Settings(), MODEL_SIZES["100m"] | {"context": 10, "imagined_steps": 2} | small_batch)
    agent = AGENTS["guided"](spec, on_mesh(settings, MeshPlan.checked("model=4", None)))
    sharding, shape = Sharding(agent), (agent.needs.window, agent.needs.batch_size)
    state = sharding.own(agent.init(np.random.default_rng(0)))
    others = sharding.shared((key_for(0, ""), agent.first_update_carry(state), Position()))
    batch = sharding.batch(Batch(spec.blank_step(*shape), np.ones(shape, bool)))
    state = compiled.update(agent, state, batch, *others)[0]
    arrays = jax.tree.leaves(state)
    whole = sum(each.nbytes for each in arrays)
    fullest = max(sum(each.addressable_shards[device].data.nbytes for each in arrays) for device in range(4))
    return {
        "model_parameters": sum(each.size for each in jax.tree.leaves(state.model.networks)),
        "whole_megabytes": round(whole / 2**20),
        "share_per_device": round(fullest / whole, 3),
    }
