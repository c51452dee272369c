"""Frozen settings. Nothing here imports NumPy, so that the command line's help is quick."""

from reverie.settings.groups import (
    BehaviourSettings,
    DataSettings,
    EnvSettings,
    LearningSettings,
    LossSettings,
    ModelSettings,
    PlannerSettings,
    RunSettings,
    Settings,
)

__all__ = [
    "BehaviourSettings",
    "DataSettings",
    "EnvSettings",
    "LearningSettings",
    "LossSettings",
    "ModelSettings",
    "PlannerSettings",
    "RunSettings",
    "Settings",
]
