import numpy as np
import pytest

from reverie import Episode
from reverie.datasets.storage.episode_folder import EpisodeFolder, Pack, adopt_leftovers

EPISODES = [
    Episode(observations={"x": np.full((rows + 1, 2), rows)}, actions=np.arange(rows), rewards=np.ones(rows, "f"))
    for rows in (1, 2, 3)
]


def recovered(run):
    for _ in range(2):
        adopt_leftovers(run / "arriving", run / "episodes")
    assert not any((run / "arriving").iterdir())
    return [vars(episode) for _, episode in EpisodeFolder(run / "episodes").read()]


@pytest.fixture
def log(tmp_path):
    pack = Pack(tmp_path / "arriving/pack.npz", is_logged=True)
    for episode in EPISODES:
        pack.add(episode)
    content = (tmp_path / "arriving/pack.log").read_bytes()
    pack.seal()
    return content


def test_a_kill_between_the_file_and_the_logs_removal_doubles_nothing(log, tmp_path):
    (tmp_path / "arriving/pack.log").write_bytes(log)
    np.testing.assert_equal(recovered(tmp_path), list(map(vars, EPISODES)))


@pytest.mark.parametrize("filling", [b"", b"\0"])
def test_a_log_that_is_cut_off_anywhere_gives_its_whole_episodes(filling, log, tmp_path):
    counts = []
    for size in [*range(0, len(log), 37), len(log)]:
        (run := tmp_path / str(size)).joinpath("arriving").mkdir(parents=True)
        (run / "arriving/pack.log").write_bytes(log[:size] + filling * (len(log) - size))
        found = recovered(run)
        np.testing.assert_equal(found, list(map(vars, EPISODES[: len(found)])))
        counts.append(len(found))
    assert counts == sorted(counts) and set(counts) == {0, 1, 2, 3}
