from types import SimpleNamespace

import pytest

from reverie.training import code_cache


@pytest.mark.parametrize(
    ("own", "enabled", "home", "is_kept"),
    [
        (None, True, "home", True),
        ("own", True, "home", False),
        (None, False, "home", False),
        (None, True, "file", False),
    ],
)
def test_compiled_code_is_kept_unless_the_user_chose_otherwise(own, enabled, home, is_kept, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    values, folders = {"jax_compilation_cache_dir": own, "jax_enable_compilation_cache": enabled}, []
    values["jax_compilation_cache_max_size"] = 7
    monkeypatch.setattr(
        code_cache, "jax", SimpleNamespace(config=SimpleNamespace(values=values, update=values.__setitem__))
    )
    monkeypatch.setattr(
        code_cache, "compilation_cache", SimpleNamespace(set_cache_dir=folders.append, reset_cache=list)
    )
    monkeypatch.setattr(code_cache.platformdirs, "user_cache_path", lambda *_, **__: tmp_path / home)
    code_cache.keep_compiled_code()
    assert folders == [str(tmp_path / "home/compiled")] * is_kept
    assert values["jax_compilation_cache_max_size"] == 7
