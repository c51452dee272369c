"""Exports against Reverie's own policy. Weights are random, as training would add nothing but time."""

import json
import sys
from dataclasses import replace

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest
from gymnasium import spaces
from helpers import SMALL, random_batch, run_process
from toys import Additive

import reverie
from reverie.agents import AGENTS
from reverie.cli.main import main
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.envs.spaces.frames import FrameFormat
from reverie.export import example, observations
from reverie.export.bundle import write_bundle
from reverie.export.destination import Destination
from reverie.inference.snapshot import Snapshot
from reverie.models.dynamics import CELLS
from reverie.nn.frame_scaler import FrameScaler
from reverie.nn.naming import named_arrays, with_arrays
from reverie.presets import preset_named
from reverie.runs.folder import RunFolder
from reverie.settings.options import with_values
from reverie.trained import TrainedAgent

UNTIDY_OBSERVATIONS = spaces.Dict(
    {
        "carry": spaces.Box(-5, 5, (2, 2), np.float64),
        "cameras": spaces.Tuple([spaces.Box(0, 255, (50, 70, 3), np.uint8), spaces.Box(0, 1, (2, 20, 45))]),
        "depth": spaces.Box(0, 5000, (24, 30, 1), np.uint16),
        "gear": spaces.Discrete(3, start=-1),
        "grid": spaces.MultiDiscrete([[2, 3], [3, 2]]),
        "switches": spaces.MultiBinary(3),
    }
)
UNTIDY_ACTIONS = spaces.Dict(
    {
        "arm": spaces.Tuple(
            [spaces.Box(np.array([0.1, -3]), np.array([0.7, 5]), dtype=np.float64), spaces.Discrete(3, start=5)]
        ),
        "count": spaces.Box(0, 40, (), np.int64),
        "valves": spaces.MultiBinary(2),
    }
)
READINGS, TORQUE = spaces.Box(-5, 5, (3,)), spaces.Box(-2, 2, (1,))


class Noise(gymnasium.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space


@pytest.fixture(scope="module")
def untrained(finished_run):
    finished = Snapshot.load(RunFolder.existing(finished_run))

    def make(observations, actions, preset="fast", disturbances=(), **changes):
        settings = with_values(preset_named(preset).settings, SMALL | changes)
        env_spec = EnvironmentSpec.of_env(Noise(observations, actions), settings.env, None, from_pixels=False)
        env_spec = replace(env_spec, disturbances=disturbances)
        agent, rng = AGENTS[settings.agent](env_spec.spec, settings), np.random.default_rng(0)
        state = agent.init(rng)
        arrays = named_arrays(state)
        for name, array in arrays.items():
            if "statistics" in name:
                arrays[name] = rng.uniform(0.5, 2, array.shape)
            elif array.dtype.kind == "f":
                arrays[name] = array + rng.normal(0, 0.5, array.shape) / np.sqrt(np.prod(array.shape[:-1]))
        state = with_arrays(state, arrays)
        # Frames that are scaled by chance numbers would all look alike to the networks.
        batch, scalers = random_batch(env_spec.spec, [32]), state.model.statistics.observations
        for each in env_spec.spec.inputs:
            if isinstance(scalers[each.name], FrameScaler):
                frames = jnp.array(batch.steps.observation[each.name][:, 0])
                scalers[each.name] = FrameScaler.empty(each.shape, settings.model).updated(frames, jnp.ones(32, bool))
        # With no updates, there is no planner worth distilling.
        checkpoint = replace(finished.checkpoint, updates=0)
        return replace(finished, env_spec=env_spec, agent=agent, state=state, checkpoint=checkpoint)

    return make


def exported(snapshot, model, **options):
    write_bundle(snapshot, Destination(model), **options)
    return example.Policy(model)


def samples(space, count):
    space.seed(0)
    return [space.sample() for _ in range(count)]


def actions_of(policy, observations):
    policy.reset()
    return [policy.act(observation, 1.0) for observation in observations]


def numbers(actions):
    return np.array([np.concatenate([np.ravel(part) for part in jax.tree.leaves(action)]) for action in actions], float)


def assert_same_actions(found, wanted):
    assert jax.tree.map(np.shape, found) == jax.tree.map(np.shape, wanted)
    np.testing.assert_allclose(numbers(found), numbers(wanted), rtol=0, atol=1e-4)
    assert len(np.unique(numbers(wanted), axis=0)) > 2, "a constant action would prove nothing"


@pytest.mark.parametrize("changes", [{}, {"policy_from": "replay", "see_motion": True}])
def test_untidy_spaces_with_a_rate_limit_and_a_repeat(changes, untrained, tmp_path):
    limits = (0.05, 0.3, 2.5)
    snapshot = untrained(UNTIDY_OBSERVATIONS, UNTIDY_ACTIONS, max_action_change=limits, action_repeat=3, **changes)
    policy, observations = exported(snapshot, tmp_path / "p.onnx"), samples(UNTIDY_OBSERVATIONS, 60)
    actions = actions_of(policy, observations)
    assert_same_actions(actions, actions_of(TrainedAgent(snapshot).policy(planner="policy"), observations))
    assert all(UNTIDY_ACTIONS.contains(jax.tree.map(np.asarray, action)) for action in actions)
    assert np.all(np.abs(np.diff(numbers(actions)[:, [0, 1, 3]], axis=0)) <= limits)
    assert [port["name"] for port in policy.about["outputs"]] == [
        *("action.arm.0", "action.arm.1", "action.count", "action.valves", "next_carry", "ok")
    ]
    np.testing.assert_array_equal(numbers(actions_of(policy, observations)), numbers(actions))


@pytest.mark.parametrize("cell", sorted(CELLS.keys() - {"rssm"}))
def test_the_other_cells_with_named_columns_and_a_disturbance(untrained, tmp_path, cell):
    columns = spaces.Dict({"position": READINGS, "wind": spaces.Box(-1, 1, ())})
    snapshot = untrained(columns, TORQUE, disturbances=("wind",), cell=cell, context=4)
    observations = np.random.default_rng(0).normal(size=(50, 4))
    found = actions_of(exported(snapshot, tmp_path / "p.onnx"), observations)
    assert_same_actions(found, actions_of(TrainedAgent(snapshot).policy(planner="policy"), observations))


def test_a_frame_that_is_centred_on_zero_gives_the_same_levels():
    picture, frame = FrameFormat(0, 1.0, -1.0), np.linspace(-1, 1, 48, dtype=np.float32).reshape(4, 4, 3)
    np.testing.assert_array_equal(
        jax.jit(observations.to_levels, static_argnums=1)(frame, picture), picture.to_frame(frame)
    )


def test_stablehlo_plans_with_the_same_samples(untrained, tmp_path):
    """PlaNet's agent draws the most. The default one compiles for longer, and is left to the benchmark."""
    snapshot = untrained(READINGS, TORQUE, "planet", action_repeat=2, warm_start=True)
    observations = samples(READINGS, 30)
    found = actions_of(exported(snapshot, tmp_path / "p.stablehlo", seed=7), observations)
    assert_same_actions(found, actions_of(TrainedAgent(snapshot).policy(7), observations))


def test_an_agent_that_reads_the_reward_gets_its_sum_over_the_repeat(untrained, tmp_path, monkeypatch):
    snapshot = untrained(READINGS, TORQUE, action_repeat=3)
    monkeypatch.setattr(type(snapshot.agent), "act", lambda _, state, carry, step, *__: (carry, step.reward[:, None]))
    policy = exported(snapshot, tmp_path / "p.onnx")
    actions = [policy.act(np.zeros(3), reward) for reward in (0.5, 0.01, 0.02, 0.04, 0.1, 0.1, 0.1)]
    np.testing.assert_allclose(np.ravel(actions), 2 * np.array([0, 0, 0, 0.07, 0.07, 0.07, 0.3]), atol=1e-6)


def test_the_command_writes_a_model_that_describes_itself(finished_run, tmp_path, capsys):
    main(["export", str(finished_run), "--out", str(tmp_path / "rig.onnx"), "--planner", "policy"])
    names = ["rig.onnx", "rig.onnx.json", "rig_onnx.py"]
    assert capsys.readouterr().out.splitlines() == [str(tmp_path / name) for name in names]
    model, about = onnx.load(tmp_path / "rig.onnx"), json.loads((tmp_path / "rig.onnx.json").read_text())
    assert json.loads(model.metadata_props[0].value) == about
    assert [each.name for each in model.graph.input] == ["observation", "carry"]
    assert [each.name for each in model.graph.output] == ["action", "next_carry", "ok"]

    own = reverie.load(finished_run).policy(planner="policy")
    wanted = example.play(type("Own", (), {"about": about, "act": own.act, "reset": own.reset}), Additive())
    blocked = "import runpy, sys; sys.modules.update(reverie=None, jax=None, onnx=None)"
    done = run_process(
        [sys.executable, "-c", f"{blocked}; runpy.run_path(sys.argv[1], run_name='__main__')", tmp_path / names[2]]
    )
    assert done.returncode == 0, done.stderr
    assert float(done.stdout.split()[-1]) == pytest.approx(wanted, rel=1e-4)


@pytest.mark.parametrize("reading", [np.nan, -np.inf, 1e20])
def test_a_broken_reading_changes_nothing(finished_run, tmp_path, reading):
    main(["export", str(finished_run), "--out", str(tmp_path), "--planner", "policy"])
    run, policy = example.load_onnx(tmp_path / "policy.onnx"), example.Policy(tmp_path / "policy.onnx")
    last = actions_of(policy, np.ones((4, 3)))[-1]
    outputs = run({"observation": np.float32([0, reading, 0]), "carry": policy.carry})
    assert not outputs["ok"]
    np.testing.assert_array_equal(outputs["action"], last)
    np.testing.assert_array_equal(outputs["next_carry"], policy.carry)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--format stablehlo --out p.onnx", "End it in .stablehlo"),
        ("--out taken", "taken is a file"),
        ("--out taken/p.onnx", "Cannot write"),
        ("--planner policy --minutes 2", "no planner is distilled"),
        ("--model --seed 1", "chooses no actions"),
        ("--seed 1", "--seed has no effect"),
        ("--format stablehlo --seed -1", "seed"),
        ("--format tflite", "tflite"),
    ],
)
def test_mistakes_are_one_line(finished_run, tmp_path, monkeypatch, capsys, flags, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "taken").touch()
    with pytest.raises(SystemExit):
        main(["export", str(finished_run), *flags.split()])
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_what_onnx_cannot_hold_is_refused_with_the_remedy(untrained, tmp_path):
    with pytest.raises(reverie.ReverieError, match=r"has no policy.*--format stablehlo"):
        exported(untrained(READINGS, TORQUE, "planet"), tmp_path / "p.onnx")
    snapshot = untrained(READINGS, TORQUE)
    with pytest.raises(reverie.ReverieError, match=r"without rewards.*--model"):
        exported(replace(snapshot, env_spec=replace(snapshot.env_spec, has_rewards=False)), tmp_path / "p.onnx")
    dithered = untrained(spaces.Box(0, 255, (64, 64, 3), np.uint8), TORQUE, networks="planet", image_size=64)
    with pytest.raises(reverie.ReverieError, match=r"noise to frames.*--format stablehlo"):
        exported(dithered, tmp_path / "p.onnx")
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_is_named(untrained, tmp_path, monkeypatch):
    snapshot = untrained(READINGS, TORQUE)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(reverie.ReverieError, match=r"pip install '.\[export\]'"):
        exported(snapshot, tmp_path / "p.onnx")
