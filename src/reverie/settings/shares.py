"""Working out how large a batch is, and refusing sizes that a mesh cannot share out."""

from dataclasses import replace

from reverie.errors import ReverieError
from reverie.settings.groups import Settings
from reverie.settings.learning import LearningSettings
from reverie.settings.mesh import MeshPlan


def on_mesh(settings: Settings, mesh: MeshPlan) -> Settings:
    """With the batch as its total of windows. The usual rules leave members and candidates whole if they must."""
    settings = with_total_batch(settings, mesh.ways("batch"))
    rules = dict(mesh.rules)
    for dimension, sizes in _sizes(settings, mesh.processes).items():
        ways, axis = mesh.ways(dimension), rules.get(dimension)
        uneven = [(name, size) for name, size in sizes.items() if size % ways]
        if (uneven or not sizes) and mesh.has_usual_rules and dimension in ("members", "candidates"):
            rules.pop(dimension, None)
        elif axis and not sizes:
            raise ReverieError(f"This agent has no {dimension} to split. Leave that out of the layout.")
        elif uneven:
            name, size = uneven[0]
            raise ReverieError(
                f"{name} is {size:,}, which does not divide among the {ways} devices of the axis {axis}. "
                f"Make it a multiple of {ways}, such as {size + -size % ways:,}, or change the mesh."
            )
    each, parts = settings.learning.batch_size // mesh.ways("batch"), settings.learning.micro_batches
    if each % parts:
        raise ReverieError(
            f"A replica's {each} windows do not divide into {parts} micro_batches. Change those, or batch_size."
        )
    return replace(settings, mesh=mesh._replace(rules=tuple(rules.items())) if mesh.devices > 1 else MeshPlan())


def with_total_batch(settings: Settings, replicas: int = 1) -> Settings:
    """A batch that grows with the replicas is drawn as much less often, so each row is learned from as often."""
    learning, windows = settings.learning, _windows(settings.learning)
    times = replicas if learning.batch_per == "replica" else 1
    if windows * times % settings.loss.views:
        raise ReverieError(f"Two views need an even batch_size, and it is {windows * times}. Raise it by one.")
    total = replace(
        learning,
        batch_size=windows * times,
        batch_unit="windows",
        batch_per="mesh",
        updates_per_decision=learning.updates_per_decision / times,
        updates_per_episode=-(-learning.updates_per_episode // times),
        early_updates=learning.early_updates // times,
    )
    return replace(settings, learning=total)


def shares_in_words(settings: Settings) -> dict[str, str]:
    mesh = settings.mesh._replace(is_local=False)
    splits = [f"{dimension} over {axis}" for dimension, axis in mesh.rules if mesh.ways(dimension) > 1]
    place = f" in {mesh.processes} processes" * (mesh.processes > 1)
    return {"mesh": f"{mesh}{place}, splitting {', '.join(splits)}"} if mesh.axes else {}


def _windows(learning: LearningSettings) -> int:
    if learning.batch_unit == "windows":
        return learning.batch_size
    if left := -learning.batch_size % learning.window:
        raise ReverieError(
            f"batch_size is {learning.batch_size:,} steps, which do not divide into windows of {learning.window}. "
            f"Make it a multiple of that, such as {learning.batch_size + left:,}."
        )
    return learning.batch_size // learning.window


def _sizes(settings: Settings, processes: int) -> dict[str, dict[str, int]]:
    """For each dimension, the settings that give its lengths."""
    model, planner = settings.model, settings.planner
    batch = {"batch_size, in windows,": settings.learning.batch_size}
    if settings.abilities.is_on_policy:
        batch = {"envs, over all processes,": settings.env.envs * processes}
    return {
        "batch": batch,
        "units": {"hidden_size": model.hidden_size}
        | ({"memory_size": model.memory_size} if model.cell == "transformer" else {}),
        "members": {"members": model.members} if model.members > 1 else {},
        "candidates": {"candidates": planner.candidates} if planner.planner != "policy" else {},
    }
