"""Tasks, the families, and the loader of trials."""

import itertools
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from helpers import VECTOR_SPEC

import reverie.families  # noqa: F401
from reverie import Episode, ReverieError
from reverie.core import DataNeeds
from reverie.envs.tasks import checked_tasks, spread_over
from reverie.replay.trials import TrialLoader
from reverie.settings import DataSettings

TASKS = [{"goal": [1, 2.5], "name": "Süd"}, [0], "a", None]
AS_LIST = '[{"goal": [1, 2.5], "name": "Süd"}, [0], "a", null]'
AS_LINES = '{"goal": [1, 2.5], "name": "Süd"}\r\n[0]\r\n\r\n"a"\r\nnull'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", [AS_LIST, AS_LINES])
def test_a_file_of_tasks_reads_however_it_was_saved(text, encoding, tmp_path):
    (tmp_path / "tasks.json").write_bytes(text.encode(encoding))
    assert checked_tasks("tasks", tmp_path / "tasks.json") == TASKS


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([], "empty"),
        ([np.nan], "not JSON"),
        ([object()], "not JSON"),
        ({"a": 1}, "Give a list"),
        (range(10**12), "large"),
    ],
)
def test_bad_tasks_are_refused(given, message):
    with pytest.raises(ReverieError, match=message):
        checked_tasks("tasks", given)


@pytest.mark.parametrize("name", ["Goal2D", "SparseGoal2D", "HalfCheetahVel"])
def test_a_task_shows_in_the_rewards_alone(name):
    env = gymnasium.make(f"reverie/{name}-v0")
    family, runs = env.unwrapped, []
    assert not [task for task in family.test_tasks if task in family.tasks]
    for task in (family.tasks[0], family.tasks[-1]):
        env.reset(seed=0, options={"task": task})
        action = np.eye(env.action_space.shape[0], dtype=np.float32)[0]
        runs.append(list(zip(*(env.step(action)[:2] for _ in range(8)), strict=True)))
    np.testing.assert_array_equal(runs[0][0], runs[1][0])
    assert runs[0][1] != runs[1][1]


def test_relabelling_gives_what_the_environment_would_have_paid():
    env, action = gymnasium.make("reverie/SparseGoal2D-v0"), np.float32([1, 0])
    first, _ = env.reset(seed=0, options={"task": [1, 0]})
    states, rewards, _, _, infos = zip(*(env.step(action) for _ in range(10)), strict=True)
    episode = Episode(observations={"state": np.array([first, *states])}, actions=np.zeros((10, 2)))
    paid = [rewards, [info["dense_reward"] for info in infos]]
    np.testing.assert_allclose(env.unwrapped.relabel(episode, [1, 0]), paid, atol=1e-6)
    assert rewards[0] == 0 < max(rewards)


def numbered(first, rows, task=0, starts=True):
    """Each row's reward is its number."""
    steps = replace(VECTOR_SPEC, tasks=2).blank_step(rows)
    steps.reward[:], steps.is_first[0] = first + np.arange(rows), True
    return steps.in_trial(starts, task)


def loader_of(folder, window, trials, offline_share=0.0):
    needs = DataNeeds(50, window, 2, 1.0, 0, 0.0, episodes_per_trial=2, offline_share=offline_share)
    loader = TrialLoader(needs, DataSettings(), folder)
    for number, task in enumerate(trials):
        for place in range(2):
            loader.add(numbered(100 * number + 5 * place, 5, task, starts=not place), None)
    return loader


def test_a_long_trial_goes_on_in_the_next_batch_from_its_start(tmp_path):
    loader, rng = loader_of(tmp_path, 4, [0, 1]), np.random.default_rng(0)
    batches = [loader.sample(rng) for _ in range(4)]
    rewards = np.concatenate([each.steps.reward[each.mask[:, 0]] for each in batches[:3]])
    np.testing.assert_array_equal(rewards - rewards[0], np.arange(10)[:, None].repeat(50, axis=1))
    assert set(rewards[0]) == {0, 100}
    assert [each.steps.starts_belief.sum() for each in batches] == [50, 0, 0, 50]


def test_tasks_are_drawn_evenly_and_logs_fill_their_share(tmp_path):
    loader, rng = loader_of(tmp_path, 16, [0] * 9 + [1], offline_share=0.3), np.random.default_rng(0)
    loader.add_log(numbered(0, 5), -np.float32([[[1] * 4, [2] * 4], [[3] * 4, [4] * 4]]))
    rows = [loader.sample(rng).steps for _ in range(20)]
    task, reward, dense = (
        np.array([getattr(each, name)[1] for each in rows]) for name in ("task", "reward", "dense_reward")
    )
    is_log = reward < 0
    assert is_log.sum(axis=1).tolist() == [15] * 20
    np.testing.assert_array_equal([reward[is_log], dense[is_log]], [-1 - 2 * task[is_log], -2 - 2 * task[is_log]])
    assert task[~is_log].mean() == pytest.approx(0.5, abs=0.06)


def test_windows_grow_to_their_full_length_once_trials_outgrow_the_first(tmp_path):
    loader = loader_of(tmp_path, 64, [0])
    assert loader.window == 10
    loader.add(numbered(0, 11), None)
    assert loader.sample(np.random.default_rng(0)).mask.shape[0] == 64


@pytest.mark.parametrize("text", ["0.5 0.3\n-0.2 0.9", "01\n02", "2024-01-05", '{"train": [1, 2], "test": [3]}'])
def test_a_file_that_only_resembles_a_list_of_tasks_is_refused(text, tmp_path):
    (tmp_path / "tasks.txt").write_text(text)
    with pytest.raises(ReverieError, match=r"second value|one object"):
        checked_tasks("tasks", tmp_path / "tasks.txt")


def test_a_few_tasks_are_spread_over_the_whole_list():
    assert spread_over(range(100), 4) == [12, 37, 62, 87]
    assert spread_over(range(3), 4) == [0, 1, 2]


@pytest.mark.parametrize("size", [0.0, 2.0])
def test_only_numbers_that_give_the_task_away_are_shifted_and_alike_through_a_trial(size, tmp_path):
    loader = TrialLoader(DataNeeds(200, 8, 2, episodes_per_trial=2, giveaway_shift=size), DataSettings(), tmp_path)
    rng = np.random.default_rng(0)
    for task, starts in itertools.product(range(2), (True, False)):
        steps = VECTOR_SPEC.blank_step(4)
        steps.is_first[0], steps.observation["state"][:] = True, [2 * task, 5, rng.choice([-1, 1]) + task + starts]
        loader.add(steps.in_trial(starts, task), None)
    batch = loader.sample(rng).steps
    shifts = batch.observation["state"][..., 0] - 2 * batch.task
    assert np.all(shifts == shifts[0]) and shifts.std() == pytest.approx(size / 3**0.5, rel=0.25)
    assert np.all(batch.observation["state"][..., 1] == 5) and not np.any(batch.observation["state"][..., 2] % 1)
