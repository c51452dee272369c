"""Identification's parts, against closed forms and finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import solve_discrete_are
from scipy.signal import lfilter

from reverie.identification.least_squares import count_weights, derivatives, moved
from reverie.identification.linear_system import linear_system
from reverie.identification.scoring import Scorer
from reverie.identification.series import Series, Units, cut_windows
from reverie.identification.state_space import StateSpace, from_json
from reverie.identification.subspace import actions_lead, dead_times
from reverie.uncertainty.growth import Growth, excursion


def random_logs(rng, lengths):
    return [Series(rng.normal(size=(rows, 2)), rng.normal(size=(rows, 2))) for rows in lengths]


def random_model(rng, width=4):
    order, taps = 3, np.array([[0, 0], [0, 3], [1, 1]])
    linear = 0.3 * rng.normal(size=(order + 2, order + 4)) - np.eye(order + 2, order + 4) * 0.8
    hidden, output = rng.normal(size=(width, order + 4)), 0.1 * rng.normal(size=(order + 2, width))
    gains = 0.1 * rng.normal(size=(4, order, 2))
    return StateSpace(Units.of(random_logs(rng, [9])), taps, linear, hidden, output, gains, np.ones(2), min(width, 1))


def steps(rng, rows):
    return np.repeat(rng.uniform(-1, 1, rows), rng.integers(2, 25, rows))[:rows]


def logged(actions, outputs):
    """A table's columns as a standardised series."""
    series = Series(np.roll(actions, 1)[:, None], outputs[:, None])
    return [Units.of([series]).standardise(series)]


@pytest.mark.parametrize("width", [0, 4])
def test_the_derivatives_are_those_of_the_simulation(width):
    rng = np.random.default_rng(0)
    model, windows = random_model(rng, width), cut_windows(random_logs(rng, [40, 25]), np.array([2, 6, 8]), 14, 0.5)
    z, forecasts = model.simulate(windows)
    exact = np.concatenate([block for _, block in derivatives(model, windows, z, windows.outputs - forecasts)])
    step = 1e-6 * rng.normal(size=count_weights(model))
    change = moved(model, step).forecast(windows) - moved(model, -step).forecast(windows)
    np.testing.assert_allclose(2 * exact @ step, change, rtol=1e-5, atol=1e-12)


def test_whitening_and_storing_change_no_forecast():
    rng = np.random.default_rng(1)
    model, windows = random_model(rng), cut_windows(random_logs(rng, [200]), np.full(4, 10), 60, 0.5)
    white = from_json(model.whitened(windows).to_json())
    np.testing.assert_allclose(white.forecast(windows), model.forecast(windows), atol=1e-9)
    is_real = windows.is_seen | windows.is_scored
    states = white.simulate(windows._replace(is_seen=is_real))[0][is_real][:, :3]
    np.testing.assert_allclose(np.cov(states, rowvar=False), np.eye(3), atol=1e-3)


def test_the_starting_gains_end_at_the_steady_kalman_gain():
    """This innovation form has an unstable filter, so the Riccati equation has another solution."""
    model = replace(random_model(np.random.default_rng(2), 0), taps=np.array([[0, 0]]), noise=np.ones(1))
    model = replace(model, linear=np.array([[-0.1, 1, 0], [1, 0, 0]]), gains=np.full((1, 1, 1), 2.9))
    model = replace(model, hidden=np.zeros((0, 3)), output=np.zeros((2, 0)))
    spread = solve_discrete_are([[0.9]], [[1.0]], [[2.9**2]], [[1.0]], s=[[2.9]]).item()
    assert model.with_starting_gains().gains[-1].item() == pytest.approx((0.9 * spread + 2.9) / (spread + 1), rel=1e-3)


@pytest.mark.parametrize("has_feedthrough", [False, True])
def test_the_linear_system_responds_as_the_model_does(has_feedthrough):
    model = random_model(np.random.default_rng(3), 0)
    model.linear[:, -1] = 0
    inputs = np.zeros((14, 2))
    inputs[2:, 0] = 1
    windows = cut_windows([Series(inputs, np.zeros((14, 2)))], np.array([1]), 99, 0.0, overhang=0)
    system = linear_system(model, np.zeros(3), np.zeros(2), has_feedthrough).pruned()
    responses = system.step_responses(13)[:, :, 0]
    np.testing.assert_allclose(responses[:12] if has_feedthrough else responses[1:], model.forecast(windows)[2:, 0])


@given(st.lists(st.integers(3, 90), min_size=1, max_size=4), st.integers(1, 30), st.integers(1, 120), st.floats(0, 1))
def test_a_window_is_consecutive_rows_of_one_episode(lengths, context, horizon, shift):
    logs = [Series(*[1000.0 * index + np.arange(rows)[:, None]] * 2) for index, rows in enumerate(lengths)]
    windows = cut_windows(logs, np.full(5, context), horizon, shift)
    for rows, is_seen, is_scored in zip(windows.outputs[..., 0].T, windows.is_seen.T, windows.is_scored.T, strict=True):
        assert is_seen[0] and is_scored.any() and not (is_seen & is_scored).any()
        assert np.all(np.diff(rows[is_seen | is_scored]) == 1)


def test_the_score_is_the_error_and_hardly_grows_past_a_trivial_forecasts():
    logs = random_logs(np.random.default_rng(0), [3000])
    scorer = Scorer(logs, logs, 256)
    assert scorer(lambda windows: windows.outputs + 0.1) == pytest.approx(0.1, rel=1e-3)
    assert 1 < scorer(lambda windows: windows.outputs + 10) < scorer(lambda windows: windows.outputs * np.nan) < 1.5


@pytest.mark.parametrize("delay", [0, 7, 60])
def test_a_dead_time_is_found_under_noise(delay):
    rng = np.random.default_rng(delay)
    actions = steps(rng, 3000)
    outputs = lfilter([0] * (delay + 1) + [0.1], [1, -0.9], actions) + rng.normal(0, 0.02, 3000)
    assert dead_times(logged(actions, outputs)).item() in (delay - 1, delay)


@pytest.mark.parametrize(("numerator", "leads"), [([0, 0.1], False), ([0.1], True), ([0.3, -0.2], True)])
def test_late_actions_and_feedthrough_are_told_from_actions_in_step(numerator, leads):
    rng = np.random.default_rng(0)
    actions = steps(rng, 1500)
    assert actions_lead(logged(actions, lfilter(numerator, [1, -0.9], actions) + rng.normal(0, 0.02, 1500)), 1) == leads


@pytest.mark.parametrize(("setpoint", "dither", "noise"), [(1, 0, 0.02), (0, 0, 0.1), (0, 0.5, 0.1), (1, 0, 0.2)])
def test_feedback_is_not_taken_for_feedthrough(setpoint, dither, noise):
    rng, state, rows = np.random.default_rng(0), 0.0, []
    for wanted in setpoint * steps(rng, 3000):
        reading = state + rng.normal(0, noise)
        rows.append((2 * (wanted - reading) + rng.normal(0, dither), reading))
        state = 0.9 * state + 0.1 * rows[-1][0]
    assert not actions_lead(logged(*np.array(rows).T), 1)


@pytest.mark.parametrize("power", [0, 0.5, 1])
def test_spreads_go_on_growing_as_the_errors_did(power):
    rng, ahead = np.random.default_rng(0), np.arange(1.0, 513)
    errors = rng.normal(size=(512, 400, 1)) * ahead[:, None, None] ** power
    spread = Growth.measure(errors, np.ones((512, 400), bool)).at(np.array([64.0, 20_000]))[:, 0]
    np.testing.assert_allclose(spread, np.array([64, 20_000]) ** power, rtol=0.45)


def test_an_excursion_is_remembered():
    inputs = np.array([[0.5, 7], [3, 7], [0, 7]])
    np.testing.assert_allclose(excursion(inputs, np.array([[-1.0, 7], [1, 7]])), [1, 3, 3])
