import math
import operator

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.fft

from reverie import ReverieError
from reverie.nn import convolutions
from reverie.nn.frame_scaler import FrameScaler
from reverie.nn.heads import BernoulliHead, GaussianHead
from reverie.nn.layers import GRU, MLP
from reverie.nn.naming import named_arrays, stored, with_arrays
from reverie.nn.scalers import BitReducer, Moments, Standardiser
from reverie.settings import ModelSettings

KEY = jax.random.key(0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("convolve", [convolutions.shrink_by_products, convolutions.shrink_natively])
@pytest.mark.parametrize("side", [8, 9])
def test_convolution_matches_a_plain_loop(convolve, side, rng):
    images, kernel = rng.normal(size=(2, side, side + 2, 3)), rng.normal(size=(4, 4, 3, 5))
    expected = np.zeros((2, 3, 4, 5))
    for y, x in np.ndindex(3, 4):
        expected[:, y, x] = np.tensordot(images[:, 2 * y : 2 * y + 4, 2 * x : 2 * x + 4], kernel, 3)
    np.testing.assert_allclose(jax.jit(convolve)(images, kernel), expected, atol=1e-4)


@pytest.mark.parametrize("convolve", [convolutions.grow_by_products, convolutions.grow_natively])
@pytest.mark.parametrize(("size", "side"), [(5, 1), (5, 3), (6, 3)])
def test_transposed_convolution_matches_a_plain_loop(convolve, size, side, rng):
    images, kernel = rng.normal(size=(2, side, side, 3)), rng.normal(size=(size, size, 3, 4))
    expected = np.zeros((2, 2 * side + size - 2, 2 * side + size - 2, 4))
    for y, x in np.ndindex(side, side):
        expected[:, 2 * y : 2 * y + size, 2 * x : 2 * x + size] += np.einsum("ni,hwio->nhwo", images[:, y, x], kernel)
    np.testing.assert_allclose(jax.jit(convolve)(images, kernel), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("job", "size", "side"), [("shrink", 4, 8), ("shrink", 4, 9), ("grow", 5, 1), ("grow", 5, 3), ("grow", 6, 3)]
)
def test_products_have_the_gradients_of_native_convolutions(job, size, side, rng):
    images, kernel = (jnp.array(rng.normal(size=shape)) for shape in [(2, side, side, 3), (size, size, 3, 4)])

    def gradients(way):
        convolve = getattr(convolutions, f"{job}_{way}")
        return jax.jit(jax.grad(lambda *given: jnp.sin(convolve(*given)).sum(), (0, 1)))(images, kernel)

    for found, expected in zip(gradients("by_products"), gradients("natively"), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("transposed", [False, True])
def test_an_accelerator_convolves_in_half_precision_and_keeps_all_else_whole(transposed, rng, monkeypatch):
    layer, images = convolutions.Convolution(rng, 4, 3, 5, transposed), jnp.array(rng.normal(size=(2, 8, 8, 3)))

    def found():
        return jax.jit(lambda layer: (layer(images), jax.grad(lambda each: jnp.sum(each(images) ** 2))(layer).kernel))

    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    whole = found()(layer)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    for mixed, exact in zip(found()(layer), whole, strict=True):
        assert mixed.dtype == np.float32
        assert 1e-4 < np.abs(mixed - exact).max() / np.abs(exact).max() < 2e-2


def test_chunks_change_neither_values_nor_gradients(rng):
    weights, rows = jnp.array(rng.normal(size=(3, 2))), jnp.array(rng.normal(size=(57, 3)))

    def loss(weights, apply):
        return jnp.sum(rows[:, :2] * apply(lambda each: jnp.tanh(each @ weights + 1), rows))

    chunked, plain = (jax.value_and_grad(loss)(weights, apply) for apply in (convolutions.in_chunks, operator.call))
    for found, expected in zip(chunked, plain, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_gru_follows_its_equations(rng):
    gru, memory, inputs = GRU(rng, 2, 3), rng.normal(size=3), rng.normal(size=2)
    gates = 1 / (1 + np.exp(-(np.r_[inputs, memory] @ gru.gates.weight + 1)))
    candidate = np.tanh(np.r_[inputs, gates[:3] * memory] @ gru.candidate.weight)
    expected = gates[3:] * memory + (1 - gates[3:]) * candidate
    np.testing.assert_allclose(gru(jnp.array(memory), jnp.array(inputs)), expected, atol=1e-6)


@pytest.mark.parametrize("kind", [GaussianHead, BernoulliHead])
def test_a_heads_loss_is_least_when_its_mean_is_the_target(kind, rng):
    head, features = kind(MLP(rng, [3, 4, 1], "relu")), jnp.array(rng.normal(size=(5, 3)))

    def slope(targets):
        return jax.grad(lambda each: each.loss(features, targets).sum())(head).network.output.bias[0]

    assert slope(head.mean(features)) == pytest.approx(0, abs=1e-6)
    assert slope(head.mean(features) + 0.1) == pytest.approx(-0.5, abs=1e-5)


def test_moments_pool_batches_and_skip_padding(rng):
    batches, mask = rng.normal(5, 2, (3, 10, 2)) + np.arange(3)[:, None, None], np.arange(10) < 7
    moments = Moments.empty((2,))
    for batch in batches:
        moments = moments.updated(jnp.array(batch), jnp.array(mask))
    np.testing.assert_allclose(moments.mean, batches[:, mask].mean((0, 1)), rtol=1e-5)
    np.testing.assert_allclose(moments.variance, batches[:, mask].var((0, 1)), rtol=1e-4)


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e5])
def test_standardising_does_not_depend_on_units(unit, rng):
    plain = rng.normal(size=200)
    raw = jnp.array(np.stack([unit * (plain + 3), np.full(200, 7 * unit), unit * (np.arange(200) == 9)], axis=1))
    scaler = Standardiser.empty((3,)).updated(raw, jnp.ones(200, bool))
    scaled = scaler.scale(raw, KEY)
    np.testing.assert_allclose(scaled[:, 0], (plain - plain.mean()) / plain.std(), atol=1e-4)
    np.testing.assert_array_equal(scaled[:, 1], 0)
    assert scaled[9, 2] == pytest.approx(9.95)
    np.testing.assert_allclose(scaler.unscale(scaled), raw, atol=1e-4 * unit)


def frame_scaler(frames, **settings):
    return FrameScaler.empty(frames.shape[1:], ModelSettings(**settings)).updated(frames, jnp.ones(len(frames), bool))


@pytest.mark.parametrize("balance_colours", [False, True])
def test_frames_lose_their_background_and_have_a_total_variance_of_100(rng, balance_colours):
    frames = np.zeros((20, 16, 16, 3), np.uint8)
    frames[:, :4, :4] = rng.integers(128, size=(20, 4, 4, 3))
    on_black, on_scenery = jnp.array(frames), jnp.array(frames + rng.integers(128, size=(16, 16, 3), dtype=np.uint8))
    first, second = (
        frame_scaler(each, balance_colours=balance_colours).scale(each, KEY) for each in (on_black, on_scenery)
    )
    assert first.var(axis=0).sum() == pytest.approx(100, rel=1e-3)
    np.testing.assert_allclose(first, second, atol=1e-3)


@pytest.mark.parametrize("length", [12, 16, 32, 64])
def test_frames_are_measured_over_most_windows_of_a_batch(length):
    windows = np.arange(16 * length) % 16
    frames = jnp.array(255 * np.eye(16)[windows].reshape(-1, 4, 4, 1), jnp.uint8)
    scaler = frame_scaler(frames, frame_detail=1.0)
    mean_frame = scaler.unscale(jnp.zeros_like(scaler.scale(frames[:1], KEY)))
    assert np.count_nonzero(mean_frame > 1) >= 12


@pytest.mark.parametrize("shape", [(16, 16, 3), (9, 9, 1), (8, 8, 4)])
def test_frames_come_back_as_their_longest_cosine_waves(rng, shape):
    frames = jnp.array(rng.integers(256, size=(4, *shape), dtype=np.uint8))
    for detail in (0.5, 1.0):
        scaler, waves = frame_scaler(frames, frame_detail=detail), math.ceil(detail * shape[0])
        spectrum = scipy.fft.dctn(np.asarray(frames, float), axes=(1, 2), norm="ortho")
        wanted = scipy.fft.idctn(spectrum[:, :waves, :waves], s=shape[:2], axes=(1, 2), norm="ortho")
        np.testing.assert_allclose(scaler.unscale(scaler.scale(frames, KEY)), wanted, atol=1e-2)
        np.testing.assert_allclose(scaler.kept(frames), wanted, atol=0.501)


def test_frames_of_a_small_part_differ_more_the_further_it_moves_only_with_coarse_emphasis():
    frames = jnp.array(255 * (np.arange(32)[:, None, None, None] == np.indices((32, 32, 1))[1]), jnp.uint8)
    for emphasis, least, most in [(0.0, 0.99, 1.01), (1.5, 2.0, 4.0)]:
        scaled = frame_scaler(frames, frame_detail=1.0, coarse_emphasis=emphasis).scale(frames, KEY)
        near, far = (np.linalg.norm(scaled[8 + shift] - scaled[8]) for shift in (2, 12))
        assert least < far / near < most


def test_a_faint_hue_counts_as_much_as_brightness_but_noise_in_a_grey_scene_does_not(rng):
    def shares(hue):
        levels = 128 + 30 * rng.normal(size=(32, 8, 8, 1)) + hue * rng.normal(size=(32, 8, 8, 1)) * np.array([1, 0, -1])
        frames = jnp.array(np.clip(levels, 0, 255).round(), jnp.uint8)
        return frame_scaler(frames, frame_detail=1.0).scale(frames, KEY).var(axis=0).reshape(-1, 3).sum(axis=0)

    np.testing.assert_allclose(shares(hue=8), [50, 50, 0], atol=3)
    assert shares(hue=0.3)[0] > 95


def test_planet_frames_have_five_bits_and_noise_one_level_wide():
    frames = jnp.broadcast_to(jnp.array([0, 7, 8, 255], jnp.uint8), (2000, 4))
    levels = (BitReducer().scale(frames, KEY) + 0.5) * 32
    np.testing.assert_allclose(levels.min(axis=0), [0, 0, 1, 31], atol=0.01)
    np.testing.assert_allclose(levels.max(axis=0), [1, 1, 2, 32], atol=0.01)


def test_stored_names_survive_renaming():
    class Before(eqx.Module):
        first: dict = stored("table")

    class After(eqx.Module):
        renamed: dict = stored("table")

    arrays = named_arrays(Before({"a": (jnp.ones(2),)}))
    assert list(arrays) == ["table/a/0"]
    assert with_arrays(After({"a": (jnp.zeros(2),)}), arrays).renamed["a"][0].tolist() == [1, 1]
    with pytest.raises(ReverieError, match="table/a/0"):
        with_arrays(After({"a": (jnp.zeros(3),)}), arrays)


def test_a_title_screen_hardly_changes_the_scale_of_the_other_frames(rng):
    frames = np.zeros((32, 16, 16, 3), np.uint8)
    frames[np.arange(32), rng.integers(16, size=32), rng.integers(16, size=32)] = 255
    titled = np.concatenate([frames[:-1], np.full_like(frames[:1], 30)])
    scaled = frame_scaler(jnp.array(titled), balance_colours=False).scale(jnp.array(titled), KEY)
    assert np.sum(scaled[-1] ** 2) > 100 * np.sum(scaled[0] ** 2)
    assert 50 < scaled[:-1].var(axis=0).sum() <= 100
