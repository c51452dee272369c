"""The search finds plants whose equations are known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

from benchmarks.common.plants import Balance, Level
from reverie.identification.effort import Effort
from reverie.identification.linear_system import linear_system
from reverie.identification.search import Search
from reverie.identification.series import Series, Units


def search(actions, outputs, seconds, **options):
    series, cut = Series(np.roll(actions, 1)[:, None], outputs[:, None]), int(0.8 * len(outputs))
    logs, held_out = ([Series(*(each[rows] for each in series))] for rows in (slice(cut), slice(cut, None)))
    effort = Effort(seconds, by_clock=False)
    return Search(logs, held_out, Units.of(logs), np.random.default_rng(0)).run(effort, np.zeros(1), **options)


def poles(model):
    return np.linalg.eigvals(np.eye(model.order) + model.linear[: model.order, : model.order])


def excitation(rows):
    rng = np.random.default_rng(0)
    return np.repeat(rng.uniform(-1, 1, rows), rng.integers(2, 25, rows))[:rows], rng.normal(size=rows)


def test_a_noisy_oscillator_with_a_dead_time_gets_its_order_poles_and_gain():
    actions, noise = excitation(4000)
    found = search(actions, 50 + lfilter([0] * 10 + [0.3], [1, -1.7, 0.8], actions) + 0.05 * noise, 3)
    model = found.best.model
    assert (model.order, model.width) == (2, 0)
    np.testing.assert_allclose(np.sort_complex(poles(model)), np.sort_complex(np.roots([1, -1.7, 0.8])), atol=0.005)
    gain = linear_system(model, np.zeros(2), np.zeros(1)).step_responses(200)[-1].item()
    assert gain * model.units.output_std / model.units.input_std == pytest.approx(3, rel=0.01)
    assert model.noise * model.units.output_std == pytest.approx(0.05, rel=0.1)


def test_a_network_is_chosen_where_the_plant_is_not_linear():
    (actions, noise), levels = excitation(4000), [1.0]
    for action in actions[:-1]:
        levels.append(levels[-1] + 0.1 * (1.05 + action - np.sqrt(levels[-1])))
    found = search(actions, np.array(levels) + 0.005 * noise, 5)
    assert found.best is found.residual and found.residual.error < 0.3 * found.linear.error


def test_an_integrator_under_feedback_is_exact():
    log = Level.log(3000, 0)
    assert search(log["valve"], log["level"], 2, is_linear=True).linear.model.integrators == 1


def test_an_unstable_plant_under_feedback_keeps_its_pole():
    log = Balance.log(3000, 0)
    model = search(log["torque"], log["angle"], 2, is_linear=True).linear.model
    assert np.abs(poles(model)).max() == pytest.approx(np.exp(0.02 * np.roots([1, 0.3, -9.8]).max()), abs=0.01)


@pytest.mark.parametrize("outputs", [np.zeros(300), np.arange(300.0), np.random.default_rng(0).normal(size=300)])
@pytest.mark.parametrize("actions", [np.ones(300), excitation(300)[0]])
def test_logs_that_show_nothing_still_give_a_finite_model(actions, outputs):
    model = search(actions, outputs, 0.2).best.model
    assert all(np.isfinite(each).all() for each in (model.linear, model.hidden, model.output, model.gains, model.noise))


def test_a_filter_that_diverges_after_its_first_rows_is_made_stable():
    actions, noise = excitation(2000)
    outputs = lfilter([0, 0.1], [1, -0.9], actions) + 0.05 * noise
    model = search(actions, outputs, 1, is_linear=True).linear.model
    # With this last gain, the filter's error is multiplied by about -1.3 in each row.
    late = np.full((1, 1, 1), 2.2 / model.linear[1, 0])
    diverging = replace(model, gains=np.concatenate([np.repeat(model.gains[-1:], 45, axis=0), late]))
    logs = [Series(np.roll(actions, 1)[:, None], outputs[:, None])]
    searching = Search(logs, [], model.units, np.random.default_rng(0))
    searching.run(Effort(0, by_clock=False), np.zeros(1), is_linear=True)
    mended = searching._finished(searching.score(diverging)).model
    assert mended.noise * model.units.output_std < 0.25
