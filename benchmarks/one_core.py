"""One decision from pixels, with the planner and with the policy alone. `presets.py` runs this on one core."""

import json
import sys
from dataclasses import replace
from typing import Any

import machine
import numpy as np
from drivers.timing import milliseconds

from reverie.agents import AGENTS, Agent
from reverie.core import Controls, Input, Spec
from reverie.presets import preset_named
from reverie.runtime import compiled
from reverie.settings import Settings
from reverie.settings.options import with_values

# As many as walker and cheetah have, the most among the six tasks.
ACTIONS = 6
MOST_REFERENCE_MS = {"planner": 10, "policy": 1}
REFERENCE_CORE_GFLOPS = machine.REFERENCE_GFLOPS / 2


def main(preset: str) -> None:
    settings, hardware = settings_of(preset), machine.describe()
    ways = {"planner": settings, "policy": replace(settings, planner=replace(settings.planner, planner="policy"))}
    result: dict[str, Any] = {}
    for way, chosen in ways.items():
        real = decision_milliseconds(agent_for(chosen, ACTIONS))
        reference = round(real * hardware["gflops"] / REFERENCE_CORE_GFLOPS, 3)
        result[way] = {"ms": real, "reference_ms": reference, "target_reference_ms": MOST_REFERENCE_MS[way]}
    meets = all(each["reference_ms"] < each["target_reference_ms"] for each in result.values())
    facts = {"actions": ACTIONS, "cores": hardware["cores"], "gflops": hardware["gflops"], "meets_targets": meets}
    print(json.dumps(result | facts))


def settings_of(name: str) -> Settings:
    """As they are for frames and several continuous actions."""
    preset = preset_named(name)
    return with_values(preset.settings, preset.for_replay)


def agent_for(settings: Settings, actions: int) -> Agent:
    side = settings.env.image_size
    return AGENTS[settings.agent](Spec((Input("image", "image", (side, side, 3)),), Controls(actions)), settings)


def decision_milliseconds(agent: Agent) -> float:
    rng = np.random.default_rng(0)
    state, step = agent.init(rng), agent.spec.blank_step(1)
    step.observation["image"][:] = rng.integers(256, size=step.observation["image"].shape, dtype=np.uint8)
    actor = compiled.Actor(agent, 0, "decision", explore=False)
    return milliseconds(lambda: actor.act(state, step))


if __name__ == "__main__":
    main(sys.argv[1])
