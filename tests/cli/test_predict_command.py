import json
from dataclasses import asdict

import numpy as np
import pytest
from PIL import Image

import reverie
from reverie.cli import predict
from reverie.cli.data_sets import named_paths, read_like_fit, typed_flags
from reverie.datasets.options import Reading
from reverie.errors import ReverieError
from reverie.evaluation.backtest import Backtest, Compared, window_sizes, window_starts
from reverie.inference.surprise import Surprises
from reverie.report.forecast_files import save_backtest


@pytest.mark.parametrize(
    ("lengths", "given", "sizes"),
    [
        ([1023], (None, None), (10, 50)),
        ([1023], (None, 1020), (4, 1020)),
        ([1023], (1000, None), (1000, 24)),
        ([1], (None, None), (1, 1)),
        ([8, 8, 500], (None, None), (3, 6)),
        ([8, 8, 500], (None, 100), (10, 100)),
    ],
)
def test_only_defaults_shrink(lengths, given, sizes):
    assert window_sizes({"log": lengths}, *given) == sizes


def test_windows_that_do_not_fit_are_refused():
    with pytest.raises(ReverieError, match="need 11 rows, but the longest episode of short has 10"):
        window_sizes({"long": [99], "short": [9]}, 5, 6)


def test_windows_are_evenly_spaced_over_the_episodes_that_hold_one():
    assert window_starts([4, 1, 3], 4, 9).tolist() == [[0, 0], [0, 1], [2, 0]]
    assert window_starts([103], 4, 3).tolist() == [[0, 0], [0, 50], [0, 100]]


def test_errors_are_by_horizon_and_never_nan():
    target = np.array([[[1.0, 1], [2, 2]]])
    mean = target + np.array([[[3, 3], [0, np.inf]]])
    scores = Compared(np.array([[[9.0, 9], [0, 0]]]), target, mean, mean, mean[:0]).to_json()
    assert scores["rmse_by_horizon"] == [3, None] and scores["rmse_by_dimension"] == [4.5**0.5, None]
    assert scores["last_value_rmse_by_horizon"] == [1, 2] and scores["last_value_rmse"] == 2.5**0.5


def test_pictures_get_a_clip_with_the_truth_above_the_forecast(tmp_path):
    frames = np.full((1, 2, 8, 8, 1), 255, np.uint8)
    camera = Compared(frames[:, :1], frames, 0.0 * frames, 0.0 * frames, frames[:0])
    files = save_backtest(
        Backtest(np.zeros((1, 2), int), {"$\\cam": camera}, None),
        Surprises([np.ones((1, 1))], ["a"], None),
        tmp_path,
        "log",
        None,
    )
    with Image.open(files[-1]) as clip:
        clip.seek(1)
        assert np.asarray(clip.convert("L"))[[0, -1], 0].tolist() == [255, 0]


def test_data_sets_are_named(tmp_path):
    (odd := tmp_path / "gain=2.csv").touch()
    assert list(named_paths(["hot=a/b.csv", "logs/cold.csv", str(odd)])) == ["hot", "cold", "gain_2"]
    for words, complaint in ((["a/log.csv", "b/log.csv"], "Two data sets"), (["../up=log.csv"], "neither a path")):
        with pytest.raises(ReverieError, match=complaint):
            named_paths(words)


def test_reading_follows_the_fit_until_a_flag_replaces_it(tmp_path, finished_run):
    (log := tmp_path / "log.csv").write_text("u,v,y,z\n" + "".join(f"{n},{-n},{n * n},1\n" for n in range(6)))
    fitted = asdict(Reading(actions=("u",), observations=("y", "v"), shift_actions=1))
    assert read_like_fit([log], fitted, {})[0].actions[:2, 0].tolist() == [1, 2]
    flags = typed_flags(Reading(actions=("v",)), ["--actions", "v", "--shift-actions=0"])
    episode = read_like_fit([log], fitted, flags)[0]
    assert episode.actions[:2, 0].tolist() == [0, -1] and list(episode.observations) == ["y"]
    assert len(read_like_fit([finished_run], fitted, {})) == 20


def test_the_command_saves_and_scores_what_the_agent_forecasts(run_copy, capsys):
    predict.run([str(run_copy), f"own={run_copy}", "--context", "2", "--samples", "2", "--json"])
    document, episodes = json.loads(capsys.readouterr().out), reverie.read_episodes(run_copy)
    result, states = document["data_sets"]["own"], np.stack([each.observations["state"] for each in episodes])
    assert (document["context"], document["horizon"], result["windows"]) == (2, 1, 20)
    with np.load(run_copy / "forecasts" / "own.npz") as saved:
        mean, samples = saved["observations/state/mean"], saved["observations/state/samples"]
        np.testing.assert_allclose(saved["observations/state/target"], states[:, 2:], rtol=1e-6)
        np.testing.assert_allclose(saved["reward/target"][:, 0], [each.rewards[1] for each in episodes], rtol=1e-6)
    assert samples.shape == (20, 2, 1, 3)
    scores = result["observations"]["state"]
    assert scores["rmse"] == pytest.approx(np.sqrt(np.mean((mean - states[:, 2:]) ** 2)), 1e-4)
    assert scores["last_value_rmse"] == pytest.approx(np.sqrt(np.mean((states[:, 1] - states[:, 2]) ** 2)), 1e-4)
    alone = reverie.load(run_copy).predict(states[7, :2], episodes[7].actions[:1], episodes[7].actions[1:])
    np.testing.assert_allclose(mean[7], alone.observations["state"], rtol=1e-3, atol=1e-2)
    with pytest.raises(ReverieError, match="holds the episodes of run"):
        predict.run([str(run_copy), str(run_copy), "--out", str(run_copy / "episodes")])
