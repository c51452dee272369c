"""`reverie info`."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any

import tyro

from reverie.cli.data_sets import from_flags
from reverie.cli.flags import JsonFlag
from reverie.cli.parsing import parse
from reverie.datasets.options import Reading
from reverie.errors import ReverieError

if TYPE_CHECKING:
    from reverie.runs.folder import RunFolder


@dataclass(frozen=True)
class Arguments:
    """Describe logs or a run: what was read, how it is aligned and what was dropped; settings and parameters."""

    sources: Annotated[tyro.conf.Positional[tuple[str, ...]], tyro.conf.arg(metavar="RUN_OR_DATA")]
    """A run's or a few-shot learner's folder; or logs, or folders of them."""
    reading: Reading = field(default_factory=Reading)
    json: JsonFlag = False


def run(arguments: Sequence[str]) -> None:
    parsed = parse(Arguments, "info", arguments)
    facts = _facts(parsed.sources, from_flags(parsed.reading))
    if parsed.json:
        print(json.dumps(facts))
        return
    tables = {name: value for name, value in facts.items() if isinstance(value, dict)}
    sentences: dict[str, list[str]] = {
        name: facts[name] for name in ("remarks", "dropped", "warnings") if name in facts
    }
    _print_table(None, {name: value for name, value in facts.items() if name not in tables | sentences})
    for title, lines in sentences.items():
        if lines:
            print(f"\n{title.capitalize()}", *lines, sep="\n  ")
    parameters = tables.pop("parameters", None)
    for title, entries in tables.items():
        _print_table(title.replace("_", " ").capitalize(), entries)
    if parameters:
        counts = parameters | {"total": sum(parameters.values())}
        _print_table("Parameters", {part: f"{count:>11,}" for part, count in counts.items()})


def _facts(sources: Sequence[str], reading: Reading) -> dict[str, Any]:
    from reverie.datasets.reading import read_data
    from reverie.datasets.signals.roles import NoActionsNamed
    from reverie.datasets.sources import is_run
    from reverie.datasets.summary import summary_of, summary_of_table
    from reverie.runs.folder import RunFolder

    if len(sources) == 1 and (folder := RunFolder.at(sources[0])).fewshot.exists():
        return _fewshot_facts(folder, reading)
    try:
        recordings = read_data(sources, reading)
    except NoActionsNamed as unnamed:
        if reading.given:
            raise
        return summary_of_table(unnamed.table)
    is_one_run = len(sources) == 1 and is_run(recordings.sources[0])
    return summary_of(recordings) | (_run_facts(sources[0]) if is_one_run else {})


def _fewshot_facts(folder: "RunFolder", reading: Reading) -> dict[str, Any]:
    from reverie.fewshot.storage import RunConfig, facts_of

    if reading.given:
        raise ReverieError(f"{reading.given[0]} has no effect on a few-shot learner. Leave it out.")
    config = RunConfig.read(folder)
    assert config
    return facts_of(folder, config)


def _print_table(title: str | None, entries: Mapping[str, Any]) -> None:
    if not entries:
        return
    if title:
        print(f"\n{title}")
    width = max(map(len, entries))
    for name, value in entries.items():
        print(f"{'  ' if title else ''}{name:<{width}}  {value if title == 'Settings' else _shown(value)}")


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.7g}"
    if isinstance(value, list):
        return f"[{', '.join(map(_shown, value))}]"
    if isinstance(value, dict):
        return ", ".join(f"{name} {_shown(part)}" for name, part in value.items())
    return "none" if value is None else str(value)


def _run_facts(path: str) -> dict[str, Any]:
    from reverie.datasets.storage.episode_folder import EpisodeFolder
    from reverie.runs.checkpoints import CheckpointFolder, parameter_counts
    from reverie.runs.config import RunConfig
    from reverie.runs.folder import RunFolder
    from reverie.setup.probing import env_spec_of

    folder = RunFolder.at(path)
    config, checkpoints = RunConfig.read(folder.settings), CheckpointFolder(folder.checkpoints)
    latest = checkpoints.latest()
    # A fit leaves its logs where they are, and has no episodes of its own to count.
    fitted = latest if config.settings.learns_from == "logs" else None
    rows = fitted.steps // (config.settings.env.action_repeat or 1) if fitted else 0
    return (
        ({"episodes": fitted.episodes, "steps": fitted.steps, "rows": rows} if fitted else {})
        | {
            "test_episodes": len(EpisodeFolder(folder.test_episodes).files()),
            "updates": latest.updates if latest else 0,
            "checkpoints": [saved.step for saved in checkpoints.files()],
            "env": config.env_name,
            "observe": config.observe,
            "preset": config.preset,
            "recipe": config.recipe,
            "seed": config.seed,
            "read_as": env_spec_of(folder, config).describe(config.settings.learns_from != "logs"),
            "settings": config.shown_settings,
            "parameters": parameter_counts(latest.arrays) if latest else {},
        }
        | ({"words": dict(Counter(latest.words).most_common())} if latest and latest.words else {})
    )
