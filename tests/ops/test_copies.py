import jax
import jax.numpy as jnp
import numpy as np

from reverie.ops.copies import replicate_with_one_sum


def test_each_weight_gets_the_sum_of_its_copies_gradients():
    rng = np.random.default_rng(0)
    shapes = {"scalar": (), "empty": (0, 2), "matrix": (2, 5), "large": (400, 400), "unused": (3,)}
    slopes = {name: rng.normal(size=(3, *shape)).astype(np.float32) for name, shape in shapes.items()}

    def loss(weights):
        copies = replicate_with_one_sum(3, weights)
        return sum(jnp.sum(copies[name] * slopes[name]) for name in shapes if name != "unused")

    gradients = jax.jit(jax.grad(loss))({name: jnp.ones(shape) for name, shape in shapes.items()})
    for name, slope in slopes.items():
        np.testing.assert_allclose(gradients[name], slope.sum(axis=0) * (name != "unused"), atol=1e-5)
