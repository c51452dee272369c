"""Planners, one to a file."""

from collections.abc import Callable

from reverie.core import Controls
from reverie.planners.base import Planner
from reverie.planners.cem import CEM
from reverie.planners.mppi import MPPI
from reverie.settings import PlannerSettings

PLANNERS: dict[str, Callable[[PlannerSettings, Controls], Planner]] = {"cem": CEM, "mppi": MPPI}

__all__ = ["PLANNERS", "Planner"]
