"""The ppo preset beside Stable-Baselines3's PPO, for the same steps of HalfCheetah on the same idle machine."""

import json
import statistics
import subprocess
from functools import partial
from pathlib import Path

import machine
import peer_environment
import tyro
from measuring import Result, commit, read_results, run_missing, train_and_score

ENV, EPISODES, LARGEST_TIME_SHARE = "HalfCheetah-v5", 10, 1 / 3


def main(
    seeds: tuple[int, ...] = (20, 21, 22),
    peer_seeds: tuple[int, ...] = (20, 21, 22),
    setups: tuple[str, ...] = ("defaults", "normalised"),
    steps: int = 1_000_000,
    peers: Path = peer_environment.DEFAULT_FOLDER,
    results: Path = Path(__file__).parent / "results/ppo_peer.json",
) -> None:
    """Each result is saved as it arrives and is not measured again; delete the file to start over.

    Args:
        setups: Of the peer: as it comes, or with VecNormalize, which its manual advises for MuJoCo.
        peers: The folder of the peers' virtual environment, which is made on first use.
    """
    jobs = {
        f"peer, {setup}, seed {seed}": partial(peer, peers, setup, steps, seed)
        for setup in setups
        for seed in peer_seeds
    }
    run_missing(jobs | {f"ppo, seed {seed}": partial(ours, steps, seed, results) for seed in seeds}, results)


def peer(folder: Path, setup: str, steps: int, seed: int) -> Result:
    driver, hardware = [peer_environment.python_in(folder), peer_environment.DRIVERS / "ppo.py"], machine.describe()
    arguments = map(str, (setup, steps, seed, EPISODES))
    answer = json.loads(subprocess.check_output([*driver, *arguments], env=peer_environment.variables()))
    return {
        "mean_return": round(statistics.fmean(answer["returns"]), 1),
        "minutes_taken": round(answer["seconds"] / 60, 2),
        "versions": peer_environment.versions(),
        "machine": hardware,
        "returns": [round(each) for each in answer["returns"]],
    }


def ours(steps: int, seed: int, results: Path) -> Result:
    """Judged against the peer's best return and its shortest time."""
    result = train_and_score(ENV, "state", None, seed, EPISODES, flags=["--preset", "ppo", "--steps", str(steps)])
    if not (theirs := [each for name, each in read_results(results).items() if name.startswith("peer")]):
        return result | {"commit": commit()}
    share = result["minutes_taken"] / min(each["minutes_taken"] for each in theirs)
    is_as_good = result["mean_return"] >= max(each["mean_return"] for each in theirs)
    return result | {
        "time_share": round(share, 3),
        "meets_targets": is_as_good and share <= LARGEST_TIME_SHARE,
        "commit": commit(),
    }


if __name__ == "__main__":
    tyro.cli(main)
