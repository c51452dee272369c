"""`reverie eval`."""

import contextlib
import json
import re
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import tyro

from reverie.cli.parsing import json_object, parse
from reverie.cli.redirection import output_to_standard_error
from reverie.cli.run_flags import AllowCodeFlag, PlannerFlag, which_checkpoint
from reverie.errors import ReverieError
from reverie.settings.code import Permission
from reverie.settings.options import checked_number

if TYPE_CHECKING:
    from reverie.runs.scores import Score

_CHOICE = re.compile(r"latest|best|all|0|[1-9][0-9_]*([.][0-9]+)?([eE][+]?[0-9]+)?")


@dataclass(frozen=True)
class Arguments:
    """Score checkpoints on fresh episodes, without exploration noise."""

    run: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="RUN")]
    """The run's folder."""
    episodes: Annotated[int | None, tyro.conf.arg(metavar="INT", help_behavior_hint="(default: 10)")] = None
    """Episodes for each checkpoint. By default a game is played 1,000 times, and held-out tasks for a trial each."""
    checkpoint: Annotated[
        str | None,
        tyro.conf.arg(metavar="{latest,best,all,STEP} ...", help_behavior_hint="(default: as load chooses)"),
    ] = None
    """One or several. A step stands for the nearest checkpoint that is kept."""
    watch: tyro.conf.FlagCreatePairsOff[bool] = False
    """Score each checkpoint that a live run saves, until it ends."""
    info_key: Annotated[str | None, tyro.conf.arg(metavar="KEY", help_behavior_hint="")] = None
    """Also score this number in the environment's info, such as success, as each episode last gave it."""
    seed: int = 0
    """Fixes the episodes. No seed repeats those of training."""
    planner: PlannerFlag = None
    """Choose actions otherwise than the run did; 'policy' uses the learned policy alone."""
    env: Annotated[str | None, tyro.conf.arg(metavar="ID", help_behavior_hint="")] = None
    """An id, module:Id or module:Class to play in, where the run did not store one."""
    env_kwargs: Annotated[str | None, tyro.conf.arg(metavar="JSON", help_behavior_hint="")] = None
    """Keywords for making the environment, over the run's own."""
    tasks: Annotated[str | None, tyro.conf.arg(metavar="FILE", help_behavior_hint="")] = None
    """For a run with tasks: those to play, in place of its held-out ones."""
    goal: Annotated[str | None, tyro.conf.arg(metavar="PATH", help_behavior_hint="")] = None
    """Plan toward examples of success, with no reward: a folder or zip of pictures, or a JSON list of observations."""
    partner: Annotated[str | None, tyro.conf.arg(metavar="RUN", help_behavior_hint="")] = None
    """Cross-play in a game of turns: the run takes each seat in turn, and this one all the others."""
    hardware: tyro.conf.FlagCreatePairsOff[bool] = False
    """Play in one copy, which is real, and bring it to rest after each episode and at any stop."""
    rest_action: Annotated[tuple[float, ...] | None, tyro.conf.arg(help_behavior_hint="")] = None
    """With hardware, the action that is safe to hold, in place of the run's."""
    json: tyro.conf.FlagCreatePairsOff[bool] = False
    """Print one JSON document."""
    allow_code: AllowCodeFlag = False


def run(arguments: Sequence[str]) -> None:
    parsed = parse(Arguments, "eval", _with_choices_joined(arguments))
    documents = []
    # An environment that prints must not spoil the results.
    with output_to_standard_error() as results:
        try:
            with contextlib.closing(_scores(parsed)) as scores:
                for score in scores:
                    documents.append(score.to_json())
                    if not parsed.json:
                        print(_sentence(documents[-1]), file=results, flush=True)
        except KeyboardInterrupt:
            if not (parsed.watch and documents):
                raise
        if parsed.json:
            print(json.dumps(documents[-1] | {"checkpoints": documents}), file=results, flush=True)


def _scores(parsed: Arguments) -> Generator["Score", None, None]:
    if parsed.episodes is not None:
        checked_number("episodes", parsed.episodes, whole=True, least=1)
    checked_number("seed", parsed.seed, whole=True, least=0)
    choices, env_kwargs = _choices(parsed.checkpoint), json_object("--env-kwargs", parsed.env_kwargs) or {}
    if parsed.watch and choices not in ([], ["all"]):
        raise ReverieError("--watch scores every checkpoint. Leave --checkpoint out.")

    from reverie.runs.folder import RunFolder
    from reverie.runs.selection import select_checkpoints, wait_for_start, watch_checkpoints

    if parsed.watch:
        wait_for_start(RunFolder.at(parsed.run))
    folder = RunFolder.existing(parsed.run, Permission(parsed.allow_code))
    checkpoints = watch_checkpoints(folder) if parsed.watch else select_checkpoints(folder, choices)

    from reverie.evaluation.scoring import Evaluation

    evaluation = Evaluation(
        parsed.episodes,
        parsed.seed,
        parsed.planner,
        parsed.env,
        env_kwargs,
        parsed.info_key,
        parsed.tasks,
        parsed.goal,
        parsed.partner,
        parsed.hardware,
        parsed.rest_action,
    )
    yield from evaluation.scores(folder, checkpoints)


def _choices(text: str | None) -> list[Any]:
    words = [] if text is None else [word.strip() for word in text.split(",")]
    if not all(map(_CHOICE.fullmatch, words)):
        raise ReverieError(f"checkpoint cannot be {text!r}. Give 'latest', 'best', 'all' or steps, as in 1000 2000.")
    return [word if word == "all" else which_checkpoint(word) for word in words]


def _with_choices_joined(arguments: Sequence[str]) -> list[str]:
    """Every value of --checkpoint as one. A flag that takes several would swallow a RUN that follows it."""
    others, choices, rest = [], [], list(arguments)
    while rest:
        word = rest.pop(0)
        if word.startswith("--checkpoint="):
            choices.append(word.partition("=")[2])
        elif word == "--checkpoint" and rest:
            choices.append(rest.pop(0))
            while rest and _CHOICE.fullmatch(rest[0]):
                choices.append(rest.pop(0))
        else:
            others.append(word)
    return [*others, f"--checkpoint={','.join(choices)}"] if choices else others


def _sentence(score: dict[str, Any]) -> str:
    count = len(score["returns"])
    text = f"Mean return {_estimate(score['mean_return'], score['confidence_interval'])}"
    if info := score.get("info"):
        text += f" and {info['key']} {_estimate(info['mean'], info['confidence_interval'])}"
    source = f"the checkpoint at step {score['step']:,}, update {score['updates']:,}"
    text += f" over {count} episode{'s' * (count > 1)}, from {source}"
    if "perfect_games" in score:
        text += f"\nPerfect games: {score['perfect_games']:,} ({score['perfect_share']:.1%})"
    for name, values in {"Return": score, **({info["key"]: info} if info else {})}.items():
        if means := values.get("mean_by_episode"):
            text += f"\n{name} by episode of the trial: {', '.join(f'{mean:.6g}' for mean in means)}"
    return text


def _estimate(mean: float, interval: list[float] | None) -> str:
    return f"{mean:.6g} (95% interval {interval[0]:.6g} to {interval[1]:.6g})" if interval else f"{mean:.6g}"
