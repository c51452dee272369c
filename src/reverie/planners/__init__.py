"""Planners, one to a file."""

from collections.abc import Callable

from reverie.planners.base import Planner
from reverie.planners.cem import CEM
from reverie.planners.mppi import MPPI

PLANNERS: dict[str, Callable[..., Planner]] = {"cem": CEM, "mppi": MPPI}

__all__ = ["PLANNERS", "Planner"]
