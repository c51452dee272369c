"""The pieces that an export restates as array operations, each against its original."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from onnx import helper
from PIL.Image import Resampling

from reverie.envs.spaces import frames
from reverie.envs.spaces.actions import ActionCodec
from reverie.export import actions, observations
from reverie.export.graph import traced_key
from reverie.export.onnx_builder import Builder, Untranslatable, onnx_type
from reverie.export.onnx_format import translate
from reverie.export.onnx_rules import OPSET
from reverie.seeding import key_for


def in_onnx(function, example):
    """A function from one array to a list of them, under onnxruntime."""
    builder = Builder()
    results = translate(builder, jax.make_jaxpr(function)(example), ["x"])
    outputs = {f"y{index}": result for index, result in enumerate(results)}
    nodes, constants = builder.finish(outputs)
    inputs = [helper.make_tensor_value_info("x", onnx_type(example.dtype), example.shape)]
    graph = helper.make_graph(nodes, "test", inputs, list(map(helper.make_empty_tensor_value_info, outputs)), constants)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", OPSET)])
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return lambda values: session.run(None, {"x": values})


@pytest.mark.parametrize("shape", [(400, 600, 3), (700, 100, 3), (84, 84, 4), (24, 40, 1), (32, 32, 3)])
@pytest.mark.parametrize("resampling", [Resampling.BILINEAR, Resampling.BOX])
def test_frames_round_to_the_same_bytes(shape, resampling):
    def prepare(frame):
        return [observations.resize(frame.astype(jnp.float32), 32, resampling)]

    rng, blank = np.random.default_rng(0), np.zeros(shape, np.uint8)
    noisy = rng.integers(256, size=(3, *shape), dtype=np.uint8)
    runtimes = jax.jit(prepare), in_onnx(prepare, blank)
    for frame in (blank, blank + 255, *noisy):
        wanted = frames.resize(frame, 32, 32, resampling)
        for runtime in runtimes:
            np.testing.assert_array_equal(runtime(frame)[0], wanted)


def test_depths_round_to_the_same_levels():
    depths, picture = np.arange(5000, dtype=np.uint16).reshape(50, 100, 1), frames.FrameFormat(0, 5000.0)
    exported = observations.to_levels(jnp.asarray(depths, jnp.float32), picture)
    np.testing.assert_array_equal(exported, picture.to_frame(depths))


@pytest.mark.parametrize("seed", [0, 7, 2**40, 2**130])
def test_keys_are_those_of_the_policy(seed):
    for counter in (0, 1, 70_000, 2**32 - 1):
        key = traced_key(seed, "policy", jnp.uint32(counter))
        np.testing.assert_array_equal(jax.random.key_data(key), key_for(seed, "policy", counter))


def test_a_rate_limit_holds_after_rounding():
    rng = np.random.default_rng(0)
    limits, last = rng.uniform(0.01, 1, 2000), (rng.uniform(-1, 1, 2000) ** 5 * 100).astype(np.float32)
    action_codec = ActionCodec.of_space(spaces.Box(-1000, 1000, (2000,)), tuple(limits))

    def move(last):
        return [actions.execute(action_codec, jnp.resize(jnp.array([-1.0, 1.0]), 2000), last)[0]]

    for runtime in (jax.jit(move), in_onnx(move, last)):
        moved = np.abs(np.asarray(runtime(last)[0], float) - last)
        assert np.all(moved <= limits)
        np.testing.assert_allclose(moved, limits, atol=2e-5)


def test_a_receiver_gets_the_nearest_action_that_it_accepts():
    receiver = ActionCodec.of_space(spaces.Tuple([spaces.Box(-1, 1, (2,)), spaces.Discrete(4, start=1)]))
    action_codec = replace(ActionCodec.of_space(spaces.Box(-3, 3, (3,))), receiver=receiver)
    action = np.float32([0.5, -2, 2.7])
    run = in_onnx(lambda continuous: list(actions.outputs(action_codec, continuous, jnp.zeros(0)).values()), action)
    np.testing.assert_equal(tuple(run(action)), action_codec.member(action))


def test_primitives_mean_the_same_in_onnx():
    def everything(x):
        return [
            *(each(x) for each in (jnp.tanh, jnp.expm1, jnp.sin, jnp.cos, jnp.ceil, jnp.rint, jnp.square, jnp.sign)),
            *(each(30 * x) for each in (jax.nn.softplus, jax.nn.silu, jax.nn.softmax, jax.nn.relu, jax.nn.elu)),
            *(each(x, axis=1) for each in (jnp.sum, jnp.min, jnp.max, jnp.argmin, jnp.argmax, jnp.var)),
            *jnp.split(x, [1], axis=2),
            *jnp.unstack(x, axis=1),
            jnp.stack([x, x**3], axis=1),
            jnp.concatenate([x[:, :0], x[:, ::2]], axis=1),
            jnp.einsum("bik,bjk->jbi", x, x),
            jnp.einsum("abc,abd->cd", x, x),
            jnp.broadcast_to(x[0, :, :1], (5, 3, 2)),
            jnp.where(x > 0, x < 1, x != 0).any(axis=0),
            jnp.isfinite(jnp.log(x)),
            jax.nn.one_hot(jnp.argmax(x, -1), 4),
        ]

    x = np.random.default_rng(0).normal(size=(2, 3, 4)).astype(np.float32)
    for index, (found, wanted) in enumerate(zip(in_onnx(everything, x)(x), jax.jit(everything)(x), strict=True)):
        np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-6, err_msg=f"result {index}", strict=True)


def test_an_unknown_primitive_matters_only_if_it_is_used():
    x = np.float32([2, 1])
    assert in_onnx(lambda x: [jax.lax.sort(x), -x][1:], x)(x)[0].tolist() == [-2, -1]
    with pytest.raises(Untranslatable, match="sort"):
        in_onnx(lambda x: [-jax.lax.sort(x)], x)
