"""An export is the same program whichever machine writes it."""

import jax
import numpy as np
from gymnasium import spaces

from reverie.agents import AGENTS
from reverie.envs.spaces.actions import ActionCodec
from reverie.envs.spaces.env_spec import EnvironmentSpec
from reverie.envs.spaces.observations import codecs_of_space
from reverie.export.graph import PolicyGraph
from reverie.presets import PRESETS
from reverie.settings.options import with_values

TINY = {"memory_size": 4, "latent_size": 2, "hidden_size": 4, "horizon": 1, "candidates": 2, "elites": 1}


def test_planet_is_exported_in_float32_from_a_gpu(monkeypatch):
    codecs = codecs_of_space(spaces.Box(0, 255, (64, 64, 3), np.uint8))
    env_spec = EnvironmentSpec(False, codecs, ActionCodec.of_space(spaces.Box(-1, 1, (1,))), 64, 1, None, None)
    agent = AGENTS["planet"](env_spec.spec, with_values(PRESETS["planet"].settings, TINY))
    policy = PolicyGraph(agent, agent.init(np.random.default_rng(0)), env_spec)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    exported = jax.export.deserialize(bytearray(policy.to_stablehlo()))
    has_bfloat16 = "xbf16>" in exported.mlir_module()
    assert not has_bfloat16
