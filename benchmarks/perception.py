"""What the world model reads from frames, under other settings. It screens an idea in a minute or two for each task.

The model alone learns from recorded random play. A linear map from its features to the simulator's state is then
fitted, and the figure is the percentage of variance that it leaves on other episodes. The model never sees that state.
"""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import tyro
from measuring import Result, commit, read_results, save_result
from recordings import REPEATS, Recording, Study, record

from reverie.models.forecasting import beliefs_along

VARIANTS: dict[str, dict[str, Any]] = {
    "defaults": {},
    "no coarse emphasis": {"coarse_emphasis": 0.0},
    "no colour balance": {"balance_colours": False},
    "twice the detail": {"frame_detail": 0.75},
    "random shifts": {"frame_shift": 1},
    "frame differences": {"differences": True},
    "latent consistency, with no decoder": {"observation_weight": 0.0},
    "adam": {"optimiser": "adam", "learning_rate": 2e-3},
}
_PROBED_WINDOWS, _ROWS_TO_SETTLE = 500, 4


def main(
    tasks: tuple[str, ...] = tuple(REPEATS),
    variants: tuple[str, ...] = tuple(VARIANTS),
    seed: int = 20,
    results: Path = Path(__file__).parent / "results/perception.json",
) -> None:
    """Each result is saved as it arrives and is not measured again. None depends on the machine's speed."""
    for task in tasks:
        recording = None
        for variant in variants:
            if (name := f"{task} seed {seed}, {variant}") not in read_results(results):
                recording = recording or record(task, seed)
                save_result(results, name, unexplained(recording, VARIANTS[variant], seed) | {"commit": commit()})
            print(name, read_results(results)[name], flush=True)


def unexplained(recording: Recording, changes: dict[str, Any], seed: int) -> Result:
    changes, pictures = dict(changes), {"image": recording.frames}
    if changes.pop("differences", False):
        changed = np.diff(recording.frames.astype(np.int16), axis=1, prepend=recording.frames[:, :1])
        pictures["change"] = (128 + changed // 2).astype(np.uint8)
    study = Study(recording, pictures, changes, np.random.default_rng(seed))
    model = study.learned()

    def probed(held_out: bool) -> list[np.ndarray]:
        steps, where = study.windows(_PROBED_WINDOWS, held_out=held_out)
        features = model.dynamics.features(jax.jit(beliefs_along)(model, steps, jax.random.key(0)).likeliest)
        columns = np.dstack([features, np.ones(steps.reward.shape)]), *(each[where] for each in recording[-2:])
        return [np.vstack(each[_ROWS_TO_SETTLE:]) for each in columns]

    (known, *answers), (unknown, *truths) = probed(held_out=False), probed(held_out=True)
    ridge = np.linalg.solve(known.T @ known + np.eye(known.shape[1]), known.T)
    return {
        name: round(100 * np.mean((unknown @ (ridge @ answer) - truth) ** 2) / truth.var(axis=0).mean(), 1)
        for name, answer, truth in zip(Recording._fields[-2:], answers, truths, strict=True)
    }


if __name__ == "__main__":
    tyro.cli(main)
