"""`reverie rival`."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import tyro

from reverie.cli import flags
from reverie.cli.parsing import json_object, parse
from reverie.cli.redirection import output_to_standard_error
from reverie.settings.options import checked_number

_LABELS = {"own": "own model", "rival": "rival model", "planner": "planner's score", "simulator": "simulator"}


@dataclass(frozen=True)
class Arguments:
    """Score the candidates of one run's planner with another run's model, and with the simulator."""

    run: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="RUN")]
    """The run that plays and plans."""
    rival: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="RIVAL")]
    """The run whose model judges."""
    checkpoint: flags.CheckpointFlag = None
    """RUN's weights. A step stands for the nearest checkpoint that is kept."""
    rival_checkpoint: flags.CheckpointFlag = None
    """The same for RIVAL, which may be the same run."""
    episodes: int = 2
    """Episodes to play."""
    decisions: int = 5
    """Evenly spaced decisions to examine in each."""
    candidates: int = 32
    """The most candidates to score for each decision."""
    seed: int = 0
    """Fixes the episodes and the plans."""
    simulate: bool = True
    """Find the true returns, by repeating the episode up to each decision once for every candidate."""
    env: flags.EnvFlag = None
    env_kwargs: flags.EnvKwargsFlag = None
    json: flags.JsonFlag = False
    allow_code: flags.AllowCodeFlag = False


def run(arguments: Sequence[str]) -> None:
    parsed = parse(Arguments, "rival", arguments)
    for name, least in (("episodes", 1), ("decisions", 1), ("candidates", 2), ("seed", 0)):
        checked_number(name, getattr(parsed, name), whole=True, least=least, most=None if name == "seed" else 10_000)
    env_kwargs = json_object("--env-kwargs", parsed.env_kwargs) or {}
    choices = [flags.which_checkpoint(word) for word in (parsed.checkpoint, parsed.rival_checkpoint)]
    folders = [flags.existing_run(each, parsed.allow_code) for each in (parsed.run, parsed.rival)]

    from reverie.evaluation.rival import RivalScoring, summarise
    from reverie.inference.snapshot import Snapshot

    own, rival = map(Snapshot.load, folders, choices)
    own.check_has_model()
    rival.check_has_model()
    own.with_planner(True).check_samples_plans("rival")
    sizes, planner = (parsed.episodes, parsed.decisions, parsed.candidates), own.agent.settings.planner
    with output_to_standard_error() as results:
        judged = list(RivalScoring(*sizes, parsed.seed, parsed.simulate, parsed.env, env_kwargs).judge(own, rival))
        document = {"horizon": planner.horizon} | summarise(judged, planner.elites / planner.candidates)
        print(json.dumps(document, allow_nan=False) if parsed.json else "\n".join(_lines(document)), file=results)


def _lines(document: dict[str, Any]) -> Iterator[str]:
    yield (
        f"Plans of {document['horizon']} decisions: {document['candidates']} candidates and {document['elites']} "
        f"elites at each of {len(document['decisions'])} moments. Those where the reference ties are left out."
    )
    yield f"  {'judge':<17}{'against':<11}{'moments':>8}{'rank correlation':>18}{'elite overlap':>15}{'regret':>10}"
    for each in document["comparisons"]:
        formats = zip(("rank_correlation", "elite_overlap", "regret"), (".2f", ".0%", ".3g"), (18, 15, 10), strict=True)
        cells = "".join(
            ("-" if each[name] is None else f"{each[name]:{form}}").rjust(width) for name, form, width in formats
        )
        yield f"  {_LABELS[each['judge']]:<17}{_LABELS[each['reference']]:<11}{each['decisions']:>8}{cells}"
