"""The optimisers and their rates, against Optax and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from reverie import ReverieError
from reverie.core import Position
from reverie.nn.parts import part_of
from reverie.nn.stacked import Stacked
from reverie.optim.optax_rules import check_rule
from reverie.optim.optimiser import Optimiser
from reverie.optim.schedules import Plateau, scheduled
from reverie.optim.shampoo import scale_by_shampoo
from reverie.settings import LearningSettings, Settings
from reverie.settings.options import with_values
from reverie.setup.budget import Budget


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def optimiser(name="shampoo", rate=0.1, epsilon=1e-8, clip_norm=1e9, **settings):
    return Optimiser(with_values(Settings(), {"optimiser": name} | settings).learning, rate, epsilon, clip_norm)


def test_adam_clips_first_and_then_matches_optax():
    weights = expected = {"w": jnp.array([1.0, -2.0])}
    reference = optax.chain(optax.clip_by_global_norm(5.0), optax.adam(0.1, eps=1e-4))
    state, reference_state = optimiser("adam").init(weights), reference.init(weights)
    for gradient, size in [([30.0, 40.0], 50), ([0.3, -0.4], 0.5)]:
        gradients = {"w": jnp.array(gradient)}
        weights, state, norm = optimiser("adam", epsilon=1e-4, clip_norm=5.0).step(weights, gradients, state)
        changes, reference_state = reference.update(gradients, reference_state)
        expected = optax.apply_updates(expected, changes)
        assert norm == pytest.approx(size)
    np.testing.assert_allclose(weights["w"], expected["w"], atol=1e-6)


def steps_of(gradients):
    weights = jnp.zeros_like(gradients[0])
    step = jax.jit(optimiser().step)
    state, steps = optimiser().init(weights), []
    for gradient in gradients:
        moved, state, _ = step(weights, gradient, state)
        steps.append(np.asarray(moved))
    return steps


@pytest.mark.parametrize("shape", [(4, 6), (400, 4)], ids=["inputs", "outputs"])
def test_shampoos_first_step_evens_out_the_singular_values_at_a_fixed_size(rng, shape):
    gradient = 1e-3 * rng.normal(size=shape).astype(np.float32)
    left, values, right = np.linalg.svd(gradient, full_matrices=False)
    evened = left * (values / np.sqrt(values**2 + 0.051 * np.mean(values**2))) @ right
    expected = -0.1 * 0.25 * evened / np.sqrt(np.mean(evened**2))
    np.testing.assert_allclose(steps_of([jnp.array(gradient)])[0], expected, atol=1e-3)


@pytest.mark.parametrize(("side", "rank"), [(2, 1), (64, 64), (320, 1), (320, 100)])
def test_shampoos_inverse_root_is_right_to_a_hundredth_at_the_least_damping(rng, side, rank):
    gradient = (rng.normal(size=(side, rank)) * 0.8 ** np.arange(rank)).astype(np.float32)
    shampoo = scale_by_shampoo()
    state = jax.jit(shampoo.update)(
        gradient[:, [0, *range(rank)]], shampoo.init(np.zeros((side, rank + 1)))._replace(count=64)
    )[1]
    values, vectors = np.linalg.eigh(np.asarray(state.nu.covariance, float))
    root = (vectors * np.sqrt(values / values.mean() + 1e-3)) @ vectors.T
    singular_values = np.linalg.svd(root @ np.asarray(state.nu.inverse_root))[1]
    np.testing.assert_allclose(singular_values, singular_values[[0, -1]].mean(), rtol=0.01)


def test_shampoo_stands_still_with_no_gradient_and_stays_bounded_when_one_appears():
    steps = steps_of([jnp.zeros((3, 3))] * 9 + [jnp.full((3, 3), 1e6)])
    assert not np.any(steps[:-1])
    np.testing.assert_allclose(steps[-1], -0.025, rtol=1e-4)


def test_shampoo_fits_correlated_inputs_far_sooner_than_adam(rng):
    inputs = jnp.array(rng.normal(size=(64, 8)) * np.geomspace(1, 0.03, 8) @ np.linalg.qr(rng.normal(size=(8, 8)))[0])
    targets = inputs @ rng.normal(size=(8, 8))

    def loss(weights):
        return jnp.mean((inputs @ weights - targets) ** 2)

    def last_loss(name):
        def update(carry, rate):
            return optimiser(name, rate).step(carry[0], jax.grad(loss)(carry[0]), carry[1])[:2], None

        start = jnp.zeros((8, 8)), optimiser(name).init(jnp.zeros((8, 8)))
        return loss(jax.lax.scan(update, start, jnp.linspace(0.2, 0, 100))[0][0])

    assert last_loss("shampoo") < last_loss("adam") / 10


def test_shampoo_works_alone_in_an_optax_chain(rng):
    chain = optax.chain(optax.clip_by_global_norm(5.0), scale_by_shampoo(), optax.scale_by_learning_rate(0.1))
    adam, own = optax.chain(optax.clip_by_global_norm(5.0), optax.adam(0.1)), optimiser(clip_norm=5.0)
    by_chain = by_adam = by_own = {"matrix": jnp.zeros((4, 6)), "bias": jnp.zeros(6)}
    chain_state, adam_state, own_state = chain.init(by_chain), adam.init(by_adam), own.init(by_own)
    update, step = jax.jit(chain.update), jax.jit(own.step)
    for _ in range(10):
        gradients = {name: jnp.array(3 * rng.normal(size=each.shape)) for name, each in by_chain.items()}
        changes, chain_state = update(gradients, chain_state, by_chain)
        assert jnp.sqrt(jnp.mean(changes["matrix"] ** 2)) == pytest.approx(0.1 * 0.25, rel=1e-4)
        by_chain = optax.apply_updates(by_chain, changes)
        changes, adam_state = adam.update(gradients, adam_state)
        by_adam = optax.apply_updates(by_adam, changes)
        by_own, own_state, _ = step(by_own, gradients, own_state)
    np.testing.assert_allclose(by_chain["bias"], by_adam["bias"], atol=1e-5)
    np.testing.assert_allclose(by_chain["matrix"], by_own["matrix"], atol=1e-5)


def test_stacked_copies_step_as_each_would_alone(rng):
    gradients = [
        {"w": jnp.array(size * rng.normal(size=(4, 6))), "b": jnp.array(rng.normal(size=6))} for size in (1, 50)
    ]

    def step(slopes):
        weights = optax.tree.zeros_like(slopes)
        return optimiser().step(weights, slopes, optimiser().init(weights))[0]

    together, alone = jax.jit(step)(Stacked.of(gradients)), Stacked.of(list(map(jax.jit(step), gradients)))
    for name in "wb":
        np.testing.assert_allclose(together.copies[name], alone.copies[name], atol=1e-5)


@pytest.mark.parametrize(
    ("name", "keywords"), [("sgd", {"momentum": 0.5}), ("adamw", {"weight_decay": 0.3}), ("lion", {})]
)
def test_an_optax_rule_runs_after_the_clip(name, keywords):
    own = optimiser(name, clip_norm=5.0, optimiser_kwargs=keywords)
    reference = optax.chain(optax.clip_by_global_norm(5.0), getattr(optax, name)(0.1, **keywords))
    check_rule(name, own.settings.optimiser_kwargs.text)
    weights = expected = jnp.array([1.0, -2.0])
    state, reference_state = own.init(weights), reference.init(weights)
    for gradient in jnp.array([[30.0, 40.0], [0.3, -0.4]]):
        weights, state, _ = own.step(weights, gradient, state)
        changes, reference_state = reference.update(gradient, reference_state, expected)
        expected += changes
    np.testing.assert_allclose(weights, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "keywords", "words"),
    [("adamww", "{}", "Did you mean adamw"), ("sgd", '{"beta": 1}', "beta"), ("lbfgs", "{}", "only gradients")],
)
def test_a_rule_that_cannot_work_is_refused(name, keywords, words):
    with pytest.raises(ReverieError, match=words):
        check_rule(name, keywords)


def test_a_frozen_part_neither_decays_nor_counts_in_the_norm():
    weights = {"reward": jnp.ones(1), "dynamics": jnp.ones(1)}
    own = optimiser("adamw", freeze="dynamics", optimiser_kwargs='{"weight_decay": 1}')
    moved, _, norm = own.step(weights, {"reward": jnp.full(1, 3.0), "dynamics": jnp.full(1, 4.0)}, own.init(weights))
    assert (norm, moved["dynamics"][0], moved["reward"][0]) == (3, 1, pytest.approx(0.8))


@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("model/weights/observations/a/decoder/encoder/layers/0/weight", "encoder"),
        ("model/weights/observations/a/encoder/decoder/hidden/layers/0/weight", "decoder"),
        ("model/weights/observations/image/projection/bias", "decoder"),
        ("model/statistics/observations/state/lowest", "encoder"),
        ("model/statistics/reward/lowest", "reward"),
        ("behaviour/weights/critics/0/output/bias", "value"),
        ("model_optimiser/first_moment/reward/network/output/bias", None),
    ],
)
def test_each_array_has_its_part(name, part):
    assert part_of(name) == part


@pytest.mark.parametrize(("kind", "at_a_third"), [("constant", 1), ("linear", 0.2 + 0.8 * 2 / 3), ("cosine", 0.8)])
def test_a_rate_warms_up_and_then_follows_its_schedule(kind, at_a_third):
    settings = LearningSettings(rate_warmup=10, rate_schedule=kind, least_rate_share=0.2)
    found = [
        scheduled(settings, jnp.int32(updates), Position(share=np.float32(share)))
        for updates, share in [(0, 0), (9, 0), (50, 1 / 3), (99, 1)]
    ]
    np.testing.assert_allclose(found, [0.1, 1, at_a_third, 1 if kind == "constant" else 0.2], rtol=1e-5)


def test_a_run_is_as_far_as_its_nearest_limit():
    assert Budget(1000, None, 0.0).position(250, 7, 99.0)[:2] == (250, 0.25)
    assert Budget(None, None, 0.0, updates=10).position(0, 20, 99.0).share == 1
    assert Budget(10**6, 1e-9, 0.0).position(1, 0, 5.0).share == pytest.approx(1)


def test_a_plateau_lowers_the_rate_only_when_a_check_is_worse_than_those_before():
    settings, means = LearningSettings(plateau_factor=0.5, least_rate_share=0.2), [9.0, 1, 4.9, 5.1, 4, 6, 9]

    def follow(plateau, step):
        return (after := plateau.after(*step, settings)), after.share

    shares = jax.lax.scan(follow, Plateau.empty(), (jnp.repeat(jnp.array(means), 100), jnp.arange(1, 701)))[1]
    np.testing.assert_allclose(shares[99::100], [1, 1, 1, 0.5, 0.5, 0.25, 0.2])
    assert shares[398] == 1
