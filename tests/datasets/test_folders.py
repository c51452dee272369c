"""Folders: stray files, files that others are still writing, and more data than is held in memory."""

import io
import json
import tracemalloc

import numpy as np
import pytest

import reverie
from reverie import ReverieError
from reverie.datasets import reading
from reverie.datasets.options import Reading
from reverie.datasets.reading import read_data

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def npz(steps, width=1):
    content = io.BytesIO()
    np.savez(content, observations=np.zeros((steps + 1, width)), actions=np.zeros(steps))
    return content.getvalue()


def fill(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True, parents=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def test_bad_files_are_named_and_strays_only_noted(tmp_path):
    bad = {"0.npz": npz(4, width=2), "cut.npz": npz(5)[:-30], "progress.csv": "step,loss\n1,2\n2,1\n"}
    fill(tmp_path, bad | {"10.npz": npz(3), "9.data": npz(2), "LICENSE": "Free, 2024\n", "settings.json": "{}"})
    with pytest.warns(UserWarning) as caught:
        read = reverie.read_episodes(tmp_path)
    assert (read.lengths, len(caught), len(list(tmp_path.iterdir()))) == ([2, 3], 3, 7)
    assert all(any(f"Skipped: {tmp_path / name}" in text for text in read.notes.warnings) for name in bad)
    assert "LICENSE" in read.notes.dropped[-1]


def test_several_sources_are_read_in_order_and_once(tmp_path):
    fill(tmp_path, {"logs/monday/a.npz": npz(1), "logs/tuesday/a.npz": npz(2), "b.npz": npz(3), "c.npz": npz(1, 2)})
    (tmp_path / "link").symlink_to(tmp_path / "b.npz")
    assert reverie.read_episodes([tmp_path / "b.npz", str(tmp_path / "logs"), tmp_path / "link"]).lengths == [3, 1, 2]
    with pytest.raises(ReverieError, match=r"c\.npz holds state \[2\].*Read them apart"):
        reverie.read_episodes([tmp_path / "logs", tmp_path / "c.npz"])


def test_only_a_run_may_have_no_episodes(tmp_path):
    for source, words in [(tmp_path, "holds none"), (tmp_path / "no", "does not exist"), ([], "No data"), (3, "path")]:
        with pytest.raises(ReverieError, match=words):
            reverie.read_episodes(source)
    fill(
        tmp_path, {"settings.json": json.dumps({"format_version": 1, "preset": "fast"}), "test_episodes/a.npz": npz(1)}
    )
    assert len(reverie.read_episodes(tmp_path)) == 0


@pytest.fixture
def episodes(tmp_path):
    """Where a run that has no episodes yet will put them."""
    fill(tmp_path, {"settings.json": json.dumps({"format_version": 1, "preset": "fast"})})
    return tmp_path / "episodes"


def test_a_rescan_gives_what_is_new_and_waits_for_what_is_half_written(episodes):
    recordings = read_data(episodes.parent)
    fill(episodes, {"b.npz": npz(1), "c.npz": npz(2)[:100], "dead.npz": b""})
    assert recordings.rescan().lengths == [1]
    fill(episodes, {"a.npz": npz(3), "c.npz": npz(2)})
    with pytest.warns(UserWarning, match="dead.npz") as caught:
        assert recordings.rescan().lengths == [3, 2]
    assert (len(caught), len(recordings.rescan()), recordings.lengths) == (1, 0, [1, 3, 2])


def test_a_table_that_grows_is_read_on_from_its_last_row(episodes):
    text, recordings = "x,a\n0,1\n1,10\n11,25\n36,1\n37,0", read_data(episodes.parent, Reading(("a",)))
    found = []
    for written in (text.index("\n11") + 1, text.index("5\n"), len(text), None, None):
        if written:
            fill(episodes, {"log.csv": text[:written]})
        found.append([each.actions[:, 0].tolist() for each in recordings.rescan()])
    assert found == [[[1]], [], [], [[10, 25, 1]], []]


@pytest.mark.parametrize("is_flat", [False, True])
def test_large_data_is_read_one_episode_at_a_time(is_flat, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MOST_HELD_BYTES", 0)
    frames = np.broadcast_to(np.arange(40, dtype=np.uint8).repeat(50)[:, None, None, None], (2000, 64, 64, 3))
    for start in range(0, 2000, size := 2000 if is_flat else 50):
        parts = {"actions": np.zeros(size), "timeouts": np.arange(size) % 50 == 49}
        np.savez(tmp_path / f"{start}.npz", observations=frames[start : start + size], **parts)
    tracemalloc.start()
    shades = [episode.observations["image"].max() for episode in reverie.read_episodes(tmp_path)[::-1]]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert shades == list(range(40))[::-1]
    assert peak < frames.nbytes / 2
