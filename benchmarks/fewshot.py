"""Each few-shot learner on Omniglot: trained on small1, and scored on the classes of small2 that it has not seen."""

import tempfile
from functools import partial
from pathlib import Path

import machine
import tyro
from measuring import REVERIE, Result, ask, commit, measure, run_missing

import reverie
from reverie.fewshot.settings import LEARNER_NAMES

VARIANTS = {name: ["--learner", name] for name in LEARNER_NAMES}
VARIANTS["maml, second order"] = ["--learner", "maml", "--second-order"]
UNSEEN_CLASSES, EPISODES = 106, {5: 1000, 20: 250}


def main(
    data: tyro.conf.Positional[Path],
    minutes: float = 4.0,
    seeds: tuple[int, ...] = (11,),
    variants: tuple[str, ...] = tuple(VARIANTS),
    results: Path = Path(__file__).parent / "results/fewshot.json",
) -> None:
    """DATA holds images_background_small1.zip and images_background_small2.zip.

    Each result is saved as it arrives and is not measured again; delete the file to start over.
    """
    jobs = {
        f"{name}, {minutes:g} minutes, seed {seed}": partial(train_and_score, data, name, minutes, seed)
        for seed in seeds
        for name in variants
    }
    run_missing(jobs, results)


def train_and_score(data: Path, variant: str, minutes: float, seed: int) -> Result:
    known, new = (str(data / f"images_background_small{number}.zip") for number in (1, 2))
    result: Result = {"machine": machine.describe(), "commit": commit()}
    with tempfile.TemporaryDirectory() as out:
        flags = ["--minutes", str(minutes), "--seed", str(seed), "--out", out, *VARIANTS[variant]]
        usage = measure([*REVERIE, "fewshot", "train", known, *flags])
        result["updates"] = reverie.fewshot.load(out).updates
        for ways, episodes in EPISODES.items():
            score = ask("fewshot", "score", out, new, f"--ways={ways}", f"--episodes={episodes}", f"--seed={seed}")
            assert score["classes"] == UNSEEN_CLASSES
            interval = [round(each, 4) for each in score["interval"]]
            result[f"{ways}-way"] = {"accuracy": round(score["accuracy"], 4), "interval": interval}
    return result | {
        "minutes_taken": round(usage.seconds / 60, 2),
        "peak_megabytes": round(usage.megabytes),
        "meets_targets": result["5-way"]["accuracy"] >= (0.93 if variant == "prototypes" else 0.88),
    }


if __name__ == "__main__":
    tyro.cli(main)
