"""No command replaces or hides a file that Reverie did not write."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import reverie
from reverie import ReverieError
from reverie.cli import export, fewshot, fit, predict, report, rival
from reverie.evaluation.backtest import Backtest, Compared
from reverie.inference.snapshot import Snapshot
from reverie.inference.surprise import Surprises
from reverie.report import forecast_files
from reverie.runs.folder import RunFolder

TABLE = "u,y\n" + "".join(f"{row % 3},{row % 7 * 0.5}\n" for row in range(40))


@pytest.fixture
def runs(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).parents[1] / "released/format-1.zip", tmp_path / "runs")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "runs"


class Loaded(Exception):
    pass


@pytest.fixture
def no_loading(monkeypatch):
    def load(_, which=None):
        raise Loaded(which)

    monkeypatch.setattr(Snapshot, "load", load)


@pytest.fixture
def save_forecast(monkeypatch):
    monkeypatch.setattr(forecast_files, "_plot", lambda *_: b"plot")
    monkeypatch.setattr(forecast_files, "_surprise_plot", lambda *_: b"surprise")

    def save(folder, value=0.0):
        rows = np.full((1, 2, 1), value)
        result = Backtest(np.zeros((1, 2), int), {"y": Compared(rows, rows, rows, rows, rows[:0])}, None)
        return forecast_files.save_backtest(result, Surprises([np.ones((1, 1))], ["y"], None), folder, "rig", None)

    return save


def put(name, text="mine"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def forget(folder):
    """As the first release left it, or a copy without hidden files."""
    for file in Path(folder).glob(".*"):
        file.unlink()


@pytest.mark.parametrize(
    ("command", "arguments", "name"),
    [
        *(
            (predict, "runs/readings rig=runs/readings --out lab", f"lab/rig.{suffix}")
            for suffix in ("npz", "png", "surprise.png")
        ),
        (predict, "runs/pictures rig=runs/pictures --out lab", "lab/rig.gif"),
        (predict, "runs/readings rig=runs/readings", "runs/readings/forecasts/rig.png"),
        *((export, "runs/ppo --out lab", f"lab/policy{end}") for end in (".onnx", ".onnx.json", "_onnx.py")),
        (export, "runs/ppo --out lab/own.stablehlo", "lab/own.stablehlo"),
        (report, "runs/ppo runs/rainbow", "comparison.html"),
        (report, "runs/ppo", "runs/ppo/report.html"),
    ],
)
def test_a_users_file_is_refused_before_the_work(command, arguments, name, runs, no_loading):
    put(name)
    before = contents(".")
    with pytest.raises(ReverieError, match=f"{Path(name).name} would be replaced"):
        command.run(arguments.split())
    assert contents(".") == before


@pytest.mark.parametrize("is_listed", [True, False])
def test_a_forecast_replaces_an_earlier_one_until_that_is_edited(is_listed, save_forecast, tmp_path):
    save_forecast(tmp_path)
    if not is_listed:
        forget(tmp_path)
    arrays, plot, _ = save_forecast(tmp_path, 7.0)
    with np.load(arrays) as saved:
        assert saved["observations/y/mean"].max() == 7
    plot.write_bytes(b"annotated")
    with pytest.raises(ReverieError, match="edited"):
        save_forecast(tmp_path)
    assert plot.read_bytes() == b"annotated"


@pytest.mark.parametrize("is_listed", [True, False])
def test_forecasts_among_logs_neither_hide_nor_join_them(is_listed, save_forecast, tmp_path):
    put(tmp_path / "monday/rig.csv", TABLE)
    save_forecast(tmp_path)
    save_forecast(tmp_path / "monday")
    if not is_listed:
        forget(tmp_path)
    assert reverie.read_episodes(tmp_path, actions=["u"]).lengths == [39]


def test_an_export_replaces_an_earlier_one_until_that_is_edited(runs):
    export.run(["runs/ppo"])
    forget("runs/ppo/export")
    export.run(["runs/ppo"])
    export.run(["runs/ppo"])
    put("runs/ppo/export/policy_onnx.py")
    with pytest.raises(ReverieError, match=r"policy_onnx\.py would be replaced"):
        export.run(["runs/ppo"])


def test_a_comparison_replaces_an_earlier_one(runs, monkeypatch):
    monkeypatch.setattr("reverie.report.comparison._curves", lambda _: b"")
    report.run(["runs/ppo", "runs/rainbow"])
    forget(".")
    report.run(["runs/ppo", "runs/rainbow", "runs/meld"])
    assert "3 runs compared" in Path("comparison.html").read_text()


@pytest.mark.parametrize("name", ["rig.csv", "rig.txt", "monday/rig.dat"])
def test_a_run_is_not_started_among_logs(name, runs, monkeypatch):
    monkeypatch.setattr("reverie.training.parts.Learner", None)
    put(f"logs/{name}", TABLE)
    before = contents("logs")
    with pytest.raises(ReverieError, match="would hide them"):
        fit.run(["logs", "--actions", "u", "--out", "logs", "--updates", "1"])
    assert contents("logs") == before


@pytest.mark.parametrize("name", [".lock", "given_episodes/notes", "report.html"])
def test_a_run_is_not_started_over_other_files(name, tmp_path):
    put(tmp_path / name)
    with pytest.raises(ReverieError, match="Choose another out"), RunFolder(tmp_path).locked():
        pass
    assert contents(tmp_path) == {tmp_path / name: b"mine"}


def test_a_run_may_start_beside_scripts_and_notes(tmp_path):
    put(tmp_path / "job.sh", "sleep 1\nreverie train X --steps 100 --seed 2\n")
    put(tmp_path / "notes.txt", "Tried 3 seeds on 2 cores.\nThen 4 on 8.\n")
    with RunFolder(tmp_path).locked():
        RunFolder(tmp_path).check_is_unused()


def test_a_run_called_episodes_does_not_hide_the_logs_beside_it(runs):
    put("logs/monday/rig.csv", TABLE)
    shutil.move(runs / "fit", "logs/episodes")
    assert reverie.read_episodes("logs", actions=["u"]).lengths == [39]


def test_a_few_shot_learner_is_refused_before_its_pictures_are_read(runs):
    put("lab/checkpoints")
    with pytest.raises(ReverieError, match="holds checkpoints"):
        fewshot.run(["train", "absent", "--out", "lab"])


@pytest.mark.parametrize(
    ("command", "arguments"),
    [(export, "runs/ppo"), (predict, "runs/fit runs/fit"), (report, "runs/ppo"), (rival, "runs/fit runs/fit")],
)
def test_a_command_takes_a_checkpoint(command, arguments, runs, no_loading):
    for flag, which in (("", None), ("--checkpoint best", "best"), ("--checkpoint 2e3", 2000)):
        with pytest.raises(Loaded) as loaded:
            command.run(f"{arguments} {flag}".split())
        assert loaded.value.args == (which,)
    with pytest.raises(ReverieError, match="Give latest, best or a step"):
        command.run([*arguments.split(), "--checkpoint", "newest"])


def test_an_export_that_jax_no_longer_loads_names_the_version_that_does(runs, monkeypatch):
    import jax

    from reverie.export import example

    def expired(_):
        raise ValueError("The module is too old.\nSee the guide.")

    export.run(["runs/ppo", "--out", "policy.stablehlo"])
    date = json.loads(Path("policy.stablehlo.json").read_text())["exported_on"]
    monkeypatch.setattr(jax.export, "deserialize", expired)
    monkeypatch.setattr(example.Policy.__init__, "__defaults__", ("policy.stablehlo",))
    with pytest.raises(SystemExit) as leaving:
        example.main()
    (line,) = leaving.value.code.splitlines()
    assert all(part in line for part in ("too old", f"jax=={jax.__version__}", date))
