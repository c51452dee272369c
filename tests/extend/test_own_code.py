"""Runs with the user's own code: training, resuming, opening, and what is never imported."""

import json
import shutil
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import SMALL, latest_checkpoint, train_small
from own_code import Constant, Guess, Plain, Pooling, Shooting, small_features

import reverie
from reverie import ReverieError
from reverie.cli.main import main
from reverie.core import Controls
from reverie.runs.metrics import read_metrics
from reverie.settings import PlannerSettings, Settings
from reverie.settings.options import with_values

LOSSES = {"small": (small_features, 0.1), "guess": ("own_code:Guess", 1.0)}
OWN = {"cell": Plain, "encoder": "own_code:Pooling", "planner": Shooting, "losses": LOSSES}


def train(out, **changes):
    return train_small(out, "toys:Dot-v0", observe="pixels", image_size=8, action_repeat=1, test_every=0, **changes)


@pytest.fixture(scope="module")
def run(tmp_path_factory, no_reports):
    return train(tmp_path_factory.mktemp("own") / "run", steps=72, **OWN).run


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run, tmp_path / "run")


def test_each_part_is_stored_and_trained(run):
    arrays, stored = latest_checkpoint(run).arrays, json.loads((run / "settings.json").read_text())["settings"]
    assert (stored["cell"], stored["planner"]) == ("own_code:Plain", "own_code:Shooting")
    assert stored["losses"] == {"guess": ["own_code:Guess", 1.0], "small": ["own_code:small_features", 0.1]}
    assert 0.1 < arrays["model/weights/losses/guess/value"] < 2
    for name in ("dynamics/cell/prior/layers/0/weight", "observations/image/own_encoder/layer/weight"):
        assert arrays[f"model_optimiser/first_moment/{name}"].any()
    assert any({"loss/small", "loss/guess"} <= row.keys() for row in read_metrics(run / "metrics.jsonl"))


@pytest.mark.parametrize("how", [OWN, {"allow_code": True}])
def test_it_resumes_with_the_code_or_with_permission(copy, how):
    before = latest_checkpoint(copy)
    assert train(copy, steps=96, **how).steps == 96
    name = "model/weights/losses/guess/value"
    assert latest_checkpoint(copy).arrays[name] > before.arrays[name]


def test_it_loads_and_evaluates(copy, capsys):
    frame = np.zeros((24, 40, 3), np.uint8)
    allowed, given = (
        reverie.load(copy, allow_code=True),
        reverie.load(copy, cell=Plain, encoder=Pooling, planner=Shooting),
    )
    np.testing.assert_array_equal(allowed.policy().act(frame), given.policy().act(frame))
    main(["eval", str(copy), "--allow-code", "--episodes", "1", "--json"])
    assert len(json.loads(capsys.readouterr().out)["returns"]) == 1
    with pytest.raises(ReverieError, match="reward_fn needs cem"):
        allowed.policy(reward_fn=lambda observations: 0)


@pytest.mark.parametrize("setting", ["cell", "encoder", "planner", "losses"])
def test_opening_a_run_imports_nothing_that_it_names(run_copy, setting, tmp_path, monkeypatch, capsys):
    (tmp_path / "planted.py").write_text("def code(): ...")
    monkeypatch.syspath_prepend(tmp_path)
    stored = json.loads((run_copy / "settings.json").read_text())
    stored["settings"][setting] = {"own": ["planted:code", 1]} if setting == "losses" else "planted:code"
    (run_copy / "settings.json").write_text(json.dumps(stored))

    main(["info", str(run_copy)])
    assert "planted:code" in capsys.readouterr().out or setting == "encoder"
    with pytest.raises(ReverieError, match="allow_code=True"):
        train_small(run_copy, steps=200)
    if setting == "losses":
        assert reverie.load(run_copy).steps == 140
    else:
        for call in (lambda: reverie.load(run_copy), lambda: train_small(tmp_path / "new", init_from=run_copy)):
            with pytest.raises(ReverieError, match="allow_code=True"):
                call()
        for command in (["eval"], ["report"], ["export"], ["predict", run_copy], ["rival", run_copy]):
            with pytest.raises(SystemExit):
                main([command[0], *map(str, [run_copy, *command[1:]])])
            assert "--allow-code" in capsys.readouterr().err
    assert "planted" not in sys.modules


def test_code_that_no_import_could_find_must_be_given_again(tmp_path):
    def local(*arguments):
        return Plain(*arguments)

    agent = train(tmp_path / "run", steps=1, cell=local)
    with pytest.raises(ReverieError, match="Give it again"):
        reverie.load(agent.run, allow_code=True)
    assert isinstance(reverie.load(agent.run, cell=local).world_model.dynamics.cell, Plain)
    assert isinstance(train(tmp_path / "next", steps=1, init_from=agent).world_model.dynamics.cell, Plain)
    with pytest.raises(ReverieError, match="load takes planner only"):
        reverie.load(agent.run, cell=local, planner=Shooting)


def test_a_script_that_trains_when_imported_is_stopped(tmp_path, monkeypatch):
    (tmp_path / "unguarded.py").write_text("import reverie\nreverie.train('Pendulum-v1')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ReverieError, match="__main__"):
        train(tmp_path / "run", cell="unguarded:Cell")


def test_two_classes_of_one_name_do_not_share_compiled_code():
    first, second = (with_values(Settings(), {"cell": type("Same", (Plain,), {})}) for _ in range(2))
    assert first.model.cell.name == second.model.cell.name and first != second


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"losses": {"small": small_features}}, "has no weight"),
        ({"losses": {"reward": (small_features, 1)}}, "another name"),
        ({"cell": "own_code:Missing"}, "names no function"),
        ({"cell": "gru"}, "module:name"),
        ({"encoder": Pooling}, 'add cell="rssm"'),
    ],
)
def test_a_mistake_is_found_before_a_run_is_made(changes, words, tmp_path):
    with pytest.raises(ReverieError, match=words):
        train_small(tmp_path / "run", steps=1, **changes)
    assert not (tmp_path / "run").exists()


def test_any_planner_keeps_to_bounds_rate_limits_and_discrete_actions():
    controls = Controls(2, (3,), max_change=(0.5, 2.0), rest=(0.0, 0.0))
    planner = Constant(PlannerSettings(horizon=3), controls)
    search = planner.plan(lambda plans, _: plans.sum(axis=(0, 2)), planner.initial(), jnp.zeros(5), jax.random.key(0))
    np.testing.assert_allclose(search.best, [[0.5, 1, 1, 0, 0], [1, 1, 1, 0, 0], [1, 1, 1, 0, 0]])


def test_a_fit_takes_a_loss_and_still_opens_under_an_optax_rule(finished_run, tmp_path):
    options = {name: SMALL[name] for name in ("hidden_size", "memory_size", "window", "batch_size")}
    reverie.fit(
        finished_run,
        out=tmp_path,
        updates=3,
        buckets=1,
        calibrate=False,
        optimiser="sgd",
        optimiser_kwargs={"momentum": 0.5},
        losses={"guess": (Guess, 1)},
        **options,
    )
    assert latest_checkpoint(tmp_path).arrays["model/weights/losses/guess/value"] > 0
    assert reverie.load(tmp_path).steps > 0


def test_the_world_model_forecasts_as_predict_does_and_has_gradients(finished_run):
    agent, episode = reverie.load(finished_run), reverie.read_episodes(finished_run)[0]
    model, states, low, high = agent.world_model, episode.observations["state"], np.array([0, -3]), np.array([100, -1])
    actions = np.float32(2 * (episode.actions - low) / (high - low) - 1)[:, None]

    def forecast(model, future):
        belief = model.observe({"state": np.float32(states[:2, None])}, actions[:1])
        return model.observations(model.imagine(belief, future))["state"][0, 0]

    wanted = agent.predict(states[:2], episode.actions[:1], episode.actions[1:]).observations["state"][0]
    np.testing.assert_allclose(forecast(model, actions[1:]), wanted, rtol=1e-3, atol=1e-2)
    step = np.float32([[[0.01, 0]]])
    slope = float((forecast(model, actions[1:] + step) - forecast(model, actions[1:] - step))[0]) / 0.02
    assert jax.grad(lambda future: forecast(model, future)[0])(actions[1:])[0, 0, 0] == pytest.approx(slope, rel=0.05)
    gradients = eqx.filter_grad(lambda model: forecast(model, actions[1:])[0])(model)
    assert any(each.any() for each in jax.tree.leaves(gradients.dynamics))
