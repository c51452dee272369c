"""What `reverie info` says about a run."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reverie.runs.folder import RunFolder


def describe(folder: "RunFolder") -> dict[str, Any]:
    from reverie.datasets.storage.episode_folder import EpisodeFolder
    from reverie.runs.checkpoints import CheckpointFolder, parameter_counts
    from reverie.runs.config import RunConfig
    from reverie.setup.probing import env_spec_of

    config, checkpoints = RunConfig.read(folder.settings), CheckpointFolder(folder.checkpoints)
    latest = checkpoints.latest()
    # A fit leaves its logs where they are, and has no episodes of its own to count.
    fitted = latest if config.settings.learns_from == "logs" else None
    rows = fitted.steps // (config.settings.env.action_repeat or 1) if fitted else 0
    return ({"episodes": fitted.episodes, "steps": fitted.steps, "rows": rows} if fitted else {}) | {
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
