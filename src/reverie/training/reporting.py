"""Gathering what a run's report shows."""

import itertools
import warnings
from dataclasses import replace

import jax

from reverie.data.episode_folder import EpisodeFolder
from reverie.data.windows import openings
from reverie.files import write_atomically
from reverie.runs.checkpoints import CheckpointFolder
from reverie.runs.metrics import Row, read_metrics
from reverie.runs.progress import clock, say, short_number
from reverie.runs.report.contents import Contents, Predictions
from reverie.seeding import key_for
from reverie.training import compiled
from reverie.training.journal import stored_episodes
from reverie.training.snapshot import Snapshot

_EPISODES, _WINDOW, _CONTEXT = 6, 50, 5


def report_seconds(compiling_seconds: float) -> float:
    """The report compiles and draws, so its cost on this machine is guessed from the cost of compiling."""
    return 5.0 + 0.4 * compiling_seconds


def write_report_if_stale(snapshot: Snapshot) -> None:
    folder = snapshot.folder
    sources = (folder.settings, CheckpointFolder(folder.checkpoints).files()[-1].path)
    if not folder.report.is_file() or any(folder.report.stat().st_mtime <= each.stat().st_mtime for each in sources):
        write_report(snapshot)
    say(f"Report: {folder.report}")


def write_report(snapshot: Snapshot) -> None:
    # Matplotlib takes a second or more to import, and only this needs it.
    from reverie.runs.report.page import render

    folder, description, interface = snapshot.folder, snapshot.description, snapshot.interface
    rows = read_metrics(folder.metrics)
    contents = Contents(
        title=f"{description.env_name} from {description.observe}",
        facts=_results(snapshot, rows) | interface.describe(),
        settings=description.shown_settings,
        rows=rows,
        seconds=snapshot.checkpoint.seconds,
        seconds_per_row=interface.seconds_per_row,
        clip=folder.clip.read_bytes() if folder.clip.is_file() else None,
        predictions=_predictions(snapshot),
    )
    with warnings.catch_warnings():
        # The browser draws the charts' text, so a letter that Matplotlib's font lacks does no harm.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        page = render(contents)
    write_atomically(folder.report, page.encode(errors="replace"))


def _results(snapshot: Snapshot, rows: list[Row]) -> dict[str, str]:
    checkpoint, description, facts = snapshot.checkpoint, snapshot.description, {}
    if tests := [row for row in rows if "test/return" in row]:
        facts["latest test return"] = f"{short_number(tests[-1]['test/return'])} at step {tests[-1]['step']:,}"
    if returns := [row["train/return"] for row in rows if "train/return" in row]:
        few = max(1, min(description.settings.learning.warmup_episodes, len(returns) // 2))
        first, last = (short_number(sum(part) / len(part)) for part in (returns[:few], returns[-4:]))
        facts["training return"] = f"{first} at first, {last} lately"
    return facts | {
        "experience": f"{checkpoint.steps:,} steps in {checkpoint.episodes:,} episodes",
        "updates": f"{checkpoint.updates:,}",
        "time": clock(sum(checkpoint.seconds.values())),
        "preset": f"{description.preset}, seed {description.seed}",
    }


def _predictions(snapshot: Snapshot) -> Predictions | None:
    """On the newest test episodes, or on training episodes until there is a test."""
    folder, interface = snapshot.folder, snapshot.interface
    for path in (folder.test_episodes, folder.episodes):
        newest = stored_episodes(EpisodeFolder(path), interface, newest_first=True)
        if episodes := [episode for _, episode in itertools.islice(newest, _EPISODES)]:
            window = min(_WINDOW, 1 + max(map(len, episodes)))
            truth, batch = (
                openings([reader.steps_of(episode) for episode in episodes], window)
                for reader in (replace(interface, blur=0.0), interface)
            )
            context, key = min(_CONTEXT, window // 2), key_for(snapshot.description.seed, "report")
            model = jax.device_get(compiled.diagnostics(snapshot.agent, snapshot.state, batch, context, key))
            return Predictions(interface.spec, truth, batch, model, context, are_held_out=path == folder.test_episodes)
    return None
