"""Playing in an environment leaves the process as the caller had it."""

import os
import random
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from rigs import Slow, Tidy, env_pool_of, random_play

from reverie.envs.borrowing import GlobalRandomness
from reverie.envs.rendering import opengl
from reverie.envs.rendering.camera import try_to_render


def episodes_of(env, **settings):
    return list(random_play(env_pool_of(env, envs=1, workers=0, **settings).batch(0, ""), 2))


class Shy(Tidy):
    def render(self):
        return np.full((16, 16, 3), 0 if os.environ.get("SDL_VIDEODRIVER") == "dummy" else 200, np.uint8)


@pytest.mark.parametrize("callers", [None, "dummy"])
def test_an_environment_that_draws_nothing_under_sdls_dummy_driver_is_seen(callers, monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    if callers:
        monkeypatch.setenv("SDL_VIDEODRIVER", callers)
    assert all(np.all(each.observations["image"] == 200) for each in episodes_of(Shy, pixels=True))
    assert os.environ.get("SDL_VIDEODRIVER") == callers


def test_a_file_imports_its_neighbours_at_any_time_and_nobody_else_can(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    for name in ("early_neighbour", "late_neighbour", "unused_neighbour"):
        (tmp_path / f"{name}.py").touch()
    (tmp_path / "lonely_rig.py").write_text(
        "import early_neighbour, toys\n"
        "class Rig(toys.Additive):\n"
        "    def step(self, action):\n"
        "        import late_neighbour\n"
        "        return super().step(action)\n"
    )
    before = list(sys.path)
    assert len(episodes_of(f"{tmp_path}/lonely_rig.py:Rig")) == 2
    assert sys.path == before
    with pytest.raises(ModuleNotFoundError):
        import unused_neighbour  # noqa: F401


def meanwhile(in_thread, here):
    """Run `here` while a thread waits in the middle of `in_thread`."""
    has_arrived, may_go = threading.Event(), threading.Event()

    def wait():
        has_arrived.set()
        may_go.wait(60)

    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(in_thread, wait)
        assert has_arrived.wait(60)
        try:
            return here()
        finally:
            may_go.set()
            result.result()


def test_filming_in_a_thread_silences_only_that_thread():
    def film(wait):
        env = Tidy(render_mode="rgb_array")
        env.render = lambda: (warnings.warn("theirs", stacklevel=1), wait())
        try_to_render(env)

    with warnings.catch_warnings(record=True, action="always") as caught:
        before = list(warnings.filters)
        meanwhile(film, lambda: warnings.warn("ours", stacklevel=1))
        assert warnings.filters == before
    assert [str(each.message) for each in caught] == ["ours"]


def test_an_environment_in_a_thread_leaves_the_global_generators_to_the_main_one():
    def step(wait):
        with GlobalRandomness():
            np.random.seed(1), random.seed(1)
            wait()

    functions = np.random.rand, random.random
    np.random.seed(5), random.seed(5)
    drawn = meanwhile(step, lambda: (np.random.rand(), functions[0](), random.random(), functions[1]()))
    numpy, python = np.random.RandomState(5), random.Random(5)
    assert drawn == (numpy.rand(), numpy.rand(), python.random(), python.random())
    assert (np.random.rand(), random.random()) == (numpy.rand(), python.random())
    assert (np.random.rand, random.random) == functions


def test_a_seed_gives_the_same_episodes_in_any_thread():
    with ThreadPoolExecutor(2) as pool:
        theirs = list(pool.map(episodes_of, [Slow, Slow]))
    for episodes in theirs:
        np.testing.assert_equal(list(map(vars, episodes)), list(map(vars, episodes_of(Slow))))


def test_a_first_draw_after_many_steps_still_follows_the_seed():
    randomness = GlobalRandomness()
    randomness.seed(3)
    for _ in range(300):
        with randomness:
            pass
    wanted = random.Random(3)
    for _ in range(2):
        with randomness:
            assert random.random() == wanted.random()


def test_macos_tries_cgl_first(monkeypatch):
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(opengl, "renders", lambda _: True)
    assert (opengl.working_backend(), opengl.working_backend(without=["cgl"])) == ("cgl", "glfw")
