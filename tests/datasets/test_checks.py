"""Shifted actions and unmarked resets: noticed where they should be, and nowhere else."""

import contextlib
import warnings

import numpy as np
import pytest
import scipy.signal
from hypothesis import given
from hypothesis import strategies as st

import reverie

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def walk(rows, rng):
    actions = rng.uniform(-0.1, 0.1, (rows, 2))
    return np.cumsum(np.vstack([rng.uniform(-9, 9, (1, 2)), actions[:-1]]), axis=0), actions


def save(folder, states, actions):
    np.savez(folder / "log.npz", observations=states, actions=actions)
    return folder


def assert_adds_up(episodes):
    for episode in episodes:
        np.testing.assert_allclose(np.diff(episode.observations["state"], axis=0), episode.actions, atol=1e-9)


@pytest.mark.parametrize("shift", [1, -1])
def test_late_actions_are_noticed_but_not_a_dead_time_and_either_can_be_shifted(shift, tmp_path):
    states, actions = walk(100, np.random.default_rng(0))
    save(tmp_path, states, np.roll(actions, shift, axis=0))
    with pytest.warns(UserWarning, match="shifted.*--shift-actions 1") if shift > 0 else contextlib.nullcontext():
        reverie.read_episodes(tmp_path)
    mended = reverie.read_episodes(tmp_path, shift_actions=shift)
    assert mended.lengths == [99 if shift > 0 else 98]
    assert_adds_up(mended)


def test_regular_resets_are_named_with_their_length(tmp_path):
    rng = np.random.default_rng(0)
    save(tmp_path, *map(np.concatenate, zip(*(walk(30, rng) for _ in range(4)), strict=True)))
    with pytest.warns(UserWarning, match="row 30, 60, 90.*--episode-length 30"):
        assert reverie.read_episodes(tmp_path).lengths == [29] * 4
    mended = reverie.read_episodes(tmp_path, episode_length=30)
    assert mended.lengths == [29] * 4
    assert_adds_up(mended)


def test_irregular_resets_in_a_table_are_named_by_line(tmp_path):
    rng = np.random.default_rng(1)
    rows = np.vstack([np.hstack(walk(length, rng)) for length in (20, 45, 31)])
    np.savetxt(tmp_path / "log.csv", rows, delimiter=",", header="x,y,a,b")
    with pytest.raises(reverie.ReverieError, match=r"leap at row 22, 67\. .*--leaps split.*--leaps keep"):
        reverie.read_episodes(tmp_path, actions=["a", "b"])
    assert reverie.read_episodes(tmp_path, actions=["a", "b"], leaps="split").lengths == [19, 44, 30]
    assert reverie.read_episodes(tmp_path, actions=["a", "b"], leaps="keep").lengths == [95]


def test_a_return_to_the_first_state_is_a_reset(tmp_path):
    rng = np.random.default_rng(2)
    actions = [rng.uniform(0, 0.1, (length, 2)) for length in (40, 65, 51)]
    states = [np.cumsum(each, axis=0) - each for each in actions]
    with pytest.warns(UserWarning, match="row 40, 105.*split there"):
        episodes = reverie.read_episodes(save(tmp_path, np.vstack(states), np.vstack(actions)))
    assert episodes.lengths == [39, 64, 50]
    assert_adds_up(episodes)


def test_resets_under_feedback_are_found_far_into_a_log(tmp_path):
    pushes = np.random.default_rng(3).normal(0, 0.01, (150_000, 2))
    pushes[[149_100, 149_500, 149_780]] = [[5, -3], [-2, 7], [4, 4]]
    states = scipy.signal.lfilter([1], [1, -0.99], pushes, axis=0)
    with pytest.raises(reverie.ReverieError, match="row 149100, 149500, 149780"):
        reverie.read_episodes(save(tmp_path, states, -0.01 * states))


@pytest.mark.parametrize("delay", [0, 1, 12])
@pytest.mark.parametrize("hold", [40, 150])
def test_a_step_test_is_one_episode(delay, hold):
    rng = np.random.default_rng(delay)
    current = np.repeat(np.resize([0, 2, 0, -1, 3], 300 // hold + 1), hold)[:300] + rng.normal(0, 1e-3, 300)
    felt = np.concatenate([np.zeros(delay), current])[:300]
    log = {"i": current, "v": 3.6 + 0.1 * felt + rng.normal(0, 1e-4, 300), "p": felt**2 + rng.normal(0, 1e-2, 300)}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*shifted by one row")
        assert reverie.read_episodes(log, actions="i").lengths == [299]


@given(seed=st.integers(0, 999), gain=st.sampled_from([0, 0.5]), noise=st.sampled_from([0, 0.01, 1]))
def test_a_clean_log_raises_no_warning(tmp_path_factory, seed, gain, noise):
    """Not under feedback, and not with a setpoint that steps, an angle that wraps or a sensor's glitch."""
    rng, states, actions = np.random.default_rng(seed), [5.0], []
    for _ in range(150):
        actions.append(-gain * states[-1] if gain else rng.normal())
        states.append(states[-1] + actions[-1] + noise * rng.normal())
    angle = np.cumsum(rng.uniform(0.1, 0.2, 151)) % (2 * np.pi)
    observed = np.column_stack([states, np.arange(151) // 40, angle])
    observed[70] += 50 * (seed % 2)
    reverie.read_episodes(save(tmp_path_factory.mktemp("clean"), observed, actions))
