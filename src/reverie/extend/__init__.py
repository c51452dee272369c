"""What you need to give `train` or `fit` a cell, an encoder, a planner or a loss of your own, and to test it."""

from reverie.extend.checks import check_cell, check_encoder, check_loss, check_planner
from reverie.models.dynamics import Belief, Cell
from reverie.models.objectives.own import Loss, LossInputs
from reverie.models.world_model import WorldModel
from reverie.nn.layers import GRU, MLP, Linear
from reverie.nn.own import Encoder
from reverie.planners.base import Planner
from reverie.planners.sampling import SamplingPlanner
from reverie.settings import ModelSettings

__all__ = [
    "GRU",
    "MLP",
    "Belief",
    "Cell",
    "Encoder",
    "Linear",
    "Loss",
    "LossInputs",
    "ModelSettings",
    "Planner",
    "SamplingPlanner",
    "WorldModel",
    "check_cell",
    "check_encoder",
    "check_loss",
    "check_planner",
]
