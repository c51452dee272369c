import jax
import numpy as np
import pytest
from helpers import episode_files, learned_arrays, train_small
from toys import Additive

import reverie
from reverie import jax_settings
from reverie.cli.main import main
from reverie.export import example


@pytest.fixture
def x64():
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)


def test_64_bits_change_no_weight_and_stay_on_for_the_environment(finished_run, x64, tmp_path, monkeypatch):
    types, step = set(), Additive.step
    monkeypatch.setattr(Additive, "step", lambda *args: types.add(jax.numpy.zeros(()).dtype.name) or step(*args))
    train_small(tmp_path, steps=140)
    assert types == {"float64"} and episode_files(tmp_path) == episode_files(finished_run)
    np.testing.assert_equal(learned_arrays(tmp_path), learned_arrays(finished_run))


def test_a_loaded_agent_works_with_64_bits(finished_run, x64, tmp_path):
    agent, state, types = reverie.load(finished_run), np.zeros(3), set()

    def reward(rows):
        types.add(jax.numpy.zeros(()).dtype.name)
        return rows["state"][:, 0]

    small = {"horizon": 2, "candidates": 8, "elites": 2, "iterations": 1}
    for policy in (agent.policy(), agent.policy(reward_fn=reward, **small), agent.policy(goal=[state], **small)):
        assert Additive().action_space.contains(policy.act(state))
    assert types == {"float64"}
    assert np.isfinite(agent.predict([state], [], [[50, -2]]).rewards).all()
    main(["export", str(finished_run), "--planner", "policy", "--out", str(tmp_path)])
    wanted = agent.policy(planner="policy").act(state)
    np.testing.assert_allclose(example.Policy(tmp_path / "policy.onnx").act(state), wanted, rtol=1e-3)


def test_a_gpu_is_asked_for_deterministic_operations(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "jit", lambda _, compiler_options: lambda: compiler_options)
    assert jax_settings.Jitted(print)() == {"xla_gpu_deterministic_ops": True}
