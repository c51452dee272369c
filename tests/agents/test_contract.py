"""The contract that every agent keeps."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import SMALL, VECTOR_SPEC, random_batch

from reverie.agents import AGENTS
from reverie.core import Controls, Input, Position, Spec
from reverie.envs.spaces.clouds import Cloud
from reverie.errors import ReverieError
from reverie.nn.naming import named_arrays
from reverie.presets import PRESETS
from reverie.runtime import compiled, trace_cache
from reverie.seeding import key_for
from reverie.settings import Settings
from reverie.settings.options import with_values

EVERY_PART = {"pretrain_updates": 0, "recurrent": True, "target_period": 2}
VARIANTS = {
    "plain": {},
    "replay": {"policy_from": "replay"},
    "layers": {"cell": "two_layer", "actor_input": "moments", "critic_input": "state", "planner": "policy"},
    "doubting": {"members": 2, "probes": 2, "disagreement_weight": 1},
}


def batch_for(agent):
    return random_batch(agent.spec, np.resize([4, 2, 4, 3], agent.needs.batch_size).tolist())


@pytest.fixture(
    params=[
        *((name, "plain") for name in AGENTS),
        *(("guided", "replay"), ("planet", "doubting"), ("meld", "layers")),
    ],
    ids="-".join,
)
def agent(request):
    name, variant = request.param
    spec = replace(VECTOR_SPEC, tasks=2) if name == "meld" else VECTOR_SPEC
    spec = replace(spec, controls=Controls(0, (3, 2))) if name == "rainbow" else spec
    return AGENTS[name](spec, with_values(Settings(agent=name), SMALL | EVERY_PART | VARIANTS[variant]))


def updated(agent):
    state = agent.init(np.random.default_rng(0))
    carry = agent.first_update_carry(state)
    for count in range(3):
        batch = batch_for(agent)
        if agent.needs.ring_rows:
            batch = batch._replace(steps=batch.steps._replace(priority=np.ones_like(batch.steps.reward)))
        state, metrics, carry = compiled.update(agent, state, batch, key_for(0, "", count), carry, Position())
    return state, metrics


def test_its_update_and_its_decision_can_be_stored_as_traces(agent, tmp_path, monkeypatch):
    monkeypatch.setattr(trace_cache, "trace_folder", lambda _: tmp_path)
    state, batch, key = agent.init(np.random.default_rng(0)), batch_for(agent), key_for(0, "")
    batch = batch._replace(steps=batch.steps._replace(priority=batch.steps.reward if agent.needs.ring_rows else None))
    carry, (leaves, structure) = agent.first_update_carry(state), jax.tree.flatten(state)
    after = jax.eval_shape(partial(compiled._update, agent), state, batch, key, carry, Position())
    assert [each.shape for each in jax.tree.leaves(after[::2])] == list(map(np.shape, jax.tree.leaves((state, carry))))
    carry, step = jax.eval_shape(lambda: agent.initial(state, 2)), agent.spec.blank_step(2)
    _, actions = jax.eval_shape(partial(compiled._act, agent, structure), leaves, carry, step, key, np.float32(1))
    assert actions.shape == (2, agent.spec.action_size) and len(list(tmp_path.iterdir())) == 2


def test_updates_move_every_weight(agent):
    before, (state, metrics) = named_arrays(agent.init(np.random.default_rng(0))), updated(agent)
    after = named_arrays(state)
    assert all(np.isfinite(value).all() for value in metrics.values())
    assert {name: each.shape for name, each in after.items()} == {name: each.shape for name, each in before.items()}
    assert [name for name in before if "/weights/" in name and np.array_equal(before[name], after[name])] == []


def test_no_belief_leaks_across_a_reset_or_between_environments(agent):
    state, _ = updated(agent)
    steps = random_batch(agent.spec, [3, 3]).steps
    steps.is_first[:] = steps.starts_belief[:] = [[True, True], [True, True], [True, False]]

    def last_actions(*times):
        actor = compiled.Actor(agent, 0, "test", explore=True)
        return [actor.act(state, jax.tree.map(lambda each, t=t: each[t], steps)) for t in times][-1]

    one, other = last_actions(0, 2), last_actions(1, 2)
    assert np.abs(one).max() <= 1
    np.testing.assert_array_equal(one[0], other[0])
    assert np.array_equal(one[1], other[1]) == (agent.settings.agent == "rainbow"), "only Rainbow has no memory"


def test_the_open_loop_sees_nothing_after_its_context(agent):
    (state, _), batch = updated(agent), random_batch(agent.spec, [5, 5])
    if not agent.settings.has_model:
        with pytest.raises(ReverieError, match="learns no model"):
            compiled.diagnostics(agent, state, batch, 2, key_for(0, ""))
        return
    before = jax.device_get(compiled.diagnostics(agent, state, batch, 2, key_for(0, "")))
    batch.steps.observation["state"][2:] += 1
    after = compiled.diagnostics(agent, state, batch, 2, key_for(0, ""))
    np.testing.assert_array_equal(before.open_loop["state"], after.open_loop["state"])
    np.testing.assert_allclose(after.open_loop["state"][:2], after.closed_loop["state"][:2], atol=1e-6)
    assert np.all(before.closed_loop["state"][2:] != after.closed_loop["state"][2:])


POLICY_FROM = {"rssm": "replay", "stochastic": "replay", "deterministic": "replay", "direct": "imagination"}


def test_stored_names_and_shapes_do_not_change():
    """Checkpoints hold these names. A change here needs a new format version and a migration."""
    spec = Spec((Input("image", "image", (64, 64, 3)), Input("state", "vector", (3,))), Controls(2))
    logged = Spec(
        (Input("angle", "vector", (1,), (360.0,)), Input("wind", "vector", (1,))), Controls(1, (3,)), ("wind",)
    )
    lines = set()
    for preset, cell in [
        ("fast", "rssm"),
        ("fast", "stochastic"),
        ("fast", "deterministic"),
        ("planet", "rssm"),
        ("fast", "direct"),
    ]:
        first = replace(PRESETS[preset].settings, has_first_learner=True)
        settings = with_values(first, {"cell": cell, "policy_from": POLICY_FROM[cell]})
        arrays = named_arrays(
            AGENTS[settings.agent](logged if cell == "direct" else spec, settings).init(np.random.default_rng(0))
        )
        for name, array in arrays.items():
            if "_moment/" in name:
                owner, _, rest = name.split("/", 2)
                weight = rest.removesuffix("/covariance").removesuffix("/inverse_root")
                shape = arrays[f"{owner.removesuffix('_optimiser')}/weights/{weight}"].shape
                assert array.shape == (shape if weight == rest else (shape[shape[0] > 320],) * 2)
            elif cell in ("rssm", "direct") or "/dynamics/" in name:
                lines.add(f"{preset} {cell} {name} {list(array.shape)}")
    for recipe in ("direct", "latent"):
        settings = with_values(PRESETS["fast"].settings, PRESETS["fast"].recipes[recipe])
        state = AGENTS["guided"](logged if recipe == "direct" else spec, settings).init(np.random.default_rng(0))
        arrays = named_arrays(state).items()
        lines |= {f"replay {recipe} {name} {list(array.shape)}" for name, array in arrays if "behaviour/" in name}
    extended = {"members": 2, "probes": 2, "contrastive_weight": 1, "optimiser": "sgd", "plateau_factor": 0.5}
    cloud = Spec(Cloud((0, 0, 0), (1, 1, 1), 6, 4).inputs("cloud", 32), Controls(1))
    agent = AGENTS["guided"](cloud, with_values(Settings(), extended | {"optimiser_kwargs": {"momentum": 0.9}}))
    for name, array in named_arrays(agent.init(np.random.default_rng(0))).items():
        if re.search("members|probes|contrast|curiosity|plateau|cloud|optax/0", name):
            lines.add(f"extended {name} {list(array.shape)}")
    settings = with_values(PRESETS["meld"].settings, {"cell": "two_layer"})
    for name, array in named_arrays(
        AGENTS["meld"](replace(VECTOR_SPEC, tasks=2), settings).init(np.random.default_rng(0))
    ).items():
        if "_moment/" not in name:
            lines.add(f"meld {name} {list(array.shape)}")
    for preset, controls in {"ppo": Controls(1, (3,)), "rainbow": Controls(0, (3,))}.items():
        settings = with_values(PRESETS[preset].settings, {"recurrent": True})
        state = AGENTS[settings.agent](replace(spec, controls=controls), settings).init(np.random.default_rng(0))
        arrays = named_arrays(state).items()
        lines |= {f"{preset} {name} {list(array.shape)}" for name, array in arrays if "_moment/" not in name}
    settings = with_values(Settings(), {"cell": "transformer", "layers": 1, "context": 10})
    for name, array in named_arrays(AGENTS["guided"](VECTOR_SPEC, settings).init(np.random.default_rng(0))).items():
        if "/weights/dynamics/" in name:
            lines.add(f"transformer {name} {list(array.shape)}")
    assert sorted(lines) == Path(__file__).with_name("stored_names.txt").read_text().splitlines()
