"""The verdict's rules and the probe, on made-up runs."""

import numpy as np
import pytest

from reverie.core import Batch, Controls, Diagnostics, Input, Spec
from reverie.errors import ReverieError
from reverie.report import evidence
from reverie.report.evidence import Predictions
from reverie.report.probe import probe
from reverie.report.verdict import ACTIONS, MODEL, RETURN, REWARD, Case, verdict

CONTEXT, ROWS, WINDOWS = 5, 30, 48


def predictions_of(gain=1.0, believed_gain=1.0, noise=0.01, reward=None, terminated=False, unit=1.0, action_size=1.0):
    """x' = x + gain a + noise, with the reward x' unless it is constant, and a model that has its own gain."""
    rng, spec = np.random.default_rng(0), Spec((Input("x", "vector", (1,)),), Controls(1))
    steps = spec.blank_step(ROWS, WINDOWS)
    steps.action[:] = action_size * rng.uniform(-1, 1, steps.action.shape)
    truth = steps.observation["x"]
    truth[:] = unit * np.cumsum(gain * steps.action + noise * rng.normal(size=truth.shape), axis=0)
    steps.reward[:] = truth[..., 0] if reward is None else reward

    def model(actions):
        later = truth[CONTEXT - 1] + unit * np.cumsum(believed_gain * actions[CONTEXT:], axis=0)
        forecast = np.concatenate([truth[:CONTEXT], later])
        return Diagnostics(
            {"x": truth}, {"x": truth}, {"x": forecast}, believed_gain * steps.reward, forecast[..., 0], {}
        )

    batch = Batch(steps, np.ones((ROWS, WINDOWS), bool))
    misled, rewards = model(evidence.other_actions(steps.action, CONTEXT)), (steps.reward.min(), steps.reward.max())
    return Predictions(spec, batch, batch.mask, model(steps.action), misled, CONTEXT, True, rewards, terminated)


def history_of(returns, steps=100, tests=()):
    returns = np.asarray(returns, float)
    return evidence.History(returns, np.broadcast_to(steps, returns.shape), np.array(tests), 6, 1, 100)


def answers(predictions, history=None, updates=5000):
    return {key: each.answer for key, each in verdict(Case(predictions, updates, True, history)).items()}


@pytest.mark.parametrize("unit", [1e-3, 1.0, 1e5])
def test_a_right_model_gets_yes_in_any_unit(unit):
    assert answers(predictions_of(unit=unit)) == {MODEL: "Yes", ACTIONS: "Yes", REWARD: "Yes"}


def test_the_ratio_is_to_the_trivial_forecast():
    assert evidence.forecast_ratio(predictions_of(believed_gain=0.75, noise=0), 10) == pytest.approx(0.25, 1e-4)


def test_a_model_that_knows_nothing_fails_only_once_it_has_had_time():
    assert set(answers(predictions_of(believed_gain=0)).values()) == {"No"}
    assert set(answers(predictions_of(believed_gain=0), updates=20).values()) == {"Too early to tell"}


@pytest.mark.parametrize(
    ("changes", "question", "words"),
    [
        ({"gain": 0, "noise": 0}, MODEL, "observations never change"),
        ({"gain": 0, "believed_gain": 0.002}, ACTIONS, "no effect"),
        ({"reward": -1}, REWARD, "reward is constant: -1"),
        ({"reward": -1}, RETURN, "reward is constant"),
    ],
)
def test_a_task_that_cannot_be_learned_is_told_why(changes, question, words):
    finding = verdict(Case(predictions_of(**changes), 5000, True, history_of([-100] * 40)))[question]
    assert finding.answer == "No" and words in finding.reason


def test_what_the_data_cannot_show_is_not_called_a_failure():
    assert answers(predictions_of(action_size=0))[ACTIONS] == "Cannot tell"
    assert answers(predictions_of(reward=0), history_of([0] * 20 + [1, 0]))[REWARD] == "Cannot tell"
    assert answers(predictions_of(reward=1, terminated=True))[REWARD] == "Not needed"
    assert answers(None) == {MODEL: "Cannot tell"}


def test_a_survival_task_that_stalls_far_below_its_limit_has_failed():
    lengths = np.array([3, 4] * 3 + [7, 8] * 20)
    assert answers(predictions_of(reward=1), history_of(lengths, steps=lengths))[RETURN] == "No"
    assert answers(predictions_of(reward=1), history_of(12 * lengths, steps=12 * lengths))[RETURN] == "Yes"


def test_a_survival_task_at_its_limit_has_not_failed():
    lengths = np.array([100, 100, 100, 98, *[100] * 30])
    found = answers(predictions_of(reward=1), history_of(lengths, steps=lengths))
    assert (found[REWARD], found[RETURN]) == ("Not needed", "Not needed")


@pytest.mark.parametrize(
    ("trend", "tests", "updates", "answer", "words"),
    [
        (np.linspace(0, 100, 60), (), 5000, "Yes", "still rising"),
        (np.minimum(np.linspace(0, 400, 60), 100), (), 5000, "Yes", "levelled off"),
        (np.r_[np.zeros(10), np.full(25, 100), np.full(25, 10)], (), 5000, "No", "then fell"),
        (np.zeros(60), (), 5000, "No", "no clear rise"),
        (np.zeros(60), (50, 60), 5000, "Yes", "55 in tests"),
        (np.zeros(60), (), 200, "Too early to tell", "only 200 updates"),
        (np.zeros(7), (), 5000, "Too early to tell", "Too few episodes"),
    ],
)
def test_the_course_of_the_return(trend, tests, updates, answer, words):
    returns = trend + 5 * (-1) ** np.arange(len(trend))
    finding = verdict(Case(predictions_of(), updates, True, history_of(returns, tests=tests)))[RETURN]
    assert finding.answer == answer and words in finding.reason
    assert bool(finding.advice) == (answer != "Yes")


@pytest.mark.parametrize(("episodes", "held_out"), [(1, 500), (5, 400)])
def test_the_probe_scores_what_the_features_explain_on_held_out_rows(episodes, held_out):
    rng = np.random.default_rng(0)
    features = np.c_[rng.normal(size=(2000, 100)), np.ones(2000)]
    noise = rng.normal(size=(2000, 1))
    named = {"all": 1e4 * features[:, :2] + 7, "half": features[:, :1] + noise, "none": noise, "fixed": 0 * noise}
    found = probe("log", np.split(features, episodes), {key: np.split(rows, episodes) for key, rows in named.items()})
    assert (found.fitted_rows, found.held_out_rows) == (2000 - held_out, held_out)
    scores = [each.r_squared for each in found.quantities.values()]
    assert scores == [pytest.approx(1), pytest.approx(0.5, abs=0.08), pytest.approx(0, abs=0.02), None]
    with pytest.raises(ReverieError, match="6 rows to fit and 2 to score"):
        probe("log", [features[:8]], {"none": [noise[:8]]})
