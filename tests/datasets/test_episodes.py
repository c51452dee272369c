import io
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import reverie
from reverie import Episode, ReverieError
from reverie.datasets.containers import npz
from reverie.datasets.storage import episode_file
from reverie.datasets.storage.episode_file import read_episode, write_episode
from reverie.datasets.storage.episode_folder import EpisodeFolder


def episode(length=3, **changes):
    parts = {
        "observations": {"state": np.arange(2.0 * (length + 1)).reshape(-1, 2)},
        "actions": np.arange(1, length + 1, dtype=np.float32)[:, None],
        "rewards": np.arange(10.0, 10 + length),
    }
    return Episode(**parts | changes)


@given(
    length=st.integers(1, 5),
    name=st.sampled_from(["state", "action", "file", "allow_pickle", "log_dt", "observation:x", "a/b", "é 温.npy"]),
    terminated=st.booleans(),
    repeat=st.integers(1, 4),
    extras=st.booleans(),
)
def test_an_episode_comes_back_as_it_was(tmp_path_factory, length, name, terminated, repeat, extras):
    reserved = {"task": 3, "starts_trial": False, "dt": 0.02, "rewards": None}
    reserved |= {"players": np.arange(length + 1), "legal_moves": np.eye(length + 1, 4, dtype=bool)}
    reserved |= {"disturbances": {"reward": np.arange(length + 1.0)}}
    written = episode(
        length,
        observations={name: np.arange(length + 1, dtype=np.uint8)},
        terminated=terminated,
        action_repeat=repeat,
        steps=(length - 1) * repeat + 1,
        **(reserved if extras else {}),
    )
    path = tmp_path_factory.mktemp("episode") / "one.npz"
    write_episode(path, written)
    np.testing.assert_equal(vars(read_episode(path)), vars(written))


def test_files_hold_arriving_rows_that_numpy_reads(tmp_path):
    EpisodeFolder(tmp_path).add(episode(terminated=True))
    with np.load(tmp_path / "00000001-4.npz", allow_pickle=False) as arrays:
        assert {len(arrays[key]) for key in arrays} == {4}
        assert arrays["action"].ravel().tolist() == [0, 1, 2, 3]
        assert arrays["reward"].tolist() == [0, 10, 11, 12]
        assert arrays["discount"].tolist() == [1, 1, 1, 0]
        assert arrays["is_first"].tolist() == [True, False, False, False]


def pickled(path):
    np.savez(path, state=np.array([{}], object))


def boastful(path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (2**50,)})
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("state.npy", header.getvalue())


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-40]),
        lambda path: path.write_bytes(b""),
        lambda path: np.savez(path, weights=np.ones(3)),
        pickled,
        boastful,
    ],
    ids=["cut off", "empty", "foreign", "pickled", "boastful"],
)
def test_a_bad_file_is_named_skipped_and_kept(spoil, tmp_path):
    for length in (1, 2, 3):
        EpisodeFolder(tmp_path).add(episode(length))
    spoil(tmp_path / "00000003-4.npz")
    EpisodeFolder(tmp_path).add(episode(3))
    with pytest.warns(UserWarning, match="00000003-4.npz"):
        episodes = reverie.read_episodes(tmp_path)
    assert [len(each) for each in episodes] == [1, 2, 3]
    assert len(episodes[1:]) == 2
    assert len(list(tmp_path.iterdir())) == 4


@pytest.mark.parametrize(
    ("module", "limit", "value", "words"),
    [(npz, "MOST_UNPACKED_BYTES", 100, "limit"), (episode_file, "FORMAT_VERSION", 0, "Upgrade")],
)
def test_too_large_or_too_new_is_refused(module, limit, value, words, tmp_path, monkeypatch):
    write_episode(tmp_path / "one.npz", episode())
    monkeypatch.setattr(module, limit, value)
    with pytest.raises(ReverieError, match=words):
        reverie.read_episodes(tmp_path / "one.npz")


def test_a_full_disk_leaves_no_half_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(ReverieError, match="No space left"):
        EpisodeFolder(tmp_path).add(episode())
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "changes", [{"observations": {"state": np.zeros(3)}}, {"observations": np.zeros(4)}, {"rewards": np.zeros(4)}]
)
def test_misaligned_parts_are_refused(changes):
    with pytest.raises(ReverieError):
        episode(**changes)
