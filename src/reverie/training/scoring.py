"""Playing a stored agent in environments made afresh."""

import contextlib
from collections.abc import Iterator

from reverie.core import Episode
from reverie.training.evaluation import play, seeded_batch
from reverie.training.problem import check_same_interface, make_for, probe
from reverie.training.rebuilding import source_of
from reverie.training.trained import Snapshot


def fresh_episodes(snapshot: Snapshot, count: int, seed: int, env_id: str | None = None) -> Iterator[Episode]:
    description, interface = snapshot.description, snapshot.interface
    settings, observe = description.settings, description.observe
    with contextlib.closing(source_of(description, env_id)) as source:
        envs = [make_for(source, settings, observe) for _ in range(min(count, settings.env.envs))]
        check_same_interface(interface, probe(envs[0], settings, observe))
        batch = seeded_batch(envs, interface, len(envs), seed, "evaluation")
        yield from play(snapshot.agent, snapshot.state, batch, count, seed, "evaluation")
