"""An ensemble fitted to x' = 0.8 x + a + noise, where the noise is ten times larger for x above 0."""

import json
import shutil
from dataclasses import replace

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import reverie
from reverie import Episode, RegressionMetrics, ReverieError
from reverie.cli.main import main
from reverie.datasets.storage.episode_file import write_episode
from reverie.metrics.regression import crps
from reverie.models.forecasting import beliefs_along
from reverie.models.predictions import predict_steps
from reverie.nn.naming import with_arrays
from reverie.presets import PRESETS
from reverie.settings import PlannerSettings, Settings
from reverie.setup.probing import probe
from reverie.setup.resolve import resolve_settings
from reverie.trained import TrainedAgent
from reverie.uncertainty.calibration import Stretch

pytestmark = pytest.mark.learns

SETTINGS = {"memory_size": 8, "hidden_size": 32, "window": 8, "batch_size": 32, "members": 3, "preset": "ensemble"}


def recording(rows, seed, fault=slice(0)):
    rng, gains = np.random.default_rng(seed), np.ones(rows)
    actions, x, gains[fault] = rng.uniform(-1, 1, rows), np.zeros(rows + 1), -3
    for row in range(rows):
        x[row + 1] = 0.8 * x[row] + gains[row] * actions[row] + rng.normal() * (0.2 if x[row] > 0 else 0.02)
    return Episode(observations={"x": x}, actions=actions[:, None], rewards=rng.normal(-np.abs(x[1:] - 1), 0.1))


LOGS = [recording(400, seed) for seed in range(10)]


@pytest.fixture(scope="module")
def agent(tmp_path_factory, no_reports):
    fixed = {
        "rollout_weight": 0,
        "imagined_rollouts": 8,
        "imagined_steps": 3,
        "last_layer": "preconditioned",
        "action_bounds": (-1, 1),
    }
    return reverie.fit(LOGS, updates=600, out=tmp_path_factory.mktemp("ensemble"), **SETTINGS | fixed)


def test_intervals_cover_new_data_and_beat_any_constant_spread(agent):
    new, rows = recording(3000, 99), []
    x = new.observations["x"]
    for now in range(9, 2990, 10):
        forecast = agent.predict({"x": x[now - 9 : now + 1]}, new.actions[now - 9 : now], new.actions[now : now + 10])
        rows.append((forecast.observations["x"], forecast.observations_std["x"], x[now + 1 : now + 11]))
    mean, std, truth = np.moveaxis(rows, 1, 0)
    assert all(
        0.82 < RegressionMetrics(mean[:, h], std[:, h], truth[:, h]).interval_coverage() < 0.97 for h in range(10)
    )
    constant = np.min([crps(truth - mean, size).mean(axis=0) for size in np.geomspace(0.01, 1, 60)], axis=0)
    assert RegressionMetrics(mean, std, truth).crps() < constant.mean()


def test_members_disagree_where_there_was_no_data_and_samples_have_the_stated_spread(agent):
    near, far = (agent.predict({"x": [x, x]}, [0], [0, 0], samples=400) for x in (0.5, 9.0))
    assert far.disagreement[0] > 10 * near.disagreement[0] > 0
    np.testing.assert_allclose(near.samples["x"].std(axis=0), near.observations_std["x"], rtol=0.35)
    assert np.all(near.rewards_std > 0)


def test_a_stored_calibration_stretches_the_spread_and_the_samples_unless_it_is_turned_off(agent):
    snapshot, arguments = agent._snapshot, ({"x": [1.2, 1.2]}, [0.24], [0, 0])
    seven = Stretch(*np.reshape([0.0, 7, 1], (3, 1, 1))).to_arrays("doubt/forecast/observations/x/1")
    assert seven.keys() < snapshot.checkpoint.arrays.keys()
    snapshot = replace(snapshot, checkpoint=replace(snapshot.checkpoint, arrays=snapshot.checkpoint.arrays | seven))
    forecast = TrainedAgent(snapshot).predict(*arguments, samples=400)
    np.testing.assert_allclose([forecast.observations_std["x"], forecast.samples["x"].std(axis=0)], 7, rtol=0.35)
    raw, log = TrainedAgent(snapshot.with_settings({"calibrate": False})), recording(200, 7)
    x = log.observations["x"]
    spreads = [
        raw.predict({"x": x[now - 4 : now + 1]}, log.actions[now - 4 : now], [0]).observations_std["x"][0]
        for now in 4 + np.flatnonzero(x[4:] > 0.3)
    ]
    assert np.median(spreads) == pytest.approx(0.2, abs=0.08)


def test_predict_finds_a_fault_and_nothing_in_a_clean_log(agent, tmp_path, capsys):
    for name, fault in (("clean", slice(0)), ("faulty", slice(200, 230))):
        write_episode(tmp_path / f"{name}.npz", recording(400, 50, fault))
    command = ["predict", str(agent.run), *map(str, sorted(tmp_path.glob("*.npz"))), "--out", str(tmp_path / "out")]
    main([*command, "--horizon", "10", "--json"])
    clean, faulty = json.loads(capsys.readouterr().out)["data_sets"].values()
    (span,) = faulty["surprise"]["spans"]
    assert clean["surprise"]["count"] == 0 and 201 <= span["first_row"] < 205 and 225 < span["last_row"] < 236
    assert 0.8 < clean["observations"]["x"]["coverage"] < 0.98
    log = recording(400, 50, slice(200, 230))
    np.testing.assert_allclose(
        agent.surprise(log.observations, log.actions), np.load(tmp_path / "out/faulty.npz")["surprise/value"], rtol=1e-4
    )


@pytest.mark.parametrize("goal", [{}, {"reward_fn": lambda rows: 0 * rows["x"]}], ids=["learned", "given"])
def test_disagreement_draws_the_planner_out_or_back(agent, goal):
    def disagreement(x, action):
        return agent.predict({"x": [x]}, [], [action]).disagreement[0]

    def met(weight):
        """Where the chosen actions lie between the least and the most disagreement that any action meets."""
        policy, places = agent.policy(disagreement_weight=weight, horizon=1, **goal), []
        for x in (-6.0, -3.0, 3.0, 6.0, 9.0):
            policy.reset()
            offered = [disagreement(x, [action]) for action in np.linspace(-1, 1, 21)]
            places.append((disagreement(x, policy.act({"x": x})) - min(offered)) / np.ptp(offered))
        return np.mean(places)

    assert met(-1e6) < 0.25 and met(1e6) > 0.75


def test_a_plan_is_scored_by_the_mean_of_members_and_last_layers_and_by_their_spread(agent):
    model, settings = agent._snapshot.state.model, PlannerSettings(disagreement_weight=2, reward_doubt_weight=-3)
    arrivals = jnp.array(np.random.default_rng(0).normal(size=(3, 5, model.dynamics.feature_size)))
    found = predict_steps(model, arrivals[0], jnp.zeros((5, 1)), arrivals, settings)
    versions = np.asarray(model.networks.reward.network(arrivals))
    assert versions.shape == (3, 5, 32) and versions.std(axis=2).min() > 0
    np.testing.assert_allclose(found.rewards, versions.mean(axis=(0, 2)), atol=1e-5)
    expected = 2 * np.std(arrivals[..., 0], axis=0) - 3 * versions.std(axis=2).mean(axis=0)
    np.testing.assert_allclose(found.bonus, expected, atol=1e-5)


def test_sampled_layers_serve_every_member_as_well_as_the_trained_one(agent):
    snapshot, new = agent._snapshot, recording(200, 99)
    trained = with_arrays(snapshot.agent.init(np.random.default_rng(0)), snapshot.checkpoint.arrays).model
    steps = jax.tree.map(lambda each: jnp.array(each[:, None]), snapshot.env_spec.steps_of(new))
    features = jax.jit(lambda model: model.dynamics.all_features(beliefs_along(model, steps, jax.random.key(0))))(
        trained
    )
    before, after = (
        np.std(each.reward(features)[:, 1:, 0] - new.rewards, axis=1) for each in (trained, snapshot.state.model)
    )
    assert np.max(after / before) < 1.1
    with pytest.raises(ReverieError, match="replaces the reward head"):
        agent.policy(reward_fn=len, reward_doubt_weight=1)
    with pytest.raises(ReverieError, match="no sampled last layers"):
        TrainedAgent(replace(snapshot, state=replace(snapshot.state, model=trained))).policy(reward_doubt_weight=1)


def test_the_checkpoint_alone_gives_the_same_forecast_and_a_finished_fit_can_change_its_layers(agent, tmp_path):
    run, arguments = shutil.copytree(agent.run, tmp_path / "run"), ({"x": [0.5, 0.5]}, [0], [0, 0])
    again = reverie.fit(LOGS, updates=600, out=run, preset="ensemble", last_layer="variational", calibrate=False)
    before, after = agent.predict(*arguments), again.predict(*arguments)
    assert np.array_equal(before.observations["x"], after.observations["x"])
    assert np.all(before.rewards != after.rewards)
    shutil.rmtree(run / "test_episodes")
    assert np.array_equal(reverie.load(run).predict(*arguments).rewards_std, after.rewards_std)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"preset": "explore"}, "no environment to explore"),
        ({"disagreement_weight": -1}, "several members or probes"),
        ({"reward_doubt_weight": -1}, "without a last_layer"),
        ({"probes": 1}, "none to disagree"),
        ({"views": 2}, "Set frame_shift"),
        ({"balance_pixels": True}, "no picture"),
        ({"optimiser": "adamww"}, "Did you mean adamw"),
        ({"optimiser": "shampoo", "optimiser_kwargs": {"b1": 0.5}}, "shampoo takes none"),
        ({"optimiser": "sgd", "optimiser_kwargs": "momentum"}, "plain values"),
        ({"rate_schedule": "cosine", "updates": None}, "needs an end"),
        ({"freeze": "dynamics"}, "as random as it starts"),
        ({"freeze": "decoder"}, "no decoder"),
        ({"members": 2, "probes": 2}, "except to explore"),
        ({"freeze": "gru"}, "Choose from"),
        ({"init_parts": ["dynamics"]}, "Give init_from"),
        ({"point_clouds": "x"}, "no point cloud"),
        ({"point_clouds": "lidar"}, "Choose from 'x'"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(changes, words, tmp_path):
    with pytest.raises(ReverieError, match=words):
        reverie.fit(LOGS, out=tmp_path / "run", **{"updates": 1} | changes)
    assert not (tmp_path / "run").exists()


def test_a_weight_on_disagreement_makes_the_collector_plan():
    env_spec = probe(gymnasium.make("toys:Additive-v0"), Settings(), "state")
    preset = PRESETS["ensemble"]
    plans = [
        resolve_settings(preset.settings, env_spec, options).actor_critic.collect_with_planner
        for options in ({}, {"disagreement_weight": 1.0})
    ]
    assert plans == [False, True]


def test_named_parts_start_from_another_run_and_stay_frozen_under_optax(agent, tmp_path):
    def weights(run):
        arrays = reverie.load(run)._snapshot.checkpoint.arrays
        return {name: each for name, each in arrays.items() if name.startswith("model/")}

    opposite = [replace(each, rewards=-each.rewards) for each in LOGS[:3]]
    optimiser = {
        "optimiser": "adamw",
        "optimiser_kwargs": {"weight_decay": 0.1},
        "rate_warmup": 100,
        "rate_schedule": "linear",
    }
    parts, rows = {"init_parts": "encoder,dynamics", "freeze": ["dynamics", "encoder"]}, []
    sizes = {"window": 8, "batch_size": 8, "imagined_rollouts": 8, "imagined_steps": 3, "rollout_weight": 0}
    steady = {"rate_halves_after": 0, "least_rate_share": 0, "calibrate": False, "action_bounds": (-1, 1)}
    tuned = reverie.fit(
        opposite, updates=200, out=tmp_path, init_from=agent, callback=rows.append, **optimiser | parts | sizes | steady
    )
    before, after = weights(agent.run), weights(tmp_path)
    same = {name.split("/")[2] for name in before if np.array_equal(before[name], after[name])}
    changed = {name.split("/")[2] for name in before if not np.array_equal(before[name], after[name])}
    assert {"dynamics", "observations"} <= same and changed == {"reward", "continuation"}
    expected = 3e-3 * np.minimum((np.arange(200) + 1) / 100, 1) * (1 - np.arange(200) / 200)
    np.testing.assert_allclose([row["model/rate"] for row in rows], expected.reshape(4, 50).mean(axis=1), rtol=1e-4)
    assert tuned.predict({"x": [-1, -1]}, [0], [0]).rewards[0] == pytest.approx(1.8, abs=0.4)
