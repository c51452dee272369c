import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reverie.models.objectives.windows import random_shift
from reverie.ops.gaussian import Gaussian, entropy, kl_divergence, kl_to_standard_normal
from reverie.ops.returns import discounted_return, lambda_returns
from reverie.ops.transforms import masked_mean, scale_gradient

seeds = st.integers(0, 2**31)


@given(seeds)
def test_kl_and_entropy_match_numerical_integration(seed):
    rng = np.random.default_rng(seed)
    means, stds = rng.normal(size=(2, 3)), rng.uniform(0.3, 2, (2, 3))
    grid = np.linspace(-25, 25, 20_001)[:, None]
    log_p, log_q = (
        -0.5 * ((grid - m) / s) ** 2 - np.log(s * np.sqrt(2 * np.pi)) for m, s in zip(means, stds, strict=True)
    )
    p, q = (Gaussian(jnp.array(m), jnp.array(s)) for m, s in zip(means, stds, strict=True))
    mass = np.exp(log_p) * (grid[1] - grid[0])
    assert kl_divergence(p, q) == pytest.approx(np.sum(mass * (log_p - log_q)), rel=1e-4)
    assert entropy(p) == pytest.approx(-np.sum(mass * log_p), rel=1e-4)
    assert kl_divergence(p, p) == pytest.approx(0, abs=1e-6)


def test_kl_to_the_standard_normal():
    expected = 0.5 * (4 + 9 - 1) - np.log(2)
    assert kl_to_standard_normal(Gaussian(jnp.array([3.0]), jnp.array([2.0]))) == pytest.approx(expected)


@given(seeds, st.sampled_from([0.0, 0.9, 1.0]))
def test_lambda_returns_are_the_mixture_of_n_step_returns(seed, mixing):
    rng = np.random.default_rng(seed)
    rewards, values = rng.normal(size=(2, 5))
    discounts = rng.choice([0.0, 0.5, 0.97], 5)

    def n_step(start, end):
        total = values[end - 1]
        for t in reversed(range(start, end)):
            total = rewards[t] + discounts[t] * total
        return total

    expected = [
        sum((1 - mixing) * mixing ** (end - t - 1) * n_step(t, end) for end in range(t + 1, 5))
        + mixing ** (4 - t) * n_step(t, 5)
        for t in range(5)
    ]
    arrays = [jnp.array(each) for each in (rewards, discounts, values)]
    np.testing.assert_allclose(jax.jit(lambda_returns, static_argnums=3)(*arrays, mixing), expected, atol=1e-5)
    assert discounted_return(*arrays[:2], arrays[2][-1]) == pytest.approx(n_step(0, 5), abs=1e-5)


def test_masked_mean_ignores_what_is_masked():
    values = jnp.array([1.0, jnp.nan, 3.0])
    assert masked_mean(values, jnp.array([True, False, True])) == 2
    assert masked_mean(values, jnp.zeros(3, bool)) == 0


def test_scaling_a_gradient_keeps_the_value():
    value, gradient = jax.value_and_grad(lambda x: scale_gradient(x, 0.25) ** 2)(jnp.array(3.0))
    assert (value, gradient) == (9, 1.5)


def test_a_window_is_shifted_as_one_by_every_amount_within_the_limit_and_its_edges_repeat():
    time, _, down, across = np.indices((3, 200, 6, 7))
    moved = np.array(random_shift(jnp.stack([time, down, across], axis=-1), 1, jax.random.key(0)))
    shifts = moved[0, :, 2, 2, 1:] - 2
    assert set(map(tuple, shifts)) == {(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1)}
    y, x = shifts.T[..., None, None]
    np.testing.assert_array_equal(moved, np.stack([time, np.clip(down + y, 0, 5), np.clip(across + x, 0, 6)], axis=-1))
