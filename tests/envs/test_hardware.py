import contextlib

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rigs import Valve, env_pool_of, random_play

from reverie import ReverieError


def play(valve, episodes=3, **settings):
    with contextlib.closing(env_pool_of(valve, hardware=True, **settings)) as env_pool:
        return list(random_play(env_pool.batch(0, ""), episodes))


def largest_change(valve, rest=0):
    return np.abs(np.diff([rest, *valve.commands])).max()


@given(st.floats(5, 60), st.sampled_from([None, 0, 33.3, 100]), st.booleans(), st.integers(1, 4))
def test_the_rate_limit_holds_between_any_two_commands(limit, rest, is_strict, repeat):
    valve = Valve(length=20, is_strict=is_strict)
    rest_action = None if rest is None else (rest, -2)
    episodes = play(valve, max_action_change=(limit,), rest_action=rest_action, action_repeat=repeat)
    assert largest_change(valve, rest or 0) <= limit + 1e-5
    assert valve.commands[-1] == pytest.approx(rest or 0)
    assert [episode.steps for episode in episodes] == [20] * 3


def test_the_way_to_rest_is_no_faster_than_decisions():
    valve = Valve(length=40)
    (episode,) = play(valve, 1, max_action_change=(5,))
    ramp = np.reshape(valve.commands[40:], (-1, 4))
    np.testing.assert_allclose(ramp.T, [np.arange(episode.actions[-1, 0], -5, -5)[1:].clip(0)] * 4, atol=1e-4)


def test_an_episode_is_handed_over_only_at_rest():
    for settings, last in [({}, None), ({"rest_action": (20, -1)}, 20), ({"max_action_change": (30,)}, 0)]:
        valve = Valve()
        with contextlib.closing(env_pool_of(valve, hardware=True, **settings)) as env_pool:
            assert [valve.got[-1] for _ in random_play(env_pool.batch(0, ""), 3)] == [last] * 3


@pytest.mark.parametrize("reaches_the_plant", [True, False])
@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_a_step_that_raises_is_followed_by_rest(error, reaches_the_plant):
    for at in range(5, 33, 4):
        valve = Valve(length=100)

        def fail(valve=valve, at=at):
            if len(valve.commands) == at:
                valve.on_step = lambda: None
                valve.got = valve.got if reaches_the_plant else valve.got[:-1]
                raise error

        valve.on_step = fail
        with pytest.raises((ReverieError, KeyboardInterrupt)):
            play(valve, max_action_change=(5,))
        assert largest_change(valve) <= 5 and valve.commands[-1] == 0


def test_a_plant_that_cannot_be_brought_to_rest_is_named():
    with pytest.raises(ReverieError, match=r"may still be holding its last command.*on fire"):
        play(Valve(length=100, fails_after=9), max_action_change=(5,))


@pytest.mark.parametrize(("rest", "words"), [((1, 2, 3), "3 numbers for 2"), ((101, -1), "no valid action")])
def test_an_impossible_rest_is_refused(rest, words):
    with pytest.raises(ReverieError, match=words):
        play(Valve(), rest_action=rest)


def test_an_instance_gets_no_trial_commands_and_the_same_repeat_as_its_id():
    class Counted(gymnasium.Wrapper):
        def step(self, action):
            steps.append(action)
            return super().step(action)

    steps = []
    fleets = [
        env_pool_of(Counted(gymnasium.make("Pendulum-v1")), hardware=True, action_repeat=None),
        env_pool_of("Pendulum-v1", action_repeat=None),
    ]
    assert [each._env_spec.action_repeat for each in fleets] == [2, 2] and not steps
