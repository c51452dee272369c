from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList, RecordEpisodeStatistics
from helpers import assert_additive, train_small
from rigs import Tidy, env_pool_of, random_play
from toys import Additive, Mixed

import reverie
from reverie import ReverieError
from reverie.envs.vector import Vector
from reverie.evaluation.playing import play
from reverie.runtime import compiled

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*")

LENGTHS = (7, 5, 1)
KINDS = {
    "sync": SyncVectorEnv,
    "async": AsyncVectorEnv,
    "wrapped": lambda makers, **options: DictInfoToList(SyncVectorEnv(makers, **options)),
    "uncopied": lambda makers, **options: gymnasium.vector.VectorWrapper(SyncVectorEnv(makers, False, **options)),
}


def uneven(kind="wrapped", mode=AutoresetMode.NEXT_STEP, lengths=LENGTHS, **keywords):
    makers = [partial(Tidy, length, terminates=length == 5, **keywords) for length in lengths]
    return KINDS[kind](makers, autoreset_mode=mode)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", KINDS)
def test_every_episode_runs_from_its_reset_to_its_true_last_observation(kind, mode):
    env, infos = uneven(kind, mode), []
    env_pool = env_pool_of(env)
    episodes = [each for purpose in "ab" for each in random_play(env_pool.batch(0, purpose), 16, infos)]
    env.close()
    assert (len(episodes), {episode.steps for episode in episodes}) == (32, set(LENGTHS))
    assert len({episode.observations["state"][0, 0] for episode in episodes}) == 32
    for episode, info in zip(episodes, infos, strict=True):
        assert_additive(episode, episode.steps)
        assert (episode.observations["state"][0, 2], episode.terminated) == (0, episode.steps == 5)
        assert [each["clock.steps"] for each in info] == list(range(1, episode.steps + 1))


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", ["async", "wrapped"])
def test_an_episode_that_is_cut_off_is_followed_by_a_fresh_one(kind, mode):
    env = uneven(kind, mode, lengths=(1000, 9, 5))
    episodes = list(random_play(env_pool_of(env, episode_steps=6).batch(0, ""), 12))
    env.close()
    assert {episode.steps for episode in episodes} == {5, 6}
    for episode in episodes:
        assert_additive(episode, episode.steps)
        assert episode.observations["state"][0, 2] == 0


def test_a_plain_loop_of_copies_wastes_no_step_and_survives_reused_buffers():
    env = SyncVectorEnv([partial(Additive, length) for length in LENGTHS], autoreset_mode=AutoresetMode.SAME_STEP)
    episodes = list(random_play(env_pool_of(env).batch(0, ""), 9))
    assert sum(episode.steps for episode in episodes) == sum(copy.total_steps for copy in env.envs)
    for episode in episodes:
        assert_additive(episode, episode.steps)


@pytest.mark.parametrize("kind", ["async", "wrapped"])
def test_copies_that_reuse_their_arrays_keep_their_last_observation_through_a_same_step_reset(kind):
    env = KINDS[kind]([partial(Additive, 7), partial(Additive, 5)], autoreset_mode=AutoresetMode.SAME_STEP)
    episodes = list(random_play(env_pool_of(env).batch(0, ""), 4))
    env.close()
    for episode in episodes:
        assert_additive(episode, episode.steps)


@pytest.mark.parametrize("how", ["sync", "async"])
def test_wrappers_that_repeat_actions_count_inside_the_copies(how):
    skip = partial(gymnasium.wrappers.MaxAndSkipObservation, skip=4)
    vector = Vector(gymnasium.make_vec("Pendulum-v1", 2, vectorization_mode=how, wrappers=[skip]))
    vector.close()
    assert (vector.dt, vector.spec.max_episode_steps) == (0.2, 50)


def test_frames_are_those_of_each_copy_and_never_of_its_next_episode():
    for episode in random_play(env_pool_of(uneven(render_mode="rgb_array"), pixels=True).batch(0, ""), 9):
        assert episode.observations["image"][:, 0, 0, 0].tolist() == [*range(0, episode.steps, 4), episode.steps]
    with pytest.raises(ReverieError, match="last frame"):
        env_pool_of(uneven(mode=AutoresetMode.SAME_STEP, render_mode="rgb_array"), pixels=True).batch(0, "")


def test_nested_observations_are_split_by_copy():
    env = RecordEpisodeStatistics(SyncVectorEnv([Mixed, Mixed]))
    for episode in random_play(env_pool_of(env, action_repeat=1).batch(0, ""), 3):
        np.testing.assert_allclose(episode.rewards, -abs(episode.observations["reward"][1:, 0]), rtol=1e-6)


def test_a_natively_batched_environment_keeps_its_physics():
    env = gymnasium.make_vec("CartPole-v1", 3, vectorization_mode="vector_entry_point")
    for episode in random_play(env_pool_of(env, action_repeat=1).batch(0, ""), 10):
        states = episode.observations["state"]
        np.testing.assert_allclose(np.diff(states[:, 0]), 0.02 * states[:-1, 1], atol=1e-6)
        assert np.array_equal(np.diff(states[:, 1]) > 0, episode.actions == 1)
        assert episode.terminated and np.all(abs(states[0]) <= 0.05) and abs(states[-1, 2]) > 0.2


@pytest.mark.parametrize("how", ["sync", "async"])
def test_the_copies_name_time_step_and_limit_are_read(how):
    vector = Vector(gymnasium.make_vec("Pendulum-v1", 2, vectorization_mode=how))
    vector.close()
    assert (vector.spec.id, vector.dt, vector.spec.max_episode_steps) == ("Pendulum-v1", 0.05, 200)


def test_a_belief_sees_each_row_of_its_episode_once_whatever_the_others_do(monkeypatch):
    class Counter:
        """Chooses 10 times the number of decisions that it has made since the episode began."""

        def __init__(self, *_, explore):
            self.count = np.zeros(len(LENGTHS))

        def act(self, state, step):
            self.count = np.where(step.is_first, 0, self.count + 1)
            return np.stack([self.count / 5 - 1, 0 * self.count], axis=1)

    monkeypatch.setattr(compiled, "Actor", Counter)
    for episode in play(None, None, env_pool_of(uneven(lengths=(18, 9, 14))).batch(0, ""), 9, 0, ""):
        np.testing.assert_allclose(episode.actions[:, 0], 10 * np.arange(len(episode)), atol=1e-4)


def test_training_shares_a_vector_instance_with_its_tests_and_leaves_it_open(tmp_path):
    env = uneven(lengths=(7, 5, 7, 6))
    train_small(tmp_path, env, steps=100, test_every=10)
    agent = reverie.load(tmp_path, checkpoint="latest")
    episodes, tests = reverie.read_episodes(tmp_path), reverie.read_episodes(tmp_path / "test_episodes")
    assert sum(episode.steps for episode in episodes) == agent.steps >= 100
    assert len(tests) > 4 and not env.unwrapped.closed
    for episode in [*episodes, *tests]:
        assert_additive(episode, episode.steps)


@pytest.mark.parametrize(
    ("env", "changes", "words"),
    [
        (uneven(), {"envs": 2}, "has 3"),
        (uneven, {"workers": 1, "envs": 3}, "cannot split"),
        (Additive(), {"workers": 1}, "cannot move"),
        (Additive, {"workers": 3, "envs": 2}, "exceeds envs"),
    ],
)
def test_envs_and_workers_are_refused_where_they_cannot_apply(env, changes, words, tmp_path):
    with pytest.raises(ReverieError, match=words):
        train_small(tmp_path / "run", env, steps=7, **changes)
    assert not (tmp_path / "run").exists()
