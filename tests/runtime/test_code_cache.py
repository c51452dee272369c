import jax
import pytest
from jax.experimental.compilation_cache import compilation_cache

from reverie.runtime import code_cache

# JAX only warns when its cache fails.
pytestmark = pytest.mark.filterwarnings("error:Error .* persistent compilation cache")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """As in a process whose user chose no cache, but small functions are kept too."""
    fresh = {
        "jax_compilation_cache_dir": None,
        "jax_compilation_cache_max_size": -1,
        "jax_enable_compilation_cache": True,
        "jax_persistent_cache_min_compile_time_secs": 0.0,
    }
    before = dict(jax.config.values)
    for name, value in fresh.items():
        jax.config.update(name, value)
    compilation_cache.reset_cache()
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: tmp_path / "home")
    yield tmp_path / "home/compiled"
    for name in fresh:
        jax.config.update(name, before[name])
    compilation_cache.reset_cache()


def compile_one(factor):
    def scaled(value):
        return factor * value

    assert jax.jit(scaled)(1.0) == factor


def entries(folder):
    return sorted(folder.glob("jit_scaled-*-cache"))


def test_code_is_kept_and_the_callers_configuration_stays(folder):
    before = dict(jax.config.values)
    code_cache.keep_compiled_code()
    compile_one(2)
    assert len(entries(folder)) == 1
    assert jax.config.values == before


@pytest.mark.parametrize("choice", ["own", "none", "file"])
def test_the_users_choice_is_left_alone(choice, folder, tmp_path):
    if choice == "own":
        jax.config.update("jax_compilation_cache_dir", str(tmp_path / "own"))
    elif choice == "none":
        jax.config.update("jax_enable_compilation_cache", False)
    else:
        folder.parent.touch()
    code_cache.keep_compiled_code()
    compile_one(2)
    assert not folder.exists()
    assert len(entries(tmp_path / "own")) == (choice == "own")


@pytest.mark.parametrize(("is_cut", "has_time"), [(False, False), (True, False), (True, True)])
def test_a_cut_off_write_heals(is_cut, has_time, folder):
    code_cache.keep_compiled_code()
    compile_one(2)
    code_cache.keep_compiled_code()
    (entry,) = entries(folder)
    if is_cut:
        entry.write_bytes(entry.read_bytes()[:100])
    if not has_time:
        entry.with_name(entry.name.replace("-cache", "-atime")).unlink()
    code_cache.keep_compiled_code()
    compile_one(3)
    compile_one(2)
    assert len(entries(folder)) == 2
    assert entry.stat().st_size > 100
