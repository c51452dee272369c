"""`reverie report RUN RUN...`."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from reverie.cli.main import main
from reverie.report.comparison import Curve, Group, group_runs
from reverie.runs.config import RunConfig
from reverie.runs.folder import RunFolder
from reverie.settings.options import with_values


@pytest.fixture
def made(finished_run, tmp_path):
    """A run whose return is `level` plus a hundredth of the step."""

    def make(name, seed, level=0.0, steps=1000, **changes):
        folder = RunFolder(shutil.copytree(finished_run, tmp_path / name))
        stored = RunConfig.read(folder.settings)
        replace(stored, seed=seed, settings=with_values(stored.settings, changes)).write(folder.settings)
        rows = [
            {
                "step": step,
                "episodes": step // 10,
                "updates": 0,
                "seconds": step / 5,
                "train/return": level + step / 100,
            }
            for step in range(10, steps + 1, 10)
        ]
        folder.metrics.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return Curve.of(name, folder)

    return make


def test_seeds_are_grouped_and_labels_say_what_differs(made):
    curves = [made("a", 0), made("b", 1, keep_checkpoints=9), made("c", 0, horizon=5)]
    (groups,) = group_runs(curves).values()
    found = {group.label: [curve.name for curve in group.runs] for group in groups}
    assert found == {"fast, horizon 3": ["a", "b"], "fast, horizon 5": ["c"]}


@pytest.mark.parametrize(("axis", "steps_per_unit"), [("step", 1), ("seconds", 5)])
def test_the_band_is_students_interval_as_far_as_the_shortest_run(made, axis, steps_per_unit):
    ((group,),) = group_runs([made("a", 0, 1.0), made("b", 1, 2.0, steps=2000), made("c", 2, 3.0)]).values()
    places, mean, (low, high) = group.band(axis)
    assert places[-1] * steps_per_unit == 1000
    np.testing.assert_allclose(mean[1:-1], 2 + places[1:-1] * steps_per_unit / 100, atol=1e-6)
    np.testing.assert_allclose((high - low)[1:-1] / 2, 4.303 / np.sqrt(3), rtol=1e-3)


def test_the_page_keeps_names_as_text_and_counts_a_run_once(made, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made("<b>a", 0), made("b", 1), made("idle", 2, steps=0)
    main(["report", "<b>a", "b", "b/", "idle"])
    page = (tmp_path / "comparison.html").read_text()
    assert "3 runs compared" in page
    assert "No episode has ended yet in idle" in page
    assert "&lt;b&gt;a" in page
    assert "<b>a" not in page


@pytest.mark.parametrize(
    ("words", "message"), [("a missing", "missing"), ("a a --out a", "no page"), ("a a --probe a", "one run's own")]
)
def test_mistakes_are_one_line(made, tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    made("a", 0)
    with pytest.raises(SystemExit):
        main(["report", *words.split()])
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_runs_of_one_seed_or_with_other_data_are_never_seeds_of_a_group(made):
    (groups,) = group_runs([made("a", 0), made("b", 0), replace(made("c", 1), prefill_episodes=3)]).values()
    assert [len(group.runs) for group in groups] == [1, 1, 1]
    assert len({group.label for group in groups}) == 3


@pytest.mark.parametrize("steps", [10, 1000])
def test_runs_that_do_not_overlap_still_have_a_mean(made, steps):
    late = made("late", 1, 5.0)
    group = Group("", [made("early", 0, steps=steps), replace(late, seconds=late.seconds + 1e9)])
    places, mean, _ = group.band("seconds")
    assert places[-1] == steps / 5
    assert mean[-1] == pytest.approx((steps / 100 + 5.1) / 2, abs=0.1)
