"""`reverie rival` on x' = x + a, where a plan's true return has a closed form."""

import json
import shutil

import numpy as np
import pytest
from helpers import latest_checkpoint
from toys import Additive

from reverie.cli.main import main
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.envs.stepping.recorder import Replayable, return_of
from reverie.envs.stepping.simulator import LocalSimulator, Order
from reverie.runs.checkpoints import CheckpointFolder
from reverie.settings import EnvSettings


class Unseeded(Additive):
    def reset(self, *, seed=None, options=None):
        return super().reset()


def test_a_true_return_starts_from_the_recorded_state_and_stops_at_the_end():
    def staged(env):
        env_spec = EnvironmentSpec.of_env(env, EnvSettings(action_repeat=2), None, from_pixels=False)
        simulator, script = LocalSimulator(env, env_spec), Replayable()
        for order in (Order(seed=3), Order(np.float32([5, -1]), 2), Order(np.float32([50, -1]), 2)):
            script.play(simulator, order)
        return (
            script,
            return_of(script, 1, np.float32([[1, -1], [0, -1], [2, -1], [99, -1]]), simulator, env_spec),
            simulator,
        )

    script, found, simulator = staged(Additive())
    assert found == pytest.approx(5 * script.outcomes[1].observation["state"][0] + 1 + 2 + 2 + 2 + 4)
    assert script.is_repeated_by(simulator)
    script, found, simulator = staged(Unseeded())
    assert np.isnan(found) and not script.is_repeated_by(simulator)


def test_a_rival_that_values_the_opposite_reverses_the_ranks(finished_run, tmp_path, capsys):
    rival = shutil.copytree(finished_run, tmp_path / "rival")
    checkpoint = latest_checkpoint(rival)
    checkpoint.arrays["model/weights/reward/network/output/weight"] *= -1
    CheckpointFolder(rival / "checkpoints").rewrite(checkpoint)
    command = ["rival", str(finished_run), str(rival), "--decisions", "1", "--candidates", "12"]
    main([*command, "--json"])
    document = json.loads(capsys.readouterr().out)
    found = {(each["judge"], each["reference"]): each for each in document["comparisons"]}
    assert [len(each["simulator"]) for each in document["decisions"]] == [12, 12]
    # Candidates that differ by less than rounding may swap places.
    assert found["rival", "own"]["rank_correlation"] < -0.98 and found["rival", "own"]["elite_overlap"] == 0
    assert found["own", "simulator"]["rank_correlation"] > 0.5
    assert found["own", "simulator"]["regret"] < found["rival", "simulator"]["regret"]
    main([*command, "--no-simulate"])
    assert "rival model      own model" in (text := capsys.readouterr().out) and "simulator" not in text
