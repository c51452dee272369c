"""The optional objectives against plain loops, and all of them in one update."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import random_batch
from scipy.special import logsumexp

from reverie.core import Controls, Input, Position, Spec
from reverie.models import learning
from reverie.models.assembly import build_world_model
from reverie.models.objectives.batches import ModelCarry, prepare_batch
from reverie.models.objectives.contrastive import Queue, contrastive_loss
from reverie.models.objectives.gating import gated
from reverie.models.objectives.ranking import ranking_loss
from reverie.models.objectives.reconstruction import balancing_weights
from reverie.models.objectives.total import model_loss
from reverie.models.objectives.windows import Windows, in_views, resampled, with_shifted_frames
from reverie.nn.frame_scaler import FrameScaler
from reverie.nn.naming import named_arrays
from reverie.settings import LossSettings, ModelSettings, Settings
from reverie.settings.options import with_values

SPEC, KEY = Spec((Input("image", "image", (8, 8, 1)),), Controls(1)), jax.random.key(0)
MASK = np.arange(3)[:, None] < np.array([3, 2, 3, 2])
TINY = {"memory_size": 4, "latent_size": 3, "hidden_size": 6, "optimiser": "adam", "batch_size": 4}


@pytest.mark.parametrize("views", [1, 2])
def test_the_contrastive_loss_matches_a_plain_loop(views):
    queries, embeddings, earlier = np.random.default_rng(0).normal(size=(3, 3, 4, 5))
    queue = Queue.empty(20, 5).with_more(jnp.array(earlier), jnp.array(MASK))
    cells, losses = [(t, window) for t, window in np.argwhere(MASK) if t], []

    def logit(query, key):
        return 10 * query @ key / np.linalg.norm(query) / np.linalg.norm(key)

    for t, window in cells:
        right = embeddings[t, (window + 2) % 4 if views == 2 else window]
        wrong = [embeddings[s, other] for s, other in cells if s != t or (other - window) % (4 // views)]
        logits = [logit(queries[t, window], key) for key in [right, *wrong, *earlier[MASK]]]
        losses.append(logsumexp(logits) - logits[0])
    windows = Windows({}, jnp.array(embeddings), jnp.zeros((3, 4, 1)), jnp.zeros((3, 4)), jnp.array(MASK))
    assert contrastive_loss(jnp.array(queries), windows, queue, views) == pytest.approx(np.mean(losses), rel=1e-4)


def test_the_oldest_embeddings_leave_the_queue():
    queue = Queue.empty(3, 3)
    for axis in np.eye(3):
        queue = queue.with_more(jnp.array([[axis, axis]]), jnp.array([[True, False]]))
    assert queue.keys.argmax(axis=1).tolist() == [2, 2, 1] and queue.is_filled.tolist() == [True, False, True]


def test_ranking_matches_a_plain_loop_and_leaves_the_offset_free():
    predicted, rewards = np.random.default_rng(0).normal(size=(2, 14, 6))
    rewards[:, 3:], mask = rewards[:, :3], np.arange(14)[:, None] < np.array([14, 12, 11] * 2)
    true, guess, whole = rewards[:12].sum(axis=0), predicted[:12].sum(axis=0), [0, 1, 3, 4]
    pairs = [
        max(0, true[i] - true[j] - guess[i] + guess[(j + 3) % 6]) for i in whole for j in whole if true[i] > true[j]
    ]
    assert np.mean(pairs) > 0
    for offset in (0, 7):
        found = ranking_loss(jnp.array(predicted + offset), jnp.array(rewards), jnp.array(mask), 2)
        assert found == pytest.approx(np.mean(pairs), rel=1e-4)


def test_a_small_moving_thing_weighs_as_much_as_the_background():
    frames = np.ones((2, 2, 8, 8, 1), np.float32)
    frames[0, 0, 1, 1] = frames[1, 0, 1, 2] = 3
    weights = balancing_weights(jnp.array(frames))
    np.testing.assert_allclose([weights[0, 0, 1, 1:3].sum(), weights[0, 0].sum()], [32, 64], rtol=1e-5)
    np.testing.assert_allclose(weights[:, 1], 1)


def test_waves_laid_out_by_pixel_keep_their_squares():
    scaler = FrameScaler.empty((8, 8, 3), ModelSettings())
    waves = jax.random.normal(KEY, (2, *scaler.moments.mean.shape))
    assert jnp.sum(scaler.as_frames(waves) ** 2) == pytest.approx(float(jnp.sum(waves**2)), rel=1e-4)


def test_gating_keeps_what_agrees_and_all_that_only_an_auxiliary_reaches():
    shared = {"a": jnp.array([[3.0], [1], [-1]]), "b": jnp.array([[4.0], [1], [-2]])}
    merged, cosines = gated(shared | {"head": jnp.array([[9.0], [0], [0]]), "decoder": jnp.array([[0.0], [5], [6]])})
    np.testing.assert_allclose(cosines, [7 / 5 / 2**0.5, -11 / 5 / 5**0.5], rtol=1e-5)
    expected = {"a": 3 + 0.7 * 2**0.5, "b": 4 + 0.7 * 2**0.5, "head": 9, "decoder": 11}
    assert {name: each.item() for name, each in merged.items()} == pytest.approx(expected)


def test_each_member_draws_its_own_windows():
    counts = resampled(jnp.array(MASK), 500, KEY)
    assert np.all(counts[:, 0].sum(axis=1) == 4) and np.array_equal(counts.any(axis=0), MASK)
    assert np.mean(counts[:, 0] == 0) == pytest.approx(0.75**4, abs=0.03)


@pytest.mark.parametrize("each", ["window", "frame"])
def test_two_views_are_one_window_under_other_shifts(each):
    batch = random_batch(SPEC, [6] * 4)
    batch.steps.observation["image"][:] = batch.steps.observation["image"][0, 0]
    seen = with_shifted_frames(in_views(batch, 2), LossSettings(frame_shift=3, shift_each=each), KEY).steps
    frames = seen.observation["image"]
    assert np.array_equal(seen.action[:, :4], seen.action[:, 4:]) and np.any(frames[:, :4] != frames[:, 4:])
    assert np.all(frames == frames[0]) == (each == "window")


def test_an_unshifted_target_shares_the_inputs_noise(monkeypatch):
    spec, calls = Spec((Input("image", "image", (64, 64, 1)),), Controls(1)), []
    settings = with_values(Settings(), TINY | {"networks": "planet", "frame_shift": 3, "decode_shifted": False})
    model, batch = build_world_model(np.random.default_rng(0), spec, settings), random_batch(spec, [2] * 4)

    def stop(_, embeddings, given, settings):
        calls.extend(np.asarray(each["image"]) for each in (given.observations, given.targets))
        raise StopIteration

    monkeypatch.setattr("reverie.models.objectives.total.elbo_terms", stop)
    memory = ModelCarry.first(model, settings)
    model, inputs = prepare_batch(model, batch, memory, KEY, Position(), settings)
    with pytest.raises(StopIteration):
        model_loss(model, inputs, KEY, settings)
    (seen, its_noise), (target, same_noise) = (np.divmod(32 * (each + 0.5), 1) for each in calls)
    np.testing.assert_array_equal(target, batch.steps.observation["image"] // 8)
    assert not np.array_equal(seen, target)
    np.testing.assert_allclose(its_noise, same_noise, atol=1e-4)


def test_all_the_objectives_combine_with_an_ensemble():
    objectives = {"frame_shift": 1, "views": 2, "contrastive_weight": 1, "ranking_weight": 1, "balance_pixels": True}
    settings = with_values(Settings(), TINY | objectives | {"gate_gradients": True, "members": 2, "carry_belief": True})
    first = model = build_world_model(np.random.default_rng(0), SPEC, settings)
    optimiser, memory = learning.first_optimiser(model, settings.learning), ModelCarry.first(model, settings)
    learn, rows = jax.jit(learning.learn_model, static_argnums=6), []
    for number in range(150):
        arguments = random_batch(SPEC, [4, 4]), jax.random.key(number), Position(), settings
        model, optimiser, memory, metrics, _ = learn(model, optimiser, memory, *arguments)
        rows.append(metrics)
    cosines = np.abs([[value for name, value in row.items() if name.startswith("cosine/")] for row in rows])
    assert cosines.shape[1] == 5 and np.all(cosines.max(axis=0) > 0.05) and cosines.max() < 1.001
    assert memory.queue.is_filled.sum() == 1024
    for name in ("loss/ranking", "loss/reward"):
        assert np.mean([row[name] for row in rows[-10:]]) < 0.9 * np.mean([row[name] for row in rows[:10]])
    before, after = named_arrays(first.networks), named_arrays(model.networks)
    assert [name for name in before if np.array_equal(before[name], after[name])] == []
