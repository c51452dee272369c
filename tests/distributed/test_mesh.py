"""Meshes of virtual devices, and the sizes of batches and models."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import VECTOR_SPEC, latest_checkpoint, run_process, train_small

import reverie
from reverie.models.assembly import build_world_model
from reverie.presets import MODEL_SIZES
from reverie.settings import Settings
from reverie.settings.mesh import MeshPlan
from reverie.settings.options import with_values
from reverie.settings.shares import on_mesh


def on_four_devices(folder, *cases):
    variables = {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    script = Path(__file__).parents[1] / "on_four_devices.py"
    done = run_process([sys.executable, script, folder, *cases], env=os.environ | variables)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) | {"folder": folder, "said": done.stderr}


@pytest.fixture(scope="module")
def four(tmp_path_factory):
    return on_four_devices(tmp_path_factory.mktemp("four"), "one", "data", "model", "run")


def assert_agrees(alone, spread):
    assert (alone["devices"], spread["devices"]) == (1, 4)
    np.testing.assert_allclose(spread["forecast"], alone["forecast"], atol=1e-3)


@pytest.mark.parametrize("spread", ["data", "model"])
def test_forecasts_agree_with_one_device(four, spread):
    assert_agrees(four["one"], four[spread])


def test_layers_are_shared_out_with_their_moments(four):
    assert four["data"]["share"] == 1
    assert four["model"]["share"] < 0.4


@pytest.mark.slow
def test_an_ensemble_of_transformers_is_shared_out_and_agrees_with_one_device(tmp_path):
    found = on_four_devices(tmp_path, "larger", "larger, mixed")
    assert_agrees(found["larger"], found["larger, mixed"])
    assert found["larger, mixed"]["share"] < 0.6
    assert "members over model" in found["said"]


def test_a_run_from_a_mesh_goes_on_and_plays_on_one_device(four, tmp_path):
    run = shutil.copytree(four["folder"] / "run", tmp_path / "run")
    assert four["run"]["devices"] == 4
    assert "candidates over rows" in four["said"]
    before = latest_checkpoint(run).updates
    assert train_small(run, steps=280).policy().act(np.zeros(3)).shape == (2,)
    assert latest_checkpoint(run).updates > before > 0


@pytest.mark.slow
def test_replicas_wait_for_each_other_once_in_an_update(tmp_path):
    variables = {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu", "JAX_ENABLE_COMPILATION_CACHE": "false"}
    script = "import reverie; reverie.train('Pendulum-v1', observe='pixels', mesh='data=2', steps=1000, out='run')"
    variables["XLA_FLAGS"] = f"--xla_dump_to={tmp_path}"
    done = run_process([sys.executable, "-c", script], env=os.environ | variables, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    program = next(tmp_path.glob("*jit__update.cpu_after_optimizations.txt")).read_text()
    assert re.findall(r" (all-[a-z-]+|collective-permute)\(", program) == ["all-reduce"]


def resolve_settings(mesh, layout=None, **changes):
    return on_mesh(with_values(Settings(), changes), MeshPlan.checked(mesh, layout))


@pytest.mark.parametrize(
    ("size", "unit", "per", "updates"),
    [(24, "windows", "mesh", 0.6), (6, "windows", "replica", 0.15), (240, "steps", "mesh", 0.6)],
)
def test_a_batch_is_given_in_total_or_per_replica_and_in_windows_or_steps(size, unit, per, updates):
    learning = resolve_settings("data=4,model=2", batch_size=size, batch_unit=unit, batch_per=per).learning
    assert (learning.batch_size, learning.updates_per_decision) == (24, updates)


@pytest.mark.parametrize(
    ("mesh", "layout", "changes", "message"),
    [
        ("data=3", None, {}, "is 20, which does not divide among the 3 devices of the axis data.* 21"),
        ("model=3", None, {}, "hidden_size is 128, .* 3 devices"),
        ("model=2", "members=model", {"members": 5}, "members is 5, .* 2 devices"),
        ("model=2", "members=model", {}, "no members to split"),
        ("data=2", None, {"micro_batches": 4}, "10 windows do not divide into 4"),
        (None, None, {"batch_size": 25, "batch_unit": "steps"}, "25 steps, .* windows of 10"),
        ("data=2,data=2", None, {}, "each name once"),
        ("data=0", None, {}, "mesh cannot be"),
        (4, None, {}, "mesh cannot be"),
        ("gpus=2", None, {}, "Nothing is split over the axis 'gpus'"),
        ("data=2", "batch=data,units=data", {}, "both cannot use data"),
        ("data=2", "time=data", {}, "no dimension 'time'"),
        ("data=2", "batch=rows", {}, "the mesh has only data"),
        (None, "batch=data", {}, "no effect without a mesh"),
    ],
)
def test_what_does_not_fit_is_refused_with_the_numbers(mesh, layout, changes, message):
    with pytest.raises(reverie.ReverieError, match=message):
        resolve_settings(mesh, layout, **changes)


def test_the_usual_rules_split_the_layers_of_members_that_do_not_divide():
    assert resolve_settings("model=2", members=5).mesh.rules == (("units", "model"),)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mesh": "data=64,model=2"}, r"needs 128 devices, and JAX sees \d"),
        ({"coordinator": "127.0.0.1:1"}, "each need coordinator, num_processes and process_id"),
        ({"coordinator": "nowhere", "num_processes": 2, "process_id": 0}, "host and a port"),
        ({"coordinator": "127.0.0.1:1", "num_processes": 2, "process_id": 2}, "below 2"),
        ({"coordinator": "127.0.0.1:1", "num_processes": 2, "process_id": 0, "mesh": "data=3"}, "among 2 processes"),
        ({"micro_batches": 3}, "4 windows do not divide into 3"),
        ({"cell": "transformer", "heads": 3}, "does not divide among 3 heads"),
        ({"cell": "transformer", "context": 9}, "cannot teach a context of 9"),
        ({"cell": "rssm", "model_size": "3m"}, "model_size is for the transformer"),
    ],
)
def test_a_refusal_leaves_no_run(options, message, tmp_path):
    with pytest.raises(reverie.ReverieError, match=message):
        train_small(tmp_path / "run", steps=10, **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", MODEL_SIZES)
def test_a_model_size_has_about_as_many_parameters_as_it_says(name, monkeypatch):
    monkeypatch.setattr("reverie.nn.layers.glorot_uniform", lambda _, shape, scale: jax.numpy.zeros(shape))
    settings = with_values(Settings(), MODEL_SIZES[name] | {"context": 10})
    networks = jax.eval_shape(lambda: build_world_model(np.random.default_rng(0), VECTOR_SPEC, settings).networks)
    assert sum(each.size for each in jax.tree.leaves(networks)) == pytest.approx(1e6 * int(name[:-1]), rel=0.1)
