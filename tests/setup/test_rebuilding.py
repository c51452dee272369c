"""A run's files may name the user's own environment, but cannot make Reverie run other code."""

import json
import subprocess
import sys

import pytest

import reverie
from reverie import ReverieError
from reverie.cli.main import main

MODULE = "import gymnasium\n\ndef make():\n    return gymnasium.make('Pendulum-v1')\n"


def name_environment(run, env_id, **kwargs):
    file = run / "settings.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"env_id": env_id, "env_kwargs": kwargs}))


@pytest.mark.parametrize("env_id", ["subprocess:run", f"{subprocess.__file__}:run", "numpy:save", "pytest.__main__:x"])
def test_a_librarys_function_is_not_called(run_copy, env_id, capsys):
    name_environment(run_copy, env_id)
    with pytest.raises(ReverieError, match="allow_code"):
        reverie.make_env(run_copy)
    with pytest.raises(SystemExit):
        main(["eval", str(run_copy)])
    assert "--allow-code" in capsys.readouterr().err


@pytest.mark.parametrize("form", ["file", "module", "link"])
@pytest.mark.parametrize("place", ["site-packages", "dist-packages", "target"])
def test_a_library_is_one_wherever_it_is_installed(run_copy, place, form, tmp_path_factory, monkeypatch):
    (folder := tmp_path_factory.mktemp("elsewhere") / place).mkdir()
    ((folder.parent if form == "link" else folder) / "installed.py").write_text(MODULE)
    if form == "link":
        (folder / "installed.py").symlink_to(folder.parent / "installed.py")
    if place == "target":
        (folder / "installed-1.0.dist-info").mkdir()
    monkeypatch.syspath_prepend(folder)
    name_environment(run_copy, f"{folder}/installed.py:make" if form == "file" else "installed:make")
    with pytest.raises(ReverieError, match="allow_code"):
        reverie.make_env(run_copy)
    sys.modules.pop("installed", None)


@pytest.mark.parametrize("as_file", [True, False])
def test_code_that_came_with_the_run_needs_permission(run_copy, as_file, monkeypatch):
    (run_copy / "came_along.py").write_text(MODULE)
    monkeypatch.syspath_prepend(run_copy)
    name_environment(run_copy, f"{run_copy}/came_along.py:make" if as_file else "came_along:make")
    with pytest.raises(ReverieError, match="allow_code"):
        reverie.make_env(run_copy)
    assert "came_along" not in sys.modules
    assert reverie.make_env(run_copy, allow_code=True).spec.id == "Pendulum-v1"
    del sys.modules["came_along"]


@pytest.mark.parametrize("env_id", ["{}/beside.py:make", "gymnasium.envs.classic_control:PendulumEnv"])
def test_the_users_own_file_and_an_installed_environment_need_none(run_copy, env_id, tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    (folder / "beside.py").write_text(MODULE)
    name_environment(run_copy, env_id.format(folder))
    assert reverie.make_env(run_copy).observation_space.shape == (3,)
    sys.modules.pop("beside", None)
