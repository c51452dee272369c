import os
import sys
import zipfile
from pathlib import Path

from helpers import SMALL, run_process

ROOT = Path(__file__).parents[1]


def test_the_wheel_runs_the_main_job_outside_the_checkout(tmp_path):
    built = run_process([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT)
    assert built.returncode == 0, built.stderr
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    script = f"""
import sys
sys.modules.update(dm_control=None, shimmy=None, mujoco=None, OpenGL=None)
import reverie
reverie.train("Pendulum-v1", steps=600, out="run", **{SMALL})
print(reverie.__file__)
"""
    usual = {"PYTHONPATH": "site", "XLA_FLAGS": "", "JAX_DISABLE_MOST_OPTIMIZATIONS": "false"}
    done = run_process([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | usual)
    assert done.returncode == 0, done.stderr
    assert Path(done.stdout.strip()) == tmp_path / "site/reverie/__init__.py"
    assert "A clip of the agent" in (tmp_path / "run/report.html").read_text(encoding="utf-8")
