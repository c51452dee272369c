"""Each few-shot learner on Omniglot: trained on small1, and scored on new classes of small2."""

import tempfile
from functools import partial
from pathlib import Path

import tyro

import reverie
from benchmarks.common.commands import ask, measure
from benchmarks.common.results import Jobs, Result
from reverie.fewshot.settings import LEARNER_NAMES

UNSEEN_CLASSES, EPISODES = 106, {5: 1000, 20: 250}


def jobs(data: tyro.conf.Positional[Path], seeds: tuple[int, ...] = (11,), minutes: float = 4.0) -> Jobs:
    """One run for each learner and seed.

    Args:
        data: Holds images_background_small1.zip and images_background_small2.zip.
    """
    return {
        f"{learner}, {minutes:g} minutes, seed {seed}": partial(train_and_score, data, learner, minutes, seed)
        for seed in seeds
        for learner in LEARNER_NAMES
    }


def train_and_score(data: Path, learner: str, minutes: float, seed: int) -> Result:
    known, new = (data / f"images_background_small{number}.zip" for number in (1, 2))
    with tempfile.TemporaryDirectory() as out:
        flags = ["--learner", learner, "--minutes", minutes, "--seed", seed, "--out", out]
        result: Result = measure("fewshot", "train", known, *flags).result()
        result["updates"] = reverie.fewshot.load(out).updates
        for ways, episodes in EPISODES.items():
            score = ask("fewshot", "score", out, new, "--ways", ways, "--episodes", episodes, "--seed", seed)
            assert score["classes"] == UNSEEN_CLASSES
            interval = [round(each, 4) for each in score["interval"]]
            result[f"{ways}-way"] = {"accuracy": round(score["accuracy"], 4), "interval": interval}
    return result
