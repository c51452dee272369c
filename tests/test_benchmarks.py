"""The benchmarks take hours, so this checks only that they load, and that their stored results still belong to them."""

import ast
import importlib
import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
DRIVERS = ROOT / "benchmarks/peers/drivers"


@pytest.fixture
def command(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    return importlib.import_module("benchmarks.__main__")


def test_every_module_imports_and_every_benchmark_is_listed(command):
    paths = [path for path in ROOT.glob("benchmarks/*/*.py") if path.stem != "__init__"]
    modules = {f"{path.parent.name}.{path.stem}" for path in paths}
    runnable = {name for name in modules if {"jobs", "main"} & set(dir(importlib.import_module(f"benchmarks.{name}")))}
    assert runnable == set(command.MODULES.values())
    listing = subprocess.check_output([sys.executable, "-m", "benchmarks"], cwd=ROOT, text=True)
    assert re.findall(r"^  (\S+) +\S.*\.$", listing, re.MULTILINE) == list(command.MODULES)


def test_every_benchmark_has_help(command, capsys):
    for name, module in command.MODULES.items():
        with pytest.raises(SystemExit) as ended:
            command.main([name, "--help"])
        assert ended.value.code == 0
        text = capsys.readouterr().out
        assert command.summary(module)[:30] in text
        assert name == "clip" or "List the measurements" in text


def test_every_stored_result_can_be_measured_again(command):
    for path in ROOT.glob("benchmarks/results/*/*.json"):
        jobs = importlib.import_module(f"benchmarks.{path.parent.name}.{path.stem}").jobs
        parameters, stored = inspect.signature(jobs).parameters, json.loads(path.read_text())
        arguments = {"data": Path("data")} if "data" in parameters else {}
        known = set(jobs(**arguments))
        if "seeds" in parameters:
            known |= set(jobs(**arguments, seeds=tuple(range(20, 26))))
        if {"seeds", "minutes"} <= parameters.keys():
            for minutes in {each.get("minutes_allowed") for each in stored.values()} - {None}:
                known |= set(jobs(**arguments, seeds=tuple(range(20, 26)), minutes=minutes))
        assert stored.keys() <= known, path


def test_a_result_is_measured_once_unless_asked_again(command, tmp_path, monkeypatch):
    answers, results = iter(range(3)), tmp_path / "results.json"
    monkeypatch.setattr("benchmarks.common.machine._gflops", lambda: 1.0)
    monkeypatch.setattr("benchmarks.models.last_layer.measure", lambda *_: {"answer": next(answers)})

    def answer(*flags):
        command.main(["last-layer", "--only", "sgld", "--seeds", "1", "--results", str(results), *flags])
        (result,) = json.loads(results.read_text()).values()
        return result["answer"]

    assert [answer(), answer(), answer("--again", "--dry-run"), answer("--again")] == [0, 0, 0, 1]
    with pytest.raises(SystemExit, match="No measurement's name holds 'nothing'"):
        answer("--only", "nothing")


def test_the_peers_drivers_need_neither_reverie_nor_the_benchmarks():
    for path in set(DRIVERS.glob("*.py")) - {DRIVERS / "reverie_policy.py"}:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not re.match(r"(import|from) (reverie|benchmarks|\.)", ast.unparse(node)), path


def test_the_screen_compares_a_variant_with_the_defaults_of_equal_minutes(command):
    runs = {"defaults, 4": (0.2, 0.4, 0.5), "--lessons 2, 4": (0.3, 0.5, 0.8), "defaults, 1": (0, 0, 0)}
    saved = {
        f"{variant} minutes: {run}": {"normalised": score}
        for variant, scores in runs.items()
        for run, score in zip(("a, seed 1", "a, seed 2", "b, seed 1"), scores, strict=True)
    }
    # Student's t has its 95% point at 6.314 with one degree of freedom.
    assert importlib.import_module("benchmarks.control.screen").summary(saved)[:3] == [
        "defaults, 4 minutes: 0.40 ± 0.63 on 2 tasks",
        "--lessons 2, 4 minutes: 0.60 ± 1.26 on 2 tasks",
        "  less the defaults: 0.20 ± 0.63 on 2 tasks",
    ]
