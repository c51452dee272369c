"""`reverie eval`."""

import contextlib
import json
import re
from collections.abc import Generator, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Annotated, Any

from reverie.cli import flags
from reverie.cli.parsing import json_object, parse
from reverie.cli.redirection import output_to_standard_error
from reverie.errors import ReverieError
from reverie.names import counted
from reverie.settings.options import checked_number

if TYPE_CHECKING:
    from reverie.runs.scores import Score

_CHOICE = re.compile(r"latest|best|all|0|[1-9][0-9_]*([.][0-9]+)?([eE][+]?[0-9]+)?")


@dataclass(frozen=True)
class Arguments:
    """Score checkpoints on fresh episodes, without exploration noise."""

    run: flags.RunArgument
    episodes: Annotated[int | None, flags.shown("INT", default="10")] = None
    """Episodes for each checkpoint. By default a game is played 1,000 times, and held-out tasks for a trial each."""
    checkpoint: Annotated[str | None, flags.shown("{latest,best,all,STEP} ...", default="as load chooses")] = None
    """One or several. A step stands for the nearest checkpoint that is kept."""
    watch: flags.Switch = False
    """Score each checkpoint that a live run saves, until it ends."""
    info_key: Annotated[str | None, flags.shown("KEY")] = None
    """Also score this number in the environment's info, such as success, as each episode last gave it."""
    seed: int = 0
    """Fixes the episodes. No seed repeats those of training."""
    planner: flags.PlannerFlag = None
    """Choose actions otherwise than the run did; 'policy' uses the learned policy alone."""
    env: flags.EnvFlag = None
    env_kwargs: flags.EnvKwargsFlag = None
    tasks: Annotated[str | None, flags.shown("FILE")] = None
    """For a run with tasks: those to play, in place of its held-out ones."""
    goal: Annotated[str | None, flags.shown("PATH")] = None
    """Plan toward examples of success, with no reward: a folder or zip of pictures, or a JSON list of observations."""
    partner: Annotated[str | None, flags.shown("RUN")] = None
    """Cross-play in a game of turns: the run takes each seat in turn, and this one all the others."""
    hardware: flags.Switch = False
    """Play in one copy, which is real, and bring it to rest after each episode and at any stop."""
    rest_action: Annotated[tuple[float, ...] | None, flags.shown()] = None
    """With hardware, the action that is safe to hold, in place of the run's."""
    json: flags.JsonFlag = False
    allow_code: flags.AllowCodeFlag = False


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
    folder = flags.existing_run(parsed.run, parsed.allow_code)
    checkpoints = watch_checkpoints(folder) if parsed.watch else select_checkpoints(folder, choices)

    from reverie.evaluation.scoring import Evaluation

    options = {each.name: getattr(parsed, each.name) for each in fields(Evaluation)}
    options["env_kwargs"] = env_kwargs
    yield from Evaluation(**options).scores(folder, checkpoints)


def _choices(text: str | None) -> list[Any]:
    words = [] if text is None else [word.strip() for word in text.split(",")]
    if not all(map(_CHOICE.fullmatch, words)):
        raise ReverieError(f"checkpoint cannot be {text!r}. Give 'latest', 'best', 'all' or steps, as in 1000 2000.")
    return [word if word == "all" else flags.which_checkpoint(word) for word in words]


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
    text += f" over {counted(count, 'episode')}, from {source}"
    if "perfect_games" in score:
        text += f"\nPerfect games: {score['perfect_games']:,} ({score['perfect_share']:.1%})"
    for name, values in {"Return": score, **({info["key"]: info} if info else {})}.items():
        if means := values.get("mean_by_episode"):
            text += f"\n{name} by episode of the trial: {', '.join(f'{mean:.6g}' for mean in means)}"
    return text


def _estimate(mean: float, interval: list[float] | None) -> str:
    return f"{mean:.6g} (95% interval {interval[0]:.6g} to {interval[1]:.6g})" if interval else f"{mean:.6g}"
