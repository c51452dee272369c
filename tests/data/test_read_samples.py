"""Real files, written by other people's tools."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest

import reverie
from reverie.cli.main import main

DATA = Path(__file__).parents[3] / "shared/data"

pytestmark = [
    pytest.mark.skipif(not DATA.is_dir(), reason="the samples in ../shared/data are absent"),
    pytest.mark.filterwarnings("error::UserWarning"),
]


def assert_is_a_pendulum(episodes):
    """Gymnasium's own equation, which holds only if each action is beside the right observation."""
    for episode in episodes[:20]:
        _, sine, speed = episode.observations["state"].T
        expected = np.clip(speed[:-1] + 0.05 * (15 * sine[:-1] + 3 * np.clip(episode.actions[:, 0], -2, 2)), -8, 8)
        np.testing.assert_allclose(speed[1:], expected, atol=1e-4)


def test_dreamer_walker():
    (episode,) = reverie.read_episodes(DATA / "dreamer-walker")
    assert (episode.actions.shape, episode.actions.dtype, episode.actions[0].any()) == ((500, 6), np.float32, True)
    assert (episode.observations["height"].shape, episode.observations["image"].shape) == ((501,), (501, 64, 64, 3))
    assert episode.total_reward == pytest.approx(58.5, abs=0.1)


def test_dreamer_fetch_reach():
    folder = DATA / "dreamer-fetch-reach"
    episodes = [*reverie.read_episodes(folder), *reverie.read_episodes(min(folder.glob("*.npz")))]
    assert [(each.actions.shape, each.total_reward, each.terminated) for each in episodes] == [
        ((50, 4), -50, False)
    ] * 5


@pytest.mark.parametrize(("name", "lengths"), [("stable-baselines", [199] * 100), ("imitation", [200] * 56)])
def test_pendulum_logs(name, lengths):
    episodes = reverie.read_episodes(DATA / name)
    assert episodes.lengths == lengths
    assert not any(each.terminated for each in episodes)
    assert_is_a_pendulum(episodes)


def test_minari_door(capsys):
    main(["info", str(DATA / "minari-door"), "--json"])
    facts = json.loads(capsys.readouterr().out)
    assert (facts["episodes"], facts["steps"], facts["terminated"]) == (25, 6729, 0)
    assert (facts["observations"]["state"]["shape"], facts["actions"]["shape"]) == ([39], [28])
    assert facts["return_sum"] == pytest.approx(20_070.33, abs=0.01)


def test_flat_hdf5(tmp_path):
    with pytest.warns(UserWarning, match="row 199, 398.*--episode-length"):
        assert len(reverie.read_episodes(DATA / "flat-hdf5")) == 500
    episodes = reverie.read_episodes(DATA / "flat-hdf5", episode_length=199)
    assert episodes.lengths == [198] * 500
    assert_is_a_pendulum(episodes)
    with h5py.File(episodes.paths[0]) as file:
        np.savez(tmp_path / "bare.npz", **{key: file[key][:5000] for key in ("observations", "actions", "terminals")})
    with pytest.warns(UserWarning, match="row 199, 398.*--episode-length 199"):
        assert len(reverie.read_episodes(tmp_path)) == 1


def test_real_pendulum():
    with pytest.warns(UserWarning, match=r"sac\.csv has uneven timestamps.*0\.022") as caught:
        episodes = reverie.read_episodes(DATA / "real-pendulum", actions="torque")
    assert (len(caught), episodes.lengths, list(episodes[0].observations)) == (
        1,
        [3999, 7999],
        ["position", "velocity"],
    )
    assert [each.dt for each in episodes] == pytest.approx([0.005] * 2, rel=1e-3)
    assert episodes[1].observations["position"][-1] == pytest.approx(-28.2456, abs=1e-4)


@pytest.mark.parametrize(("run", "first"), [("Est", (3.2567, 5.205)), ("Val", (0.97619, 4.9728))])
def test_cascaded_tanks(run, first):
    (episode,) = reverie.read_episodes(DATA / "cascaded-tanks", actions=f"u{run}", observations=f"y{run}", time="Ts")
    assert (len(episode), episode.dt) == (1023, 4)
    assert (episode.actions[0, 0], episode.observations[f"y{run}"][0]) == first
