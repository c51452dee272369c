"""Dynamics cells, one to a file."""

from collections.abc import Callable

from reverie.models.dynamics.base import Belief, Cell
from reverie.models.dynamics.deterministic import DeterministicCell
from reverie.models.dynamics.direct import DirectCell
from reverie.models.dynamics.rssm import RSSM
from reverie.models.dynamics.stochastic import StochasticCell
from reverie.models.dynamics.transformer import TransformerCell
from reverie.models.dynamics.two_layer import TwoLayerCell

CELLS: dict[str, Callable[..., Cell]] = {
    "direct": DirectCell,
    "rssm": RSSM,
    "stochastic": StochasticCell,
    "deterministic": DeterministicCell,
    "two_layer": TwoLayerCell,
    "transformer": TransformerCell,
}

__all__ = ["CELLS", "Belief", "Cell"]
