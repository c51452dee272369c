"""Clocks, their units, gaps, and signals at their own rates."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import reverie
from reverie import ReverieError
from reverie.datasets.options import Reading
from reverie.datasets.reading import read_data

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

ROWS = np.arange(60)
U, Y = np.random.default_rng(0).uniform(-1, 1, 60), np.sin(ROWS / 5)


def log(**columns):
    return pd.DataFrame(columns | {"u": U, "y": Y})


def read(frame, **options):
    return reverie.read_episodes(frame, **{"actions": "u"} | options)


@pytest.mark.parametrize(
    ("columns", "dt"),
    [
        ({"Sekunden": ROWS / 8}, 0.125),
        ({"millis": 20 * ROWS}, 0.02),
        ({"n": ROWS, "header.seq": ROWS + 900, "stamp": 1_700_000_000_000 + 50 * ROWS}, 0.05),
        ({"Step_Time(s)": ROWS % 25, "Test_Time(s)": 100 + ROWS}, 1),
        (
            {
                "Date": np.where(ROWS < 30, "31.01.2024", "01.02.2024"),
                "Time": [f"{(23 + (30 + at) // 60) % 24}:{(30 + at) % 60:02}" for at in ROWS],
            },
            60,
        ),
        ({"datenum": 739_000 + ROWS / 96}, 900),
        (
            {
                "Date": np.array(["3/1/2024", "3/2/2024", "3/3/2024"])[ROWS // 24],
                "Time": [f"{at % 24 + 1:02}:00" for at in ROWS],
            },
            3600,
        ),
        ({"Date/Time": [f" 08/{at // 24 + 1:02}  {at % 24 + 1:02}:00:00" for at in ROWS]}, 3600),
        ({"at": [f"21.04.{at // 24 + 8:02} {at % 24:02}:00:00" for at in ROWS]}, 3600),
        ({"Year": 2023, "Month": 2 + ROWS // 48, "Day": (26 + ROWS // 24) % 28 + 1, "Hour": ROWS % 24}, 3600),
        ({"TestTime/h": ROWS // 6 / 100, "Packet number": ROWS * 5 // 2}, 6),
        ({"fs": np.where(ROWS, np.nan, 50)}, 0.02),
        ({"frame": ROWS}, None),
        ({"time": 20 * ROWS}, None),
        ({"timestamp": 1_200_000_000 + 4000 * ROWS}, None),
    ],
)
def test_a_clock_under_any_name_is_not_observed(columns, dt):
    (episode,) = read(log(**columns))
    assert (list(episode.observations), episode.dt, len(episode)) == (["y"], dt, 59)


def test_a_unit_in_doubt_is_asked_for_and_can_be_stated():
    frame = log(timestamp=5_000_000 + 20_000 * ROWS)
    assert any("--time-unit" in remark for remark in read(frame).notes.remarks)
    with pytest.raises(ReverieError, match=r"no unit.*--time-unit"):
        read(frame, resample=0.04)
    assert read(frame, time_unit="us")[0].dt == read(frame, dt=0.02)[0].dt == 0.02
    np.testing.assert_allclose(read(frame, dt=0.02, resample=0.04)[0].observations["y"], Y[::2], atol=1e-9)
    for episode in (*read(frame, time_unit="us", action_repeat=4), *read(log(), dt=0.005, action_repeat=4)):
        assert (episode.dt, episode.action_repeat, episode.steps) == (0.005, 4, 236)


def test_a_ramp_is_observed_if_named_and_a_measured_duration_always():
    frame = log(depth=2.5 * ROWS, loop_time=3 + U[::-1])
    assert list(read(frame)[0].observations) == ["loop_time", "y"]
    assert read(frame, observations="depth")[0].observations["depth"][-1] == 147.5


@pytest.mark.parametrize("rows", [(10, 30), "10:30", slice(10, -30), range(10, 30)])
def test_a_range_of_rows(rows):
    frame = log().astype(str)
    frame.loc[40, "y"] = "overload"
    np.testing.assert_array_equal(read(frame, rows=rows)[0].observations["y"], Y[10:30])


@pytest.mark.parametrize("times", [{}, {"time_s": ROWS}], ids=["no clock", "clock"])
def test_a_short_gap_is_filled_and_a_long_one_ends_the_episode(times):
    frame = log(**times)
    frame.loc[10, "y"] = frame.loc[15, "u"] = np.nan
    frame.loc[30:39, "y"] = np.nan
    with pytest.warns(UserWarning) as caught:
        before, after = read(frame)
    assert all(words in str([each.message for each in caught]) for words in ("row 10, 30", "row 15", "before row 40"))
    np.testing.assert_allclose(before.observations["y"], [*Y[:10], (Y[9] + Y[11]) / 2, *Y[11:30]])
    np.testing.assert_array_equal(before.actions[:, 0], [*U[:15], U[14], *U[16:29]])
    np.testing.assert_equal((after.observations["y"], after.actions[:, 0]), (Y[40:], U[40:-1]))


@given(
    missing=st.lists(st.tuples(st.integers(1, 190), st.integers(1, 15)), max_size=4),
    resample=st.sampled_from([None, 0.1]),
)
def test_every_step_that_is_read_lasts_one_period(missing, resample):
    kept = np.setdiff1d(np.arange(200), [row for start, count in missing for row in range(start, start + count)])
    frame = pd.DataFrame({"t": 1_700_000_000 + kept / 10, "u": np.sin(kept), "x": kept, "r": 1.0})
    with warnings.catch_warnings(action="ignore"):
        episodes = read(frame, observations="x", reward="r", resample=resample)
    for episode in episodes:
        np.testing.assert_allclose(np.diff(episode.observations["x"]), 1, atol=1e-3)
        assert episode.dt == 0.1
    seen = np.rint(np.concatenate([each.observations["x"] for each in episodes]))
    assert np.abs(seen[:, None] - kept).min(axis=1).max() <= 2 and len(np.setdiff1d(kept, seen)) <= len(missing)
    assert sum(each.total_reward for each in episodes) == pytest.approx(
        len(np.intersect1d(kept, seen)) - len(episodes), abs=1e-3
    )


@pytest.mark.parametrize(
    ("times", "dt"),
    [(ROWS // 4, 0.25), (np.round(ROWS / 30, 2), 1 / 30), (ROWS + 0.4 * U, 1), (ROWS + 0.7 * (ROWS == 20), 1)],
    ids=["coarse", "rounded", "jitter", "one late"],
)
def test_even_rows_stay_as_they_are_under_a_poor_clock(times, dt):
    (episode,) = read(log(time_s=times))
    np.testing.assert_array_equal(episode.observations["y"], Y)
    assert episode.dt == pytest.approx(dt, rel=0.02)


def test_uneven_rows_are_resampled_unless_no_period_suits_them():
    times = np.cumsum(np.where(ROWS < 30, 1.0, 1.6))
    with pytest.warns(UserWarning, match="uneven timestamps.*resampled"):
        (episode,) = read(log(time_s=times, x=times), observations="x")
    np.testing.assert_allclose(np.diff(episode.observations["x"]), episode.dt)
    with pytest.raises(ReverieError, match=r"uneven timestamps.*--resample.*--dt"):
        read(log(time_s=np.cumsum(np.exp(4 * U))))
    np.testing.assert_array_equal(read(log(time_s=np.cumsum(np.exp(4 * U))), dt=2)[0].observations["y"], Y)


def test_a_clock_that_starts_again_starts_an_episode_and_stray_rows_are_sorted():
    with pytest.warns(UserWarning, match="starts again at row 25, 50"):
        assert read(log(time_s=ROWS % 25)).lengths == [24, 24, 9]
    with pytest.warns(UserWarning, match="sorted"):
        (episode,) = read(log(time_s=ROWS).sample(frac=1, random_state=0))
    np.testing.assert_array_equal(episode.observations["y"], Y)


def test_a_slow_signal_is_interpolated_and_an_input_that_is_logged_on_change_is_held():
    frame = log(time_s=ROWS, slow=np.where(ROWS % 10, np.nan, ROWS**2)).iloc[:51]
    frame["u"] = frame["u"].where(frame.index.isin([0, 1, 3, 44]))
    (episode,) = read(frame)
    np.testing.assert_allclose(episode.observations["slow"], np.interp(ROWS[:51], ROWS[::10], ROWS[::10] ** 2))
    np.testing.assert_array_equal(episode.actions[:, 0], frame["u"].ffill()[:-1])


def test_signals_with_a_time_column_each_are_joined():
    slow = np.where(ROWS < 30, ROWS, np.nan)
    (episode,) = read(pd.DataFrame({"time u": 0.2 * slow, "u": U + 0 * slow, "time y": 0.1 * ROWS, "y": Y}))
    np.testing.assert_equal((episode.observations["y"], episode.actions[:, 0]), (Y, U[:30].repeat(2)[:-1]))


def historian(folder, rows=60, column="Value"):
    dates = pd.date_range("2024-03-01", periods=60, freq="min")[:rows]
    for name, values in {"valve": U, "level": Y, "flow": Y**2}.items():
        pd.DataFrame({"Timestamp": dates, column or name: values[:rows], "Quality": "Good"}).to_csv(
            folder / f"{name}.csv", index=False
        )


@pytest.mark.parametrize("column", ["Value", None])
def test_a_file_for_each_signal_is_joined_on_time(tmp_path, column):
    historian(tmp_path, column=column)
    (episode,) = reverie.read_episodes(tmp_path, actions="valve")
    np.testing.assert_equal(episode.observations, {"flow": Y**2, "level": Y})
    np.testing.assert_equal((episode.actions[:, 0], episode.dt), (U[:-1], 60))
    with pytest.raises(ReverieError, match=r"no column 'pump'.*flow"):
        reverie.read_episodes(tmp_path, actions="pump")


def test_joined_files_that_grow_are_read_on(tmp_path):
    historian(tmp_path, 20)
    recordings = read_data(tmp_path, Reading(("valve",)))
    historian(tmp_path, 60)
    np.testing.assert_array_equal(recordings.rescan()[0].observations["level"], Y[19:])
    assert (recordings.lengths, len(recordings.rescan())) == ([19, 40], 0)


def test_a_column_is_observed_in_every_file_or_in_none():
    steady, varied = log(x=ROWS * 0.3)[["u", "y", "x"]], log(x=U[::-1])[["u", "y", "x"]]
    assert [list(each.observations) for each in read([steady[:20], varied])] == [["y", "x"]] * 2


@pytest.mark.parametrize(
    "other",
    [{"wall_time": np.cumsum(0.02 + 0.005 * U)}, {"gps_time": ROWS // 2 * 0.2 + 0.05}, {"gps_time": ROWS // 10}],
)
def test_a_second_clock_beside_whole_columns_moves_none_of_them(other):
    (episode,) = read(log(time=ROWS / 10).assign(**other, z=2 * Y))
    np.testing.assert_equal((episode.observations, episode.dt), ({"y": Y, "z": 2 * Y}, 0.1))


@pytest.mark.parametrize(
    "sensor",
    [
        {"stamping_force": 3 * Y},
        {"t": 20 + np.cumsum(U[::-1] + 0.3)},
        {"N": np.rint(900 + 50 * np.cumsum(U[::-1] + 0.3))},
    ],
)
def test_a_sensor_that_is_named_like_a_clock_is_observed(sensor):
    assert list(read(log(time=ROWS / 10, **sensor))[0].observations) == [*sensor, "y"]


def test_files_with_one_clock_are_joined_by_row_and_repeated_times_never_overwrite(tmp_path):
    log(time_s=ROWS // 10, ambient=Y**2)[["time_s", "u", "ambient"]].to_csv(tmp_path / "in.csv", index=False)
    log(time_s=ROWS // 10)[["time_s", "y"]].to_csv(tmp_path / "out.csv", index=False)
    np.testing.assert_equal(read(tmp_path)[0].observations, {"ambient": Y**2, "y": Y})
    log(time_s=ROWS // 5)[["time_s", "y"]].to_csv(tmp_path / "out.csv", index=False)
    with pytest.raises(ReverieError, match="several rows for one time"):
        read(tmp_path)


@pytest.mark.parametrize("changes", [[0, 3], [0, 2, 4, 6, 40, 42]])
def test_a_step_that_is_logged_once_is_held_to_the_end(changes):
    assert read(log(time_s=ROWS).assign(u=np.where(np.isin(ROWS, changes), U, np.nan))).lengths == [59]


@pytest.mark.parametrize("options", [{"dt": 0.1}, {"shift_actions": -1}, {"shift_actions": 2}])
def test_no_option_leads_across_a_long_gap(options):
    steps = np.exp(2 * U) if "dt" in options else np.ones(60)
    with pytest.warns(UserWarning, match="long gap before row 30") as caught:
        _, after = read(log(time_s=np.cumsum(steps) + 9000 * (ROWS >= 30)), **options)
    assert len(caught) == 1 and set(after.actions[:, 0]) <= set(U[30:])


def test_a_filled_gap_holds_no_value_that_the_signal_cannot_have():
    angle, gear = np.ma.masked_array((0.3 * ROWS) % 6.28, ROWS == 21), np.where(ROWS == 30, np.nan, 1 + 2 * (ROWS > 30))
    with pytest.warns(UserWarning, match="is blank"):
        (episode,) = read({"u": U, "angle": angle, "gear": gear}, leaps="keep")
    assert (episode.observations["angle"][21], episode.observations["gear"][30]) == (6, 1)


def test_rows_of_several_rigs_at_each_time_are_refused():
    with pytest.raises(ReverieError, match="a row for each 'rig'"):
        read(log(time_s=ROWS // 2, rig=["A", "B"] * 30))
