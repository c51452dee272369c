"""The contract checks pass what is right, and name what is wrong."""

import jax
import jax.numpy as jnp
import pytest
from own_code import Constant, Guess, Plain, Pooling, Shooting, small_features

from reverie import ReverieError
from reverie.extend import Planner, SamplingPlanner, check_cell, check_encoder, check_loss, check_planner
from reverie.models.dynamics import CELLS
from reverie.planners import PLANNERS


@pytest.mark.parametrize(
    "cell", [Plain, CELLS["rssm"], *(pytest.param(each, marks=pytest.mark.slow) for each in CELLS.values())]
)
def test_good_cells_pass(cell):
    check_cell(cell, context=4)


class Blind(Plain):
    def correct(self, prior, embedding, noise):
        return prior


class Passive(Plain):
    def predict(self, belief, action, noise):
        return super().predict(belief, 0 * action, noise)


class Growing(Plain):
    def predict(self, belief, action, noise):
        return super().predict(belief, action, noise)._replace(memory=action)


class Untaught(Plain):
    def loss(self, prior, posterior, free_nats, pull):
        return jax.lax.stop_gradient(super().loss(prior, posterior, free_nats, pull))


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        (Blind, "own step's embedding"),
        (Passive, "on the action"),
        (Growing, "predict must return"),
        (Untaught, "gradient"),
    ],
)
def test_a_broken_cell_is_told_why(cell, words):
    with pytest.raises(AssertionError, match=words):
        check_cell(cell)


def test_a_size_that_is_not_static_is_named():
    class Counting(Plain):
        layers: int

        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.layers = 2

    with pytest.raises(ReverieError, match=r"Counting\.layers .*static=True"):
        check_cell(Counting)


def test_encoders():
    class Mixing(Pooling):
        def __call__(self, observations):
            return super().__call__(observations - observations.mean(axis=0))

    check_encoder(Pooling, (8, 6, 3))
    with pytest.raises(AssertionError, match="other rows"):
        check_encoder(Mixing, (4,))


class Linearly(SamplingPlanner):
    def weigh(self, scores):
        return jnp.arange(len(scores), 0, -1, dtype=float)


@pytest.mark.parametrize("planner", [Shooting, Linearly, *PLANNERS.values()])
def test_good_planners_pass(planner):
    check_planner(planner)


def test_a_broken_planner_is_told_why():
    class OneStep(Planner):
        def search(self, score, start, proposals, key):
            return start[0]

    with pytest.raises(AssertionError, match="top of a quadratic"):
        check_planner(Constant)
    with pytest.raises(ReverieError, match=r"Return one plan, as \(3, 2\)"):
        check_planner(OneStep)
    with pytest.raises(ReverieError, match="not a planner"):
        check_planner(Plain)


def test_good_losses_pass():
    check_loss(small_features)
    check_loss(Guess)


@pytest.mark.parametrize(
    ("loss", "error", "words"),
    [
        (lambda model, batch: jnp.mean(batch.features**2), AssertionError, "Padding"),
        (lambda model, batch: batch.rewards**2, AssertionError, "gradient for some weight"),
        (lambda model, batch: batch.features**2, ReverieError, "any further axis"),
    ],
)
def test_a_broken_loss_is_told_why(loss, error, words):
    with pytest.raises(error, match=words):
        check_loss(loss)
