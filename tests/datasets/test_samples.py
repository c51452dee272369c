"""Real files, written by other people's tools."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io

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
        assert reverie.read_episodes(tmp_path).lengths == [198] * 25 + [24]


def test_real_pendulum():
    with pytest.warns(UserWarning, match=r"sac\.csv has uneven timestamps.*before row 3") as caught:
        episodes = reverie.read_episodes(DATA / "real-pendulum", actions="torque")
    assert (len(caught), episodes.lengths, list(episodes[0].observations)) == (
        1,
        [3999, 8002],
        ["position", "velocity"],
    )
    assert [each.dt for each in episodes] == pytest.approx([0.005] * 2, rel=1e-3)
    assert episodes[1].observations["position"][-1] == pytest.approx(-28.2456, abs=1e-4)


@pytest.mark.parametrize(("run", "first"), [("Est", (3.2567, 5.205)), ("Val", (0.97619, 4.9728))])
def test_cascaded_tanks(run, first):
    (episode,) = reverie.read_episodes(DATA / "cascaded-tanks", actions=f"u{run}", observations=f"y{run}", time="Ts")
    assert (len(episode), episode.dt) == (1023, 4)
    assert (episode.actions[0, 0], episode.observations[f"y{run}"][0]) == first


@pytest.mark.parametrize("name", ["SNLS80mV.csv", "SNLS80mV.mat"])
def test_silverbox(name):
    (episode,) = reverie.read_episodes(DATA / "silverbox" / name, actions="V1", rows=(100, 40_575))
    assert (len(episode), list(episode.observations), episode.dt) == (40_474, ["V2"], None)
    expected = scipy.io.loadmat(DATA / "silverbox/SNLS80mV.mat")["V2"][0, 100:40_575]
    np.testing.assert_allclose(episode.observations["V2"], expected, rtol=1e-4)


def test_emps():
    episodes = reverie.read_episodes(DATA / "emps", actions="vir", observations="qm")
    assert [(len(each), each.dt) for each in episodes] == [(24_840, 0.001)] * 2


U, Y = [0.5, 0.5, 1, 1, 2, 2, 0.5], [20, 20.25, 20.5, 21, 21.5, 22.25, 23, 22.75]
CASES = {
    "headerless.csv": ({"actions": "2", "time": "1"}, "3", 0.1),
    "px4_microseconds.csv": ({}, "y", None),
    "units_row.csv": ({}, "y", 0.02),
    "header_line_break.csv": ({}, "y", 60),
    "rostopic.csv": ({"actions": "field.u"}, "field.y", 0.1),
    "sampling_time.csv": ({}, "y", 0.1),
    "tilde_time.txt": ({}, "y", 0.1),
    "date_and_time.csv": ({}, "y", 60),
    "scope_numbered_channels.csv": ({"actions": "1"}, "2", 0.001),
    "scope_units_with_numbers.csv": ({"actions": "CH1"}, "CH2", None),
    "plc_scope.csv": ({}, "y", None),
    "multirate.csv": ({"resample": 0.1}, "y", 0.1),
    "per_signal": ({}, "y", 60),
    "one_blank.csv": ({}, "y", None),
    "excel_cp1252.csv": ({"actions": "Stellgröße"}, "Temperatur °C", None),
    "rig.xlsx": ({}, "y", 0.1),
    "rig.mat": ({}, "y", 0.1),
    "lerobot": ({"actions": None}, "state", 0.1),
}


@pytest.mark.parametrize("name", CASES)
def test_a_small_log_as_some_tool_saves_it(name):
    options, observed, dt = CASES[name]
    (episode,) = reverie.read_episodes(DATA.parent / "cases/logs" / name, **{"actions": "u"} | options)
    assert {name: rows.ravel().tolist() for name, rows in episode.observations.items()} == {observed: Y}
    assert (episode.actions.ravel().tolist(), episode.dt) == (U, dt)
