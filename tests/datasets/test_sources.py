"""DataFrames, dicts, workbooks, MAT files and robots' data sets."""

import json

import av
import h5py
import numpy as np
import openpyxl
import pandas as pd
import polars
import pytest
import scipy.io

import reverie
from reverie import ReverieError
from reverie.datasets.tables import table

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

U, Y = np.round(np.random.default_rng(0).normal(size=(2, 9)), 6)
LOG = {"time": np.arange(9) / 4, "u": U, "y": Y}


def mat_73(path, variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in variables.items():
            file[name] = np.atleast_2d(values)
        file["title"] = np.full((9, 1), 65, np.uint16)
        file["title"].attrs["MATLAB_class"] = np.bytes_("char")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def workbook(path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the rig", 3])
    sheet = book.create_sheet("log")
    for row in [["Rig 3"], [], [None, *LOG], *([None, *each] for each in zip(*LOG.values(), strict=True))]:
        sheet.append(row)
    book.save(path)


OBJECTS = {
    "pandas": pd.DataFrame(LOG),
    "an index of dates": pd.DataFrame(LOG, pd.date_range("2024", periods=9, freq="250ms", tz="CET"))[["u", "y"]],
    "an index of durations": pd.DataFrame(LOG, pd.to_timedelta(LOG["time"], "s"))[["u", "y"]],
    "nullable types": pd.DataFrame(LOG).convert_dtypes(),
    "polars": polars.DataFrame(LOG),
    "dict": LOG,
    "dict of lists, with no last action": {"dt": 0.25, "u": U[:-1].tolist(), "y": Y.tolist()},
}
FILES = {
    "mat 4": lambda path: scipy.io.savemat(path, LOG, format="4"),
    "parquet": lambda path: pd.DataFrame(LOG).to_parquet(path),
    "xlsx": workbook,
    "mat": lambda path: scipy.io.savemat(path, LOG | {"gain": 3, "by": "Ann"}, appendmat=False),
    "mat struct": lambda path: scipy.io.savemat(path, {"rig": {"Ts": 0.25, "u": U, "y": Y}}, appendmat=False),
    "mat 7.3": lambda path: mat_73(path, LOG),
    "npy": lambda path: np.lib.format.write_array(path.open("wb", 0), pd.DataFrame(LOG).to_records(index=False)),
    "npz": lambda path: np.savez(path.open("wb", 0), u=U, y=Y, fs=4),
}


def assert_is_the_log(source):
    (episode,) = reverie.read_episodes(source, actions="u")
    np.testing.assert_equal((episode.observations, episode.actions), ({"y": Y}, U[:-1, None]))
    assert (episode.dt, episode.action_names) == (0.25, ("u",))


@pytest.mark.parametrize("source", OBJECTS.values(), ids=OBJECTS)
def test_data_in_memory(source):
    assert_is_the_log(source)


@pytest.mark.parametrize("write", FILES.values(), ids=FILES)
def test_a_file_is_told_by_its_content_and_named_if_it_is_cut_off(write, tmp_path):
    write(path := tmp_path / "log.mat")
    assert_is_the_log(path)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(ReverieError, match=path.name):
        reverie.read_episodes(path, actions="u")


def test_a_bare_matrix_has_numbered_columns_and_named_ones_are_vectors(tmp_path):
    np.save(tmp_path / "log.npy", np.column_stack([U, Y]))
    np.testing.assert_equal(reverie.read_episodes(tmp_path / "log.npy", actions="1")[0].observations, {"2": Y})
    scipy.io.savemat(tmp_path / "log.mat", {"u": np.stack([U, -U]), "y": np.column_stack([Y, Y, U])})
    (episode,) = reverie.read_episodes(tmp_path / "log.mat", actions="u")
    assert (episode.action_names, episode.observations["y"].shape) == (("u[0]", "u[1]"), (9, 3))
    np.testing.assert_array_equal(episode.actions[:, 1], -U[:-1])


def test_a_dict_may_hold_a_flat_log_or_pictures():
    flat = {"observations": Y[:, None], "actions": U, "rewards": np.arange(9) == 8, "terminals": np.arange(9) == 8}
    (episode,) = reverie.read_episodes(flat)
    assert (len(episode), episode.total_reward, episode.terminated, episode.action_repeat) == (9, 1, True, None)
    frames = np.random.default_rng(0).integers(256, size=(9, 16, 16, 3), dtype=np.uint8)
    (episode,) = reverie.read_episodes({"camera": frames, "u": U}, actions="u")
    np.testing.assert_array_equal(episode.observations["camera"], frames, strict=True)


def test_a_copy_in_another_format_is_not_read_twice(tmp_path):
    pd.DataFrame(LOG).to_csv(tmp_path / "rig.csv")
    scipy.io.savemat(tmp_path / "rig.mat", LOG)
    assert_is_the_log(tmp_path)


def test_pickles_and_tables_past_the_limits_are_refused(tmp_path, monkeypatch):
    np.save(tmp_path / "log.npy", np.array([{}, {}]))
    with pytest.raises(ReverieError, match="never unpickles"):
        reverie.read_episodes(tmp_path / "log.npy", actions="1")
    monkeypatch.setattr(table, "MOST_COLUMNS", 2)
    pd.DataFrame(LOG).to_csv(tmp_path / "log.csv")
    for source in (LOG, pd.DataFrame(LOG), tmp_path / "log.csv"):
        with pytest.raises(ReverieError, match="columns, and the limit is 2"):
            reverie.read_episodes(source, actions="u")


def test_robomimic(tmp_path):
    with h5py.File(tmp_path / "demos.hdf5", "w") as file:
        for number, rows in ((10, slice(4, 8)), (2, slice(0, 3))):
            demo = {"actions": U[rows, None], "rewards": U[rows], "dones": np.arange(9)[rows] == 2, "states": U[rows]}
            demo |= {
                f"{group}/{key}": values[rows] for group, values in (("obs", Y), ("next_obs", Y[1:])) for key in "ab"
            }
            file.update({f"data/demo_{number}/{key}": values for key, values in demo.items()})
        file["data"].attrs["env_args"] = json.dumps({"env_kwargs": {"control_freq": 20}})
    first, second = reverie.read_episodes(tmp_path)
    np.testing.assert_equal((first.observations, second.observations["a"]), ({"a": Y[:4], "b": Y[:4]}, Y[4:]))
    assert (first.terminated, second.terminated, first.dt) == (True, False, 0.05)


def write_video(path, shades):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", rate=10, width=32, height=16)
        for shade in shades:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((16, 32, 3), shade, np.uint8), "rgb24")))
        container.mux(stream.encode())


@pytest.mark.parametrize("version", [2, 3])
def test_lerobot_with_videos(version, tmp_path):
    camera, episodes, shades = "observation.images.top", np.repeat([0, 1], [4, 5]), 25 * np.arange(9)
    frames = pd.DataFrame({"action": list(np.column_stack([U, -U])), "observation.state": list(Y[:, None])})
    frames = frames.assign(episode_index=episodes, timestamp=(np.arange(9) - 4 * episodes) / 10, task_index=0)
    for folder in ("data/chunk-000", "meta/episodes/chunk-000"):
        (tmp_path / folder).mkdir(parents=True)
    if version == 2:
        template = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
        for number in (0, 1):
            frames[episodes == number].to_parquet(tmp_path / f"data/chunk-000/episode_{number:06}.parquet")
            write_video(tmp_path / f"videos/chunk-000/{camera}/episode_{number:06}.mp4", shades[episodes == number])
    else:
        template = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
        frames.to_parquet(tmp_path / "data/chunk-000/file-000.parquet")
        write_video(tmp_path / f"videos/{camera}/chunk-000/file-000.mp4", shades)
        places = pd.DataFrame({"episode_index": [0, 1], f"videos/{camera}/from_timestamp": [0, 0.4]})
        places.to_parquet(tmp_path / "meta/episodes/chunk-000/file-000.parquet")
    features = {"action": {"names": {"motors": ["pan", "lift"]}}, camera: {"dtype": "video"}}
    info = {"codebase_version": f"v{version}.0", "fps": 10, "video_path": template, "features": features}
    (tmp_path / "meta/info.json").write_text(json.dumps(info))

    _, second = reverie.read_episodes(tmp_path)
    assert (second.action_names, second.dt, list(second.observations)) == (
        ("pan", "lift"),
        0.1,
        ["state", "images.top"],
    )
    np.testing.assert_allclose(second.observations["images.top"].mean(axis=(1, 2, 3)), shades[4:], atol=4)
    np.testing.assert_array_equal(second.actions[:, 0], U[4:-1])
    assert list(reverie.read_episodes(tmp_path, observations="state")[0].observations) == ["state"]
    (tmp_path / "meta/info.json").write_text(json.dumps(info | {"video_path": "../{video_key}.mp4"}))
    with pytest.raises(ReverieError, match="lacks the video"):
        reverie.read_episodes(tmp_path)
