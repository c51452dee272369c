"""Time to a score on Pendulum-v1: against SheepRL's DreamerV3 from pixels, and Stable-Baselines3's SAC from state.

The rule is the same for all. The clock starts when the training process does, so imports and compilation count,
and nothing is compiled beforehand. The process has every core, plays no test episodes, and saves its weights
about once a second. At the first save after 10 s, and again whenever its time has grown by a tenth, the process
and the clock are paused. Another process then plays the saved weights, without exploration, on 20 episodes whose
starting states are the same for all and are not trained on. The time is that of the first look whose mean return
reaches the target.

Each of a peer's settings races a run of Reverie made just before it, and the lowest ratio of a seed counts. A peer
that runs out of time is given the time of its last look, which makes the ratio a lower bound. Needs an idle machine.
"""

import json
import math
import os
import signal
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Literal

import machine
import peer_environment
import tyro
from drivers.contract import ENV, SAVE_SECONDS, WEIGHTS
from measuring import COLD, REVERIE, Result, commit, read_results, save_result
from peer_environment import DRIVERS
from peer_settings import RACES
from referee import Contestant, time_to_score


def main(
    observe: tuple[Literal["state", "pixels"], ...] = ("state", "pixels"),
    settings: tuple[str, ...] = tuple(name for race in RACES.values() for name in race.settings),
    seeds: tuple[int, ...] = (20,),
    reverie_minutes: float = 10,
    peer_minutes: float | None = None,
    peers: Path = peer_environment.DEFAULT_FOLDER,
    report_only: bool = False,
    results: Path = Path(__file__).parent / "results/peers.json",
) -> None:
    """Each race is saved as it ends and is not run again; delete its entry to run it anew.

    Args:
        settings: The peers' settings to try, from peer_settings.py.
        reverie_minutes: Reverie's time limit.
        peer_minutes: A peer's time limit. By default, 22 times Reverie's time from pixels, and 10 times from state.
        peers: The virtual environment that the peers are installed into.
        report_only: Measure nothing.
    """
    known = [name for kind in observe for name in RACES[kind].settings]
    if strays := set(settings) - {name for race in RACES.values() for name in race.settings}:
        sys.exit(f"No peer has the setting {strays.pop()}. Choose from {', '.join(known)}.")
    # However this ends, no paused trainer may be left behind.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, lambda number, _: sys.exit(128 + number))
    wanted = [(kind, name, seed) for seed in seeds for kind in observe for name in RACES[kind].settings]
    for kind, setting, seed in wanted:
        name = f"{kind} seed {seed} against {setting}"
        if setting in settings and not report_only and name not in read_results(results):
            python = peer_environment.python_in(peers)
            save_result(results, name, run_race(kind, setting, seed, python, reverie_minutes, peer_minutes))
    verdicts = [show(kind, read_results(results)) for kind in observe]
    sys.exit(not all(verdicts))


def run_race(
    observe: str, setting: str, seed: int, python: str, reverie_minutes: float, peer_minutes: float | None
) -> Result:
    race, values = RACES[observe], RACES[observe].settings[setting]
    result = {"observe": observe, "setting": setting, "seed": seed, "commit": commit(), "values": values}
    result["versions"] = peer_environment.versions()
    with tempfile.TemporaryDirectory() as folder:
        print(f"Reverie from {observe}, seed {seed}", file=sys.stderr)
        own = timed(reverie_in(folder, observe, seed), race.target_return, 60 * reverie_minutes)
    # Without a time for Reverie there is no ratio to prove, so the peer gets no longer than it had.
    limit = 60 * peer_minutes if peer_minutes else own["seconds"] * (race.patience if own["reached"] else 1)
    with tempfile.TemporaryDirectory() as folder:
        print(f"{race.peer}, {setting}, seed {seed}, for at most {limit / 60:.1f} minutes", file=sys.stderr)
        peer = timed(peer_in(folder, [python, str(DRIVERS / race.driver)], values, seed), race.target_return, limit)
    ratio = math.floor(100 * peer["seconds"] / own["seconds"]) / 100 if own["reached"] else None
    return result | {
        "ratio": ratio,
        "is_lower_bound": own["reached"] and not peer["reached"],
        "reverie": own,
        "peer": peer,
    }


def timed(contestant: Contestant, target: float, limit_seconds: float) -> Result:
    # A first import reads from the disk, which is no fault of the learner's.
    subprocess.run([*contestant.score, "--help"], stdout=subprocess.DEVNULL, env=contestant.variables, check=True)
    hardware = machine.describe()
    return time_to_score(contestant, target, limit_seconds) | {"machine": hardware}


def reverie_in(folder: str, observe: str, seed: int) -> Contestant:
    flags = ["--observe", observe, "--seed", str(seed), "--out", folder]
    return Contestant(
        [*REVERIE, "train", ENV, *flags, "--test-every", "0", "--checkpoint-seconds", str(SAVE_SECONDS)],
        [sys.executable, str(DRIVERS / "reverie_policy.py"), "score", folder, "--settings", json.dumps(observe)],
        Path(folder, "checkpoints", "*.safetensors"),
        os.environ | COLD,
    )


def peer_in(folder: str, driver: list[str], values: dict[str, Any], seed: int) -> Contestant:
    arguments = [folder, "--settings", json.dumps(values), "--seed", str(seed)]
    train, score = ([*driver, job, *arguments] for job in ("train", "score"))
    return Contestant(train, score, Path(folder, WEIGHTS), peer_environment.variables())


def show(observe: str, saved: dict[str, Result]) -> bool:
    """Says whether the target is met."""
    race, runs = RACES[observe], [run for run in saved.values() if run["observe"] == observe]
    print(f"\nTime to {race.target_return} from {observe}, against {race.peer}")
    for run in runs:
        times = f"Reverie {_time(run['reverie'])}, peer {_time(run['peer'])}"
        print(f"  seed {run['seed']}, {run['setting']}: {times}, ratio {_ratio(run['ratio'], run['is_lower_bound'])}")
    by_seed = [[run for run in runs if run["seed"] == seed] for seed in {run["seed"] for run in runs}]
    counted = [min(each, key=lambda run: run["ratio"] or 0) for each in by_seed]
    ratio = statistics.median(run["ratio"] or 0 for run in counted) if counted else 0
    is_bound = any(run["is_lower_bound"] for run in counted)
    untried = [name for name in race.settings if name not in {run["setting"] for run in runs}]
    if ratio < race.least_ratio:
        verdict = "incomplete" if not runs else "not shown" if is_bound else "MISSED"
    else:
        verdict = f"incomplete, without {', '.join(untried)}" if untried else "met"
    print(f"  Median over seeds of the lowest ratio: {_ratio(ratio, is_bound)}. Target {race.least_ratio}: {verdict}")
    return verdict == "met"


def _time(side: Result) -> str:
    return f"{side['seconds']} s" if side["reached"] else f"over {side['seconds']} s (at {side['mean_return']:.0f})"


def _ratio(ratio: float | None, is_lower_bound: bool) -> str:
    return f"{'at least ' * is_lower_bound}{ratio:.2f}" if ratio else "none"


if __name__ == "__main__":
    tyro.cli(main)
