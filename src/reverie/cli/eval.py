"""`reverie eval`."""

import contextlib
import json
import statistics
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import tyro

from reverie.cli.parsing import parse
from reverie.errors import ReverieError
from reverie.settings.options import checked_number


@dataclass(frozen=True)
class Arguments:
    """Score a checkpoint on fresh episodes, without exploration noise."""

    run: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="RUN")]
    """The run's folder."""
    episodes: int = 10
    """Episodes to play."""
    checkpoint: Annotated[str, tyro.conf.arg(metavar="{latest,STEP}")] = "latest"
    """The latest checkpoint, or the one nearest to a step."""
    seed: int = 0
    """Fixes the episodes. No seed repeats those of training."""
    planner: Annotated[Literal["cem", "mppi", "policy"] | None, tyro.conf.arg(help_behavior_hint="")] = None
    """Choose actions otherwise than the run did; 'policy' uses the learned policy alone."""
    env: Annotated[str | None, tyro.conf.arg(metavar="ID", help_behavior_hint="")] = None
    """An id to play in, where the run did not store one. It gets the run's env_kwargs."""
    json: tyro.conf.FlagCreatePairsOff[bool] = False
    """Print one JSON document."""


def run(arguments: Sequence[str]) -> None:
    parsed = parse(Arguments, "eval", arguments)
    # An environment that prints must not spoil the document.
    with contextlib.redirect_stdout(sys.stderr):
        result = _evaluate(parsed)
    if parsed.json:
        print(json.dumps(result))
        return
    print(
        f"Mean return {result['mean_return']:.6g} (standard deviation {result['std_return']:.3g}) over "
        f"{parsed.episodes} episodes, from the checkpoint at step {result['step']:,}"
    )


def _evaluate(parsed: Arguments) -> dict[str, Any]:
    from reverie.runs.folder import RunFolder

    checked_number("episodes", parsed.episodes, whole=True, least=1)
    checked_number("seed", parsed.seed, whole=True, least=0)
    if parsed.checkpoint != "latest" and not parsed.checkpoint.isdecimal():
        raise ReverieError(f"checkpoint cannot be {parsed.checkpoint!r}. Give 'latest' or a number of steps.")
    folder = RunFolder.existing(parsed.run)

    from reverie.runs.progress import say, short_number
    from reverie.training.scoring import fresh_episodes
    from reverie.training.trained import Snapshot

    snapshot = Snapshot.load(folder, "latest" if parsed.checkpoint == "latest" else int(parsed.checkpoint))
    returns = []
    for episode in fresh_episodes(snapshot.with_planner(parsed.planner), parsed.episodes, parsed.seed, parsed.env):
        returns.append(episode.total_reward)
        say(f"Episode {len(returns)} of {parsed.episodes}: return {short_number(returns[-1])}")
    return {
        "step": snapshot.checkpoint.steps,
        "mean_return": statistics.fmean(returns),
        "std_return": statistics.pstdev(returns),
        "returns": returns,
    }
