"""Planners, which search for the sequence of actions with the highest score."""

from collections.abc import Callable

from reverie.core import Controls
from reverie.errors import ReverieError
from reverie.nn.layout import Layout
from reverie.planners.base import BasePlanner
from reverie.planners.sampling import CEM, MPPI
from reverie.settings import PlannerSettings
from reverie.settings.code import Code

PLANNERS: dict[str, Callable[..., BasePlanner]] = {"cem": CEM, "mppi": MPPI}


def build_planner(settings: PlannerSettings, controls: Controls, layout: Layout) -> BasePlanner:
    make = settings.planner.target if isinstance(settings.planner, Code) else PLANNERS[settings.planner]
    is_stray_class = isinstance(make, type) and not issubclass(make, BasePlanner)
    if is_stray_class or not isinstance(planner := make(settings, controls, layout), BasePlanner):
        raise ReverieError(f"{settings.planner} is not a planner. Subclass reverie.extend.Planner or SamplingPlanner.")
    return planner
