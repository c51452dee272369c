"""What test_mesh.py needs from a process with four devices. It takes a folder and cases, and prints JSON."""

import json
import sys
from pathlib import Path

import jax
import numpy as np
from helpers import train_small

import reverie
import reverie.report.building
from reverie.training.learner import Learner

SIZES = {"memory_size": 16, "hidden_size": 32, "batch_size": 8, "window": 6, "buckets": 1, "holdout": 0}
LARGER = {"cell": "transformer", "members": 2, "latent_size": 8, "layers": 1, "image_size": 8, "optimiser": "adam"}


def logs(with_pictures):
    """Most are shorter than a window, so the shards' masks differ."""
    rng, episodes = np.random.default_rng(0), []
    for length in rng.integers(1, 9, 30):
        actions = rng.uniform(-1, 1, (length, 1))
        seen = {"state": np.cumsum(np.vstack([rng.normal(size=(1, 2)), actions * [1, -2]]), axis=0)}
        seen |= {"image": rng.integers(256, size=(length + 1, 8, 8, 3), dtype=np.uint8)} if with_pictures else {}
        # Rewards bring a policy, which doubles the compiling.
        rewards = actions[:, 0] if with_pictures else None
        episodes.append(reverie.Episode(observations=seen, actions=actions, rewards=rewards, terminated=length < 4))
    return episodes


def fitted(out, **options):
    episodes = logs(with_pictures="cell" in options)
    agent, first = reverie.fit(episodes, updates=20, out=out, **SIZES | options), episodes[0]
    forecast = agent.predict(first.observations, first.actions, np.ones((3, 1)))
    rewards = [] if forecast.rewards is None else forecast.rewards.tolist()
    return {"forecast": [*forecast.observations["state"].ravel().tolist(), *rewards], **held}


def close(learner, close=Learner.close):
    arrays = jax.tree.leaves(learner.state)
    held["share"] = sum(each.addressable_shards[0].data.nbytes for each in arrays) / sum(each.nbytes for each in arrays)
    held["devices"] = min(len(each.devices()) for each in arrays)
    close(learner)


if __name__ == "__main__":
    folder, held, Learner.close = Path(sys.argv[1]), {}, close
    reverie.report.building.write_report = lambda snapshot: snapshot.folder.report.touch()
    cases = {
        "one": {},
        "data": {"mesh": "data=4", "batch_size": 12, "batch_unit": "steps", "batch_per": "replica"},
        "model": {"mesh": {"model": 4}, "micro_batches": 2},
        "larger": LARGER,
        "larger, mixed": LARGER | {"mesh": "data=2,model=2", "micro_batches": 2},
    }
    results = {name: fitted(folder / name, **cases[name]) for name in sys.argv[2:] if name != "run"}
    if "run" in sys.argv[2:]:
        layout = "batch=rows,units=columns,candidates=rows"
        train_small(folder / "run", steps=210, mesh="rows=2,columns=2", layout=layout)
    print(json.dumps(results | {"run": held}))
