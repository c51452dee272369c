"""`reverie info`."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import tyro

import reverie
from reverie.cli.parsing import parse

if TYPE_CHECKING:
    from reverie.runs.folder import RunFolder


@dataclass(frozen=True)
class Arguments:
    """Describe a run: what was collected and how it was read, its settings and its parameters."""

    run: Annotated[tyro.conf.Positional[str], tyro.conf.arg(metavar="RUN")]
    """A run's folder, or its episode files."""
    json: tyro.conf.FlagCreatePairsOff[bool] = False
    """Print one JSON document."""


def run(arguments: Sequence[str]) -> None:
    parsed = parse(Arguments, "info", arguments)
    from reverie.runs.folder import RunFolder

    folder = RunFolder.at(parsed.run)
    facts = _count(reverie.read_episodes(parsed.run))
    if folder.settings.is_file():
        facts |= _describe(folder)
    if parsed.json:
        print(json.dumps(facts))
        return
    _print_table(None, {name: value for name, value in facts.items() if not isinstance(value, dict)})
    _print_table("Read as", facts.get("read_as"))
    _print_table("Settings", facts.get("settings"))
    if parameters := facts.get("parameters"):
        counts = parameters | {"total": sum(parameters.values())}
        _print_table("Parameters", {part: f"{count:>11,}" for part, count in counts.items()})


def _count(episodes: Iterable["reverie.Episode"]) -> dict[str, Any]:
    sizes = [(episode.steps, len(episode)) for episode in episodes]
    return {
        "episodes": len(sizes),
        "steps": sum(size[0] for size in sizes),
        "rows": sum(size[1] for size in sizes),
    }


def _describe(folder: "RunFolder") -> dict[str, Any]:
    from reverie.data.episode_folder import EpisodeFolder
    from reverie.runs.checkpoints import CheckpointFolder
    from reverie.runs.description import Description
    from reverie.runs.parameters import parameter_counts
    from reverie.training.problem import interface_of

    description, checkpoints = Description.read(folder.settings), CheckpointFolder(folder.checkpoints)
    latest = checkpoints.latest()
    return {
        "test_episodes": len(EpisodeFolder(folder.test_episodes).files()),
        "updates": latest.updates if latest else 0,
        "checkpoints": [saved.step for saved in checkpoints.files()],
        "env": description.env_name,
        "observe": description.observe,
        "preset": description.preset,
        "seed": description.seed,
        "read_as": interface_of(folder, description).describe(),
        "settings": description.shown_settings,
        "parameters": parameter_counts(latest.arrays) if latest else {},
    }


def _print_table(title: str | None, entries: Mapping[str, Any] | None) -> None:
    if not entries:
        return
    if title:
        print(f"\n{title}")
    width = max(map(len, entries))
    for name, value in entries.items():
        print(f"{'  ' if title else ''}{name:<{width}}  {value}")
