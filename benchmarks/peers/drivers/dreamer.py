"""SheepRL's DreamerV3 on Pendulum from pixels, through its own command line."""

import sys
from pathlib import Path
from typing import Any

import torch
from contract import PENDULUM, WEIGHTS, Episode, Saver, serve
from lightning import Fabric
from omegaconf import OmegaConf
from sheeprl.algos.dreamer_v3_5.agent import build_agent
from sheeprl.algos.dreamer_v3_5.utils import prepare_obs
from sheeprl.cli import run
from sheeprl.utils.env import make_env
from sheeprl.utils.utils import dotdict

COMMON = {
    "exp": "dreamer_v3_5",
    "algo": "dreamer_v3_5_1M",
    "env": "gym",
    "env.id": PENDULUM,
    "env.num_envs": 1,
    "env.sync_env": True,
    "env.action_repeat": 2,
    "algo.cnn_keys.encoder": "[rgb]",
    "algo.mlp_keys.encoder": "[]",
    "algo.replay_ratio": 0.5,
    "algo.learning_starts": 500,
    "fabric.accelerator": "cpu",
    "fabric.precision": "32-true",
    "buffer.size": 200_000,
    "buffer.memmap": False,
    # No time goes into videos, metrics or copies of replay.
    "env.capture_video": False,
    "metric.log_level": 0,
    "buffer.checkpoint": False,
    "checkpoint.every": 4,
}


class SavePlayer(Saver):
    """Takes the place of SheepRL's callback, which would write the optimiser too, and at every call."""

    def on_checkpoint_coupled(self, state: dict[str, Any], **_: object) -> None:
        self.offer(lambda path: torch.save({part: state[part] for part in ("world_model", "actor")}, path))


def train(folder: Path, seed: int, settings: dict[str, Any]) -> None:
    own = {
        "seed": seed,
        "num_threads": torch.get_num_threads(),
        "log_root": f"'{folder}/logs'",
        "hydra.run.dir": f"'{folder}/hydra'",
        "fabric.callbacks": f"[{{_target_:__main__.SavePlayer,folder:'{folder}'}}]",
    }
    sys.argv[1:] = [f"{name}={value}" for name, value in (COMMON | own | settings).items()]
    run()


def load(folder: Path, _: dict[str, Any]) -> Episode:
    (stored,) = (folder / "logs").rglob("config.yaml")
    config, fabric = dotdict(OmegaConf.to_container(OmegaConf.load(stored))), Fabric(accelerator="cpu", devices=1)
    env, weights = make_env(config, 0, 0)(), torch.load(folder / WEIGHTS)
    *_, player = build_agent(
        fabric, env.action_space.shape, True, config, env.observation_space, weights["world_model"], weights["actor"]
    )

    @torch.inference_mode()
    def episode(seed: int) -> float:
        player.init_states()
        (frames, _), total, ended = env.reset(seed=seed), 0.0, False
        while not ended:
            (action,) = player.get_actions(prepare_obs(fabric, frames, cnn_keys=["rgb"]), greedy=True)
            frames, reward, terminated, truncated, _ = env.step(action.numpy().reshape(env.action_space.shape))
            total, ended = total + float(reward), terminated or truncated
        return total

    return episode


if __name__ == "__main__":
    serve(load, train)
