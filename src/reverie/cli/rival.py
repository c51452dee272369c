"""`reverie rival`."""

import json
import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import tyro

from reverie.cli.parsing import json_object, parse
from reverie.cli.redirection import output_to_standard_error
from reverie.cli.run_flags import AllowCodeFlag, CheckpointFlag, which_checkpoint
from reverie.settings.code import Permission
from reverie.settings.options import checked_number

if TYPE_CHECKING:
    from reverie.evaluation.rival import PlanScores

_PAIRS = (("own", "simulator"), ("rival", "simulator"), ("planner", "simulator"), ("rival", "own"))
_LABELS = {"own": "own model", "rival": "rival model", "planner": "planner's score", "simulator": "simulator"}
_MEASURES = ("rank_correlation", "elite_overlap", "regret")


@dataclass(frozen=True)
class Arguments:
    """Score the candidates of one run's planner with another run's model, and with the simulator."""

    run: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="RUN")]
    """The run that plays and plans."""
    rival: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="RIVAL")]
    """The run whose model judges."""
    checkpoint: CheckpointFlag = None
    """RUN's weights. A step stands for the nearest checkpoint that is kept."""
    rival_checkpoint: CheckpointFlag = None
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
    env: Annotated[str | None, tyro.conf.arg(metavar="ID", help_behavior_hint="")] = None
    """An id, module:Id or module:Class to play in, where RUN did not store one."""
    env_kwargs: Annotated[str | None, tyro.conf.arg(metavar="JSON", help_behavior_hint="")] = None
    """Keywords for making the environment, over RUN's own."""
    json: tyro.conf.FlagCreatePairsOff[bool] = False
    """Print one JSON document."""
    allow_code: AllowCodeFlag = False


def run(arguments: Sequence[str]) -> None:
    parsed = parse(Arguments, "rival", arguments)
    for name, least in (("episodes", 1), ("decisions", 1), ("candidates", 2), ("seed", 0)):
        checked_number(name, getattr(parsed, name), whole=True, least=least, most=None if name == "seed" else 10_000)
    env_kwargs = json_object("--env-kwargs", parsed.env_kwargs) or {}
    choices = [which_checkpoint(word) for word in (parsed.checkpoint, parsed.rival_checkpoint)]

    from reverie.runs.folder import RunFolder

    folders = [RunFolder.existing(each, Permission(parsed.allow_code)) for each in (parsed.run, parsed.rival)]

    from reverie.evaluation.rival import RivalScoring
    from reverie.inference.snapshot import Snapshot

    own, rival = map(Snapshot.load, folders, choices)
    own.check_has_model()
    rival.check_has_model()
    own.with_planner(True).check_samples_plans("rival")
    sizes, planner = (parsed.episodes, parsed.decisions, parsed.candidates), own.agent.settings.planner
    with output_to_standard_error() as results:
        judged = list(RivalScoring(*sizes, parsed.seed, parsed.simulate, parsed.env, env_kwargs).judge(own, rival))
        document = {"horizon": planner.horizon} | _summary(judged, planner.elites / planner.candidates)
        print(json.dumps(document, allow_nan=False) if parsed.json else "\n".join(_lines(document)), file=results)


def _summary(judged: Sequence["PlanScores"], elite_share: float) -> dict[str, Any]:
    from reverie.metrics.rankings import agreement

    count, comparisons = len(judged[0].scores["own"]), []
    elites = max(1, round(elite_share * count))
    for judge, reference in _PAIRS:
        if pairs := [(each.scores[judge], each.scores[reference]) for each in judged if reference in each.scores]:
            found = [each for pair in pairs if (each := agreement(*pair, elites))]
            means = {
                name: statistics.fmean(getattr(each, name) for each in found) if found else None for name in _MEASURES
            }
            comparisons.append({"judge": judge, "reference": reference, "decisions": len(found)} | means)
    decisions = [
        {"episode": episode, "row": row}
        | {name: [value if math.isfinite(value) else None for value in each.tolist()] for name, each in scores.items()}
        for episode, row, scores in judged
    ]
    return {"candidates": count, "elites": elites, "comparisons": comparisons, "decisions": decisions}


def _lines(document: dict[str, Any]) -> Iterator[str]:
    yield (
        f"Plans of {document['horizon']} decisions: {document['candidates']} candidates and {document['elites']} "
        f"elites at each of {len(document['decisions'])} moments. Those where the reference ties are left out."
    )
    yield f"  {'judge':<17}{'against':<11}{'moments':>8}{'rank correlation':>18}{'elite overlap':>15}{'regret':>10}"
    for each in document["comparisons"]:
        formats = zip(_MEASURES, (".2f", ".0%", ".3g"), (18, 15, 10), strict=True)
        cells = "".join(
            ("-" if each[name] is None else f"{each[name]:{form}}").rjust(width) for name, form, width in formats
        )
        yield f"  {_LABELS[each['judge']]:<17}{_LABELS[each['reference']]:<11}{each['decisions']:>8}{cells}"
