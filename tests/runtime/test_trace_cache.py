import os
import shutil
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import VECTOR_SPEC, learned_arrays, run_process, train_command

import reverie
from reverie.agents import AGENTS
from reverie.runtime import trace_cache
from reverie.settings import Settings
from reverie.settings.options import with_values

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="Traces are kept only for the CPU.")


@pytest.fixture
def traced(tmp_path, monkeypatch):
    """Scales a state by the discount, as a new process would. It gives the result, and whether that was traced."""
    monkeypatch.setattr(trace_cache, "own_folder", lambda: tmp_path)
    monkeypatch.setattr(trace_cache, "source_stamp", lambda: "first")

    def call(state=(1.0, 2.0), **changes):
        agent, calls = AGENTS["guided"](VECTOR_SPEC, with_values(Settings(), {"discount": 0.5} | changes)), []

        def scaled(agent, state):
            calls.append(agent)
            return jax.tree.map(lambda each: agent.settings.actor_critic.discount * each, state), {"count": len(state)}

        return jax.jit(lambda state: trace_cache.call_traced(scaled, agent, state, like=(state, None)))(state), bool(
            calls
        )

    return call


def test_a_trace_serves_runs_that_step_and_test_at_other_intervals(traced):
    assert traced() == (((0.5, 1.0), {"count": 2}), True)
    assert traced(test_every=7, action_repeat=3, episode_steps=50) == (((0.5, 1.0), {"count": 2}), False)


def test_whatever_could_change_the_result_is_traced_anew(traced, monkeypatch):
    traced()
    assert traced(discount=0.25) == (((0.25, 0.5), {"count": 2}), True)
    assert traced(state=[1.0, 2.0]) == (([0.5, 1.0], {"count": 2}), True)
    assert traced(state=(np.ones(1), 2.0))[1]
    monkeypatch.setattr(trace_cache, "version", lambda _: "newer")
    assert traced()[1]
    monkeypatch.setattr(trace_cache, "source_stamp", lambda: "second")
    assert traced()[1]


def test_a_users_code_is_always_traced(traced, monkeypatch, tmp_path):
    traced(cell="toys:Cell")
    monkeypatch.setattr(trace_cache, "source_stamp", lambda: "")
    traced()
    assert not list(tmp_path.iterdir())


def test_a_damaged_trace_is_replaced_and_old_ones_go(traced, tmp_path, monkeypatch):
    traced()
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-9])
    assert traced() == (((0.5, 1.0), {"count": 2}), True)
    assert not traced()[1]
    os.utime(path, (0, 0))
    monkeypatch.setattr(trace_cache, "_MOST_TRACES", 1)
    traced(discount=0.25)
    assert len(list(tmp_path.iterdir())) == 1
    assert not path.exists()


def test_only_the_command_stamps_the_source_and_an_edit_changes_the_stamp(tmp_path):
    shutil.copytree(Path(reverie.__file__).parent, tmp_path / "reverie", ignore=shutil.ignore_patterns("*.pyc"))

    def stamp(arguments):
        script = "from reverie.cli.main import main; from reverie.runtime.source_stamp import source_stamp; "
        done = run_process(
            [sys.executable, "-c", f"{script}main({arguments}); print(repr(source_stamp()))"], cwd=tmp_path
        )
        return done.stdout.splitlines()[-1]

    assert stamp("['--version']") == "''"
    first = stamp("")
    (tmp_path / "reverie/.#api.py").symlink_to("nowhere")
    assert first == stamp("")
    (tmp_path / "reverie/nn/layers.py").touch()
    assert first != stamp("")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has XDG_CACHE_HOME.")
def test_the_command_compiles_once_and_learns_the_same_from_a_stored_trace(tmp_path):
    variables = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    variables |= {"XDG_CACHE_HOME": str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    for name in ("cold", "warm"):
        done = run_process(train_command(tmp_path / name, "--test-every", 0, "--steps", 200), env=variables)
        assert done.returncode == 0, done.stderr
        counts = [len(list(tmp_path.glob(f"reverie/compiled/{each}"))) for each in ("*.trace", "jit__update-*-cache")]
        assert counts == [2, 1]
    np.testing.assert_equal(learned_arrays(tmp_path / "warm"), learned_arrays(tmp_path / "cold"))
