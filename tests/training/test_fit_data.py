from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import reverie
from reverie import Episode, ReverieError
from reverie.datasets.fingerprints import Fingerprint, Place, gaps_between, locate
from reverie.runs.checkpoints import CheckpointFolder
from reverie.runs.metrics import read_metrics

TINY = {"hidden_size": 8, "memory_size": 8, "window": 4, "buckets": 1, "calibrate": False, "rollout_weight": 0}


def log(seed, rows=1200, gain=0.3):
    actions, states = np.random.default_rng(seed).uniform(-1, 1, rows), [0.0]
    for action in actions:
        states.append(0.8 * states[-1] + gain * action)
    return Episode(observations={"y": np.array(states)}, actions=actions)


def write(path, episode):
    rows = np.column_stack([episode.actions, episode.observations["y"][:-1]])
    np.savetxt(path, rows, delimiter=",", header="u,y", comments="")
    return path


def fit(path, out, updates, **reading):
    return reverie.fit(reverie.read_episodes(path, actions="u", **reading), out=out, updates=updates, **TINY)


@pytest.fixture
def fitted(tmp_path):
    fit(write(tmp_path / "rig.csv", log(0)), tmp_path / "run", 50)
    return tmp_path / "rig.csv", tmp_path / "run"


def contents(run):
    return {file: file.read_bytes() for file in run.rglob("[!.]*") if file.is_file()}


@given(st.integers(0, 50), st.integers(1, 50), st.integers(0, 50))
def test_a_stretch_is_found_where_a_log_has_grown_around_it(before, length, after):
    whole = log(0, before + length + after)
    known = Fingerprint.of(whole.part(before, before + length))
    (found,) = locate([known], [log(1, 60), whole])[known]
    assert found == Place(1, before, before + length)
    gaps = gaps_between([found], [60, len(whole)])
    assert sum(stop - start for _, start, stop in gaps) == 60 + before + after
    actions = whole.actions.copy()
    actions[before + length // 2] += 1e-3
    assert not locate([known], [replace(whole, actions=actions)])[known]


def test_rows_at_rest_are_each_found_once_and_a_mended_ending_is_a_change():
    still = Episode(observations={"y": np.zeros(61)}, actions=np.zeros(60))
    known = [Fingerprint.of(still.part(0, 30))] * 2
    assert not gaps_between(locate(known, [still])[known[0]], [60])
    assert Fingerprint.of(still) != Fingerprint.of(replace(still, terminated=True))


@pytest.mark.filterwarnings("ignore:The actions in")
def test_changed_logs_or_options_are_refused_and_change_nothing(fitted):
    path, run = fitted
    before = contents(run)
    with pytest.raises(ReverieError, match=r"not the logs .* now that shift_actions has changed"):
        fit(path, run, 100, shift_actions=1)
    for updates in (50, 100):
        with pytest.raises(ReverieError, match="1,199 of the 1,199 rows that it has had are different"):
            fit(write(path, log(0, gain=-0.3)), run, updates)
    assert contents(run) == before


def test_a_damaged_held_out_file_is_written_again(fitted):
    path, run = fitted
    (file,) = (run / "test_episodes").iterdir()
    whole = file.read_bytes()
    file.write_bytes(whole[:100])
    fit(path, run, 60)
    assert [each.read_bytes() for each in (run / "test_episodes").iterdir()] == [whole]
    assert CheckpointFolder(run / "checkpoints").latest().steps == 1199 - 180


def test_more_data_is_taken_in_and_the_best_is_chosen_again(fitted):
    path, run = fitted
    checkpoints = CheckpointFolder(run / "checkpoints")
    # No weights can match this score on the new rows, so it would stay the best for ever.
    best = checkpoints.best()
    checkpoints.rewrite(replace(best, score=-1e-9, test=best.test._replace(returns=[-1e-9])))
    write(path, log(0, 2400))
    with pytest.raises(ReverieError, match=r"1,200 new rows.*Raise updates"):
        fit(path, run, 50)
    fit(path, run, 150)
    assert [len(each) for each in reverie.read_episodes(run / "test_episodes")] == [180, 180]
    assert checkpoints.latest().steps == 2399 - 360
    ratios = [row["held_out/error_ratio"] for row in read_metrics(run / "metrics.jsonl")][1:]
    assert len(ratios) == 3 and -checkpoints.best().score == min(ratios)
