"""Frozen settings. Nothing here imports NumPy, so that the command line's help is quick."""

from reverie.settings.groups import (
    BehaviourSettings,
    DataSettings,
    DoubtSettings,
    EnvSettings,
    Keywords,
    LastLayerMethod,
    LearningSettings,
    LossSettings,
    ModelSettings,
    PlannerSettings,
    RunSettings,
    Settings,
    TrialSettings,
    View,
)

__all__ = [
    "BehaviourSettings",
    "DataSettings",
    "DoubtSettings",
    "EnvSettings",
    "Keywords",
    "LastLayerMethod",
    "LearningSettings",
    "LossSettings",
    "ModelSettings",
    "PlannerSettings",
    "RunSettings",
    "Settings",
    "TrialSettings",
    "View",
]
