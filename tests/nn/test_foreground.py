"""The map of where a frame differs from its background."""

import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from reverie.core import Controls, Input, Spec
from reverie.extend import Encoder
from reverie.models.assembly import build_world_model
from reverie.nn.foreground import WithForeground
from reverie.settings import ModelSettings, Settings
from reverie.settings.options import with_values

KEY, ROWS, SIDE = jax.random.key(0), 32, 16
SCENERY = np.random.default_rng(0).integers(40, 120, size=(SIDE, SIDE, 3))
updated = jax.jit(WithForeground.updated)


def as_frames(levels):
    return jnp.array(np.clip(np.round(levels), 0, 255), jnp.uint8)


def balls(brightness):
    """One pixel in each frame, and its place."""
    levels = np.tile(SCENERY, (ROWS, 1, 1, 1))
    places = (np.arange(ROWS), *np.random.default_rng(1).integers(5, SIDE - 5, size=(2, ROWS)))
    levels[places] += brightness
    return levels, places


def trained(batches, mask=None):
    scaler = WithForeground.empty((SIDE, SIDE, 3), ModelSettings())
    for levels in batches:
        scaler = updated(scaler, as_frames(levels), jnp.ones(ROWS, bool) if mask is None else mask)
    return scaler


def test_the_background_is_the_median_of_the_real_rows():
    levels = SCENERY + np.repeat([0, 100, 135], [9, 3, 20])[:, None, None, None]
    scaler = trained([levels] * 30, mask=jnp.arange(ROWS) < 12)
    np.testing.assert_allclose(scaler.background, SCENERY, atol=0.6)


@pytest.mark.parametrize("brightness", [-40, 40, 130])
def test_a_lone_pixel_has_the_contrast_that_its_share_of_a_gaussian_gives(brightness):
    levels, places = balls(brightness)
    maps = np.array(trained([np.tile(SCENERY, (ROWS, 1, 1, 1))]).foreground(as_frames(levels)))
    np.testing.assert_allclose(maps[places], 100 / np.sqrt(1 / (2 * np.pi * 1.5**2) + (4 / brightness) ** 2), rtol=1e-3)
    maps[places] = 0
    np.testing.assert_allclose(maps, 0, atol=0.01)


@pytest.mark.parametrize("noise", [3, 12])
def test_a_cameras_noise_stays_faint_beside_a_large_thing(noise):
    batches = SCENERY + noise * np.random.default_rng(1).normal(size=(20, ROWS, SIDE, SIDE, 3))
    scaler, levels = trained(batches), batches[0].copy()
    levels[:, :, :8] += 100
    maps = scaler.foreground(as_frames(levels))
    assert maps[:, :, :6].mean() > 2.5 * maps[:, :, 10:].mean()


def test_the_frame_and_the_map_have_the_same_variance_and_the_frame_comes_back():
    levels, _ = balls(130)
    scaler, frames = trained([levels]), as_frames(levels)
    scaled = scaler.scale(frames, KEY)
    assert scaled.shape == (ROWS, *scaler.scaled_shape) == (ROWS, 6, 24)
    np.testing.assert_allclose([part.var(axis=0).sum() for part in np.split(scaled, [18], axis=-1)], 100, rtol=1e-3)
    assert scaled.var(axis=0).sum() == pytest.approx(scaler.total_variance, rel=1e-3)
    np.testing.assert_allclose(scaler.unscale(scaled), scaler.kept(frames), atol=0.51)


def test_frames_that_never_change_are_scaled_to_nothing():
    levels = np.tile(SCENERY, (ROWS, 1, 1, 1))
    np.testing.assert_allclose(trained([levels] * 3).scale(as_frames(levels), KEY), 0, atol=1e-2)


class Flat(Encoder):
    embedding_size: int = eqx.field(static=True)

    def __init__(self, rng, shape, settings):
        self.embedding_size = math.prod(shape)

    def __call__(self, observations):
        return observations.reshape(len(observations), -1)


def test_an_encoder_of_ones_own_reads_the_frame_alone():
    spec, frames = Spec((Input("image", "image", (SIDE, SIDE, 3)),), Controls(1)), as_frames(balls(130)[0])

    def embedded(see_foreground):
        settings = with_values(Settings(), {"encoder": Flat, "see_foreground": see_foreground})
        model = build_world_model(np.random.default_rng(0), spec, settings)
        return model.embed(model.scale({"image": frames}, KEY))

    np.testing.assert_allclose(embedded(True), embedded(False), rtol=1e-5)
