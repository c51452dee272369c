"""The controller in closed loop, on plants whose equations it has never seen."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from scipy.optimize import lsq_linear
from scipy.signal import lfilter

import reverie
from benchmarks.common.plants import Balance, Column, Level, Reactor, close_loop
from reverie import ReverieError
from reverie.cli.main import main

BOTH, REST = ["top", "bottom"], {"top": 96.0, "bottom": 5.0}
SETPOINTS, LOADS = np.array([[96.0, 5]] * 20 + [[97.0, 5]] * 500), np.repeat([0, 0.2], [270, 250])


def identified(plant, out, **options):
    options = {"identify": "linear", "updates": 60, "calibrate": False} | options
    return reverie.fit(plant.log(4000, 1), actions=plant.actions, action_bounds=plant.bounds, out=out, **options)


@pytest.fixture(scope="module")
def column(tmp_path_factory, no_reports):
    return identified(Column, tmp_path_factory.mktemp("column"), updates=100)


@pytest.mark.parametrize("gain", [0.8, 1.2])
def test_it_has_no_offset_under_a_load_and_a_wrong_gain(column, gain):
    outputs, actions, _ = close_loop(Column(5, gain), column.controller(BOTH).act, SETPOINTS, LOADS)
    errors = outputs - SETPOINTS
    assert np.abs([errors[210:270].mean(axis=0), errors[-60:].mean(axis=0)]).max() < 0.01
    assert np.abs(errors).sum() / 2 < 20 and np.abs(np.diff(actions[210:270], axis=0)).mean() < 0.006


def test_hard_limits_hold_and_a_soft_one_is_met_in_the_steady_state(column):
    controller = column.controller(
        BOTH, limits={"bottom": (None, 5.15)}, action_bounds={"steam": (-0.1, 0.25)}, max_action_change=0.02
    )
    outputs, actions, _ = close_loop(Column(5), controller.act, SETPOINTS + np.array([0, 0.5]), LOADS)
    assert np.abs(np.diff(actions, axis=0, prepend=0)).max() <= 0.02 + 1e-12
    assert actions[:, 1].min() >= -0.1 and actions[:, 1].max() <= 0.25
    assert outputs[-100:, 1].mean() == pytest.approx(5.15, abs=0.01) and controller.status.unreachable == ["bottom"]


def test_an_unreachable_setpoint_gives_the_nearest_steady_state(column):
    controller, wanted = column.controller(BOTH), np.array([99.0, 2.0])
    outputs = close_loop(Column(5), controller.act, [wanted] * 400).outputs
    scale, gains = 1 / controller.model.units.output_std, Column.gains[:, :2]
    nearest = [96, 5] + gains @ lsq_linear(scale[:, None] * gains, scale * (wanted - [96, 5]), Column.bounds).x
    np.testing.assert_allclose(outputs[-40:].mean(axis=0), nearest, atol=0.03)
    np.testing.assert_allclose(list(controller.status.target.values()), nearest, atol=0.05)


def test_it_takes_over_from_manual_control_without_a_bump(column):
    manual, plant, late, watching = np.array([0.2, 0.1]), Column(5), column.controller(BOTH), column.controller(BOTH)
    for _ in range(300):
        watching.act(plant.read(), [90, 9], applied=manual)
        plant.step(manual, load=0.2)
    for controller in (late, watching):
        assert np.abs(controller.act(plant.read(), plant.true, applied=manual) - manual).max() < 0.03


@pytest.mark.parametrize("fault", [np.nan, None, -9999, np.inf, "Bad", 92.0])
def test_it_rides_through_a_bad_reading_and_says_so(column, fault):
    controller, rows = column.controller(BOTH), iter(range(1000))

    def act(reading, setpoint):
        is_broken = 100 <= next(rows) < 130
        action = controller.act({"top": fault if is_broken else reading[0], "bottom": reading[1]}, setpoint)
        assert controller.status.rejected == ["top"] * is_broken
        return action

    with pytest.warns(UserWarning, match="reading of top") as said:
        outputs = close_loop(Column(5), act, SETPOINTS[:200]).outputs
    assert len(said) == 1 and np.abs(outputs[100:] - [97, 5]).max() < 0.1


def test_a_real_jump_is_believed_at_its_second_row(column):
    controller = column.controller(BOTH)
    controller.act(REST)
    with pytest.warns(UserWarning, match="top"):
        controller.act(REST | {"top": 100.0})
    controller.act(REST | {"top": 100.02})
    assert not controller.status.rejected
    controller.act(REST | {"top": 100.01})
    assert not (controller.status.outside_range or controller.status.rejected)


@pytest.fixture(scope="module")
def level(tmp_path_factory, no_reports):
    return identified(Level, tmp_path_factory.mktemp("level"))


def faulty_loop(agent, fault, loads=0.0):
    """`fault` turns a row and its true reading into the one that arrives. Returns the levels and the rejections."""
    controller, rows, rejected = agent.controller("level"), iter(range(400)), []

    def act(reading, setpoint):
        action = controller.act({"level": fault(next(rows), reading[0])}, setpoint)
        rejected.append(bool(controller.status.rejected))
        return action

    with pytest.warns(UserWarning, match="reading of level"):
        return close_loop(Level(5), act, [2.0] * 400, loads).outputs[:, 0], np.array(rejected)


def test_a_sensor_that_fails_to_a_noisy_zero_is_never_believed(level):
    levels, rejected = faulty_loop(level, lambda row, reading: reading - 2 * (100 <= row < 160))
    assert np.flatnonzero(rejected).tolist() == list(range(100, 160)) and np.abs(levels - 2).max() < 0.15


def test_a_frozen_sensor_is_noticed(level):
    _, rejected = faulty_loop(level, lambda row, reading: 1.97 if 100 <= row < 250 else reading)
    assert rejected[220:250].all() and not rejected[:100].any() and not rejected[300:].any()


def test_a_sensor_is_believed_again_where_the_plant_has_drifted_far_without_it(level):
    loads = np.repeat([0, 30, 0], [20, 180, 200])
    levels, rejected = faulty_loop(level, lambda row, reading: None if 20 <= row < 180 else reading, loads)
    assert levels.max() > 3.7 and not rejected[280:].any() and levels[-1] < 2.3


@pytest.mark.parametrize("fault", [-9999, 32767, np.nan, None])
def test_an_absurd_applied_action_is_rejected_from_the_first_row_on(column, fault):
    controller = column.controller(BOTH)
    with pytest.warns(UserWarning, match="reading of steam"):
        actions = [controller.act(REST, applied=[0, fault]) for _ in range(3)]
    assert np.abs(actions).max() < 0.02 and controller.status.rejected == ["steam"]


def test_it_says_when_the_plant_is_outside_the_logs(column):
    controller = column.controller(BOTH)
    controller.act({"top": 115.0, "bottom": 5.0}, applied=[0, 0])
    assert "top" in controller.status.outside_range and "bottom" not in controller.status.outside_range


def test_a_failed_solve_holds_the_action(column):
    controller = column.controller(BOTH)
    controller.act(REST, applied=[0.1, 0.05])
    with pytest.warns(UserWarning, match="no plan"):
        np.testing.assert_array_equal(controller.act(REST, [1e300, 5], applied=[0.1, 0.05]), [0.1, 0.05])
    assert not controller.status.solved
    controller.act(REST, [96, 5])
    assert controller.status.solved


def test_a_preview_makes_it_move_early_and_is_remembered(column):
    wanted, errors = np.repeat([96.0, 97.0], [60, 100]), []
    for given in ([{"top": wanted[1:]}] + [None] * 159, [{"top": each} for each in wanted]):
        errors.append(np.abs(close_loop(Column(5), column.controller("top").act, given).outputs[:, 0] - wanted).sum())
    assert errors[0] < 0.6 * errors[1]


def test_options_change_while_it_runs_and_the_plan_comes_true(column):
    controller, plant = column.controller("top"), Column(5)
    close_loop(plant, controller.act, [97.0] * 60)
    controller.track, controller.horizon, controller.move_weight = BOTH, 60, 0.5
    controller.limits, controller.max_action_change = {"top": (None, 98)}, 0.01
    before = close_loop(plant, controller.act, [{"bottom": 5.0}] * 1).actions[0]
    status = controller.status
    assert [status.actions[name][0] for name in Column.actions] == pytest.approx(before) and controller.horizon == 60
    plan = iter(np.column_stack(list(status.actions.values()))[1:])
    outputs = close_loop(plant, lambda *_: next(plan), range(59)).outputs
    np.testing.assert_allclose(outputs[:, 0], status.forecast["top"][:59], atol=0.1)


@pytest.mark.parametrize(
    ("options", "arguments", "words"),
    [
        ({"track": "tip"}, {}, "Choose from 'top', 'bottom'"),
        ({"track": []}, {}, "Name what to control"),
        ({"limits": {"top": (98, 97)}}, {}, r"Give \(low, high\)"),
        ({"limits": {"top": 98}}, {}, r"Give \(low, high\)"),
        ({"action_bounds": 1}, {}, "action_bounds is 1"),
        ({"max_action_change": [1, 2, 3]}, {}, "3 numbers"),
        ({"max_action_change": 0}, {}, "above 0"),
        ({"horizon": 5}, {}, "dead time"),
        ({}, {"setpoint": {"bottom": 5}}, "not tracked"),
        ({}, {"setpoint": np.nan}, "finite number"),
        ({}, {"applied": [1]}, "reflux, steam"),
        ({}, {"observation": [96.0]}, "2 values"),
        ({}, {"observation": {"top": 96.0, "botom": 5.0}}, "first reading of bottom"),
        ({}, {"future_disturbances": {"feed": 1}}, "disturbances"),
    ],
)
def test_mistakes_are_named(column, options, arguments, words):
    with pytest.raises(ReverieError, match=words):
        column.controller(**{"track": "top", "horizon": 20, "move_weight": 1} | options).act(
            **{"observation": REST} | arguments
        )


def test_a_run_without_a_state_space_model_is_told_how_to_get_one(finished_run):
    with pytest.raises(ReverieError, match="needs a state-space model"):
        reverie.load(finished_run).controller("state")


@pytest.mark.parametrize(
    ("plant", "step", "load"), [pytest.param(Level, 0.3, 8.0, marks=pytest.mark.slow), (Balance, 0.1, 0.5)]
)
def test_integrating_and_unstable_plants_have_no_offset(plant, step, load, tmp_path):
    controller, wanted = identified(plant, tmp_path).controller(plant.outputs), plant().true + step
    outputs = close_loop(plant(5), controller.act, [wanted] * 500, np.repeat([0, load], 250)).outputs
    assert np.abs([outputs[200:250].mean(), outputs[-50:].mean()] - wanted).max() < 0.02 * step


def test_a_nonlinear_reactor_is_held_where_it_is_unstable(tmp_path):
    controller = identified(Reactor, tmp_path, identify="residual", updates=300, order=2).controller("concentration")
    wanted = np.repeat([0.7, 0.5, 0.85], 120)
    outputs = close_loop(Reactor(5), controller.act, wanted).outputs
    np.testing.assert_allclose(outputs[119::120, 0], wanted[119::120], atol=0.015)


def test_a_measured_disturbance_is_met_and_more_so_with_a_preview(tmp_path):
    rng = np.random.default_rng(0)
    heat, wind = (np.repeat(rng.uniform(-1, 1, 200), 10) for _ in range(2))
    room = (
        lfilter([0, 0, 0, 0, 0.1], [1, -0.9], heat) - lfilter([0, 0.05], [1, -0.9], wind) + rng.normal(0, 0.003, 2000)
    )
    log = {"wind": 5 + wind, "room": 20 + room, "heat": heat}
    agent = reverie.fit(
        log, actions="heat", disturbances="wind", identify="linear", updates=50, calibrate=False, out=tmp_path
    )
    coming, worst = np.repeat([0.0, 1.0], [40, 200]), []
    for has_preview in (False, True):
        controller, heats, errors = agent.controller("room"), [0.0] * 3, [0.0]
        for row in range(100):
            future = {"wind": 5 + coming[row + 1 :]} if has_preview else None
            heats.append(
                controller.act({"room": 20 + errors[-1], "wind": 5 + coming[row]}, 20, future_disturbances=future)[0]
            )
            errors.append(0.9 * errors[-1] + 0.1 * heats[-4] - 0.05 * coming[row])
        worst.append(np.abs(errors).max())
        assert abs(errors[-1]) < 0.003
    assert worst[1] < 0.5 * worst[0]
    assert agent.linearise({"room": 20, "wind": 5}, [0]).to_control().dcgain().ravel() == pytest.approx(
        [1, -0.5], abs=0.02
    )


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_c_code_decides_as_python_does_and_has_no_heap(column, tmp_path):
    controller = column.controller(BOTH, limits={"bottom": (None, 5.15)}, max_action_change=0.02)
    sources = [path for path in controller.export(tmp_path, format="c") if path.suffix == ".c"]
    own = [path for path in sources if "solver" not in path.name]
    subprocess.run(["cc", "-std=c99", "-Wall", "-Wextra", "-Werror", "-fsyntax-only", *own], check=True)
    subprocess.run(["cc", "-std=c99", "-o", tmp_path / "example", *sources, "-lm"], check=True)
    shown = subprocess.run([tmp_path / "example"], check=True, capture_output=True, text=True).stdout
    assert "a reading was rejected" in shown and float(shown.split()[-4]) < 1e-6
    assert not any(re.search("[mce]alloc", path.read_text()) for path in sources)
    (tmp_path / "example.c").write_text("/* mine */")
    with pytest.raises(ReverieError, match="edited"):
        controller.export(tmp_path)


def test_a_users_names_stay_text(tmp_path):
    log, name = Level.log(600, 0), "* <b>液位 $x"
    log[name] = log.pop("level")
    agent = reverie.fit(log, actions="valve", identify="linear", updates=5, calibrate=False, out=tmp_path / "run")
    controller = agent.controller(name, horizon=20)
    assert not any("<b>" in path.read_text() for path in controller.export(tmp_path / "c"))
    page = controller.report(tmp_path / "controller.html").read_text(encoding="utf-8")
    assert "<b>" not in page and "&lt;b&gt;液位" in page


def test_casadi_onnx_and_the_linearisation_forecast_as_the_model_does(column, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    actions = np.repeat([[0.0, 0], [0.1, -0.05]], [60, 40], axis=0)
    seen = {name: np.full(61, value) for name, value in REST.items()}
    wanted = np.column_stack([column.predict(seen, actions[:60], actions[60:]).observations[name] for name in BOTH])

    model, linear = column.to_casadi(), column.linearise(REST, [0, 0])
    state, deviation = model.state_at(REST, [0, 0]), np.zeros(len(linear.A))
    assert linear.dt == 30 and (linear.inputs, linear.outputs) == (["reflux", "steam"], BOTH)
    np.testing.assert_allclose(linear.to_control().dcgain(), Column.gains[:, :2], rtol=0.02)
    for action, expected in zip(actions[60:], wanted, strict=True):
        (state, shown), deviation = model.step(state, action, []), linear.A @ deviation + linear.B @ action
        np.testing.assert_allclose([shown.full().ravel(), linear.C @ deviation + [96, 5]], [expected] * 2, atol=0.01)

    main(["export", str(column.run), "--model", "--out", str(tmp_path)])
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    carry, rows = np.zeros(session.get_inputs()[-1].shape, np.float32), []
    for row, action in enumerate(actions):
        given = {
            f"observation.{name}": np.array(value if row <= 60 and row != 9 else np.nan, np.float32)
            for name, value in REST.items()
        }
        *shown, carry = session.run(
            None, given | {"action": np.float32(action), "is_measured": np.array(row <= 60), "carry": carry}
        )
        rows.append(shown)
    np.testing.assert_allclose(rows[60:], wanted, atol=1e-3)


def test_a_reward_function_has_no_offset_under_a_load(column):
    def reward(observations):
        return -((observations["top"] - 97) ** 2) - (observations["bottom"] - 5) ** 2

    policy = column.policy(reward_fn=reward, candidates=96)
    outputs = close_loop(Column(5), lambda reading, _: policy.act(reading), range(240), 0.2).outputs
    np.testing.assert_allclose(outputs[-60:].mean(axis=0), [97, 5], atol=0.06)
