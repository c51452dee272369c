import gc
import itertools
import os
import tempfile
from importlib.metadata import version
from pathlib import Path

import hypothesis
import pytest

hypothesis.settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
hypothesis.settings.load_profile("quick")

# Workers and child processes inherit these. Most tests train the same small agent, and share its compiled code.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="reverie-tests-")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = _cache.name
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
# On a GPU, the processes must share its memory, and closed forms are met only in whole precision.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")
# Each worker has one core, and further threads of BLAS would only spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# Tiny models spend their time compiling, so XLA hardly optimises here. test_package.py runs with its defaults.
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "true"
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.3"
os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"
_flags = ["--xla_backend_optimization_level=1", "--xla_llvm_disable_expensive_passes=true"]
if version("jaxlib").startswith("0.10."):
    _flags += ["--xla_cpu_use_fusion_emitters=false", "--xla_cpu_parallel_codegen_split_count=1"]
    _llvm = "-fast-isel -optimize-regalloc=false -regalloc=fast -disable-lsr -enable-misched=false"
    _llvm += " -force-vector-interleave=1 -enable-epilogue-vectorization=false xla_cpu_disable_loop_unrolling"
    _flags.append(f"--xla_backend_extra_options={_llvm.replace(' ', ',')}")
os.environ.setdefault("XLA_FLAGS", " ".join(_flags))

# Traced programs pile up in the workers, and each full collection would walk them all.
gc.set_threshold(50_000, 20, 100)


def pytest_addoption(parser):
    parser.addoption("--seed", type=int, default=0, help="The seed that the tests of learning train with.")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Before any fixture is made."""
    import jax

    import reverie
    from reverie.presets import PRESETS

    for preset, recipe in itertools.product(("fast", "ensemble", "explore"), ("direct-logs", "direct-noisy-logs")):
        PRESETS[preset].recipes[recipe]["identify"] = "never" if item.get_closest_marker("neural") else "auto"
    learns = item.get_closest_marker("learns")
    jax.config.update("jax_disable_most_optimizations", not learns)
    if seed := item.config.getoption("--seed"):
        for function in (reverie.train, reverie.fit, reverie.fewshot.train):
            function.__kwdefaults__["seed"] = seed if learns else 0


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory):
    """A short run on x' = x + a. Tests that change it take `run_copy`."""
    import jax
    from helpers import train_small

    # Tests repeat this run bit for bit, so it is compiled as theirs are, even if a test of learning asks for it first.
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    run = train_small(tmp_path_factory.mktemp("finished") / "run", steps=140).run
    jax.config.update("jax_disable_most_optimizations", before)
    return run


@pytest.fixture
def run_copy(finished_run, tmp_path):
    import shutil

    return shutil.copytree(finished_run, tmp_path / "run")


@pytest.fixture(autouse=True)
def _shared_run_stays_as_it_is(request):
    """Otherwise a test would pass or fail by which others share its worker."""
    run = request.getfixturevalue("finished_run") if "finished_run" in request.fixturenames else None

    def files():
        return {path: path.stat().st_mtime_ns for path in run.rglob("*")} if run else {}

    before = files()
    yield
    assert files() == before, "This test changes the shared run. Take run_copy."


def _leave_reports_empty(monkeypatch):
    """A trained run is then calibrated only when it first forecasts."""
    from reverie.evaluation.calibration import needs_calibration

    def only_fits(snapshot):
        return snapshot.agent.settings.learns_from == "logs" and needs_calibration(snapshot)

    monkeypatch.setattr("reverie.training.finishing.needs_calibration", only_fits)
    monkeypatch.setattr("reverie.report.building.write_report", lambda snapshot: snapshot.folder.report.touch())


@pytest.fixture(autouse=True)
def _empty_reports(request, monkeypatch):
    """A report takes seconds. Real ones come from test_report.py, from shared fixtures and from child processes."""
    if request.path.name != "test_report.py":
        _leave_reports_empty(monkeypatch)


@pytest.fixture(scope="module")
def no_reports():
    """For a module's own fixtures."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        _leave_reports_empty(monkeypatch)
        yield
