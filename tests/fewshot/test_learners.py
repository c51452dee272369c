"""What every learner promises, and the mathematics of the inner loop."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax

from reverie.fewshot.backbone import slide
from reverie.fewshot.learners import LEARNERS, new_learner
from reverie.fewshot.learners.base import cross_entropy
from reverie.fewshot.settings import LEARNER_NAMES, FewShotSettings, with_changes
from reverie.nn.naming import named_arrays

RNG = np.random.default_rng(0)
EXAMPLES, QUERIES, OTHERS = (RNG.uniform(-1, 1, (6, 8, 8, 1)).astype(np.float32) for _ in range(3))
# The last class and the last two examples are padding.
MEMBERS = np.array([[1, 1, 0, 0, 0, 0], [0, 0, 1, 0, 0, 0], [0, 0, 0, 1, 0, 0], [0] * 6], bool)
ALL = np.ones(6, bool)


def tiny(name, **settings):
    return new_learner(with_changes(FewShotSettings(name), {"size": 8, "width": 8} | settings), channels=1, seed=0)


@jax.jit
def _logits(learner, examples, members, queries, present):
    return learner.logits(learner.adapt(examples, members, testing=True), queries, present)


def scores(learner, examples=EXAMPLES, members=MEMBERS, queries=QUERIES, present=ALL):
    return log_softmax(np.asarray(_logits(learner, examples, members, queries, present)), axis=1)


def query_loss(learner, examples=EXAMPLES, queries=QUERIES):
    members = jnp.asarray(MEMBERS)
    return cross_entropy(learner.logits(learner.adapt(examples, members), queries, members.any(axis=0)), members)


@cache
def adapted(testing=False, **settings):
    learner = tiny("maml", **{"inner_steps": 1, "zero_head": False, "ways": 4, "inner_rate": 0.1} | settings)
    after = jax.jit(lambda learner, members: learner.adapt(EXAMPLES, members, testing))(learner, MEMBERS)
    before = named_arrays([learner.backbone, (learner.head.weight, learner.head.bias)])
    return {name: each - before[name] for name, each in named_arrays([after.backbone, after.head]).items()}


def test_every_name_has_a_learner():
    assert tuple(LEARNERS) == LEARNER_NAMES


@pytest.mark.parametrize("name", LEARNERS)
def test_no_query_influences_another(name):
    first, second = scores(tiny(name)), scores(tiny(name), queries=np.concatenate([QUERIES[:1], OTHERS[1:]]))
    np.testing.assert_array_equal(first[0], second[0])
    assert not np.allclose(first[1], second[1])


def test_transductive_queries_influence_each_other_but_padding_does_not():
    learner, others = tiny("prototypes", transductive=True), np.concatenate([QUERIES[:3], OTHERS[3:]])
    assert not np.allclose(scores(learner)[0], scores(learner, queries=others)[0], atol=1e-3)
    first, second = (scores(learner, queries=each, present=np.arange(6) < 3) for each in (QUERIES, others))
    np.testing.assert_array_equal(first[:3], second[:3])


@pytest.mark.parametrize("name", LEARNERS)
def test_padding_changes_nothing(name):
    padded = scores(tiny(name))
    np.testing.assert_allclose(padded[:, :3], scores(tiny(name), EXAMPLES[:4], MEMBERS[:3, :4]), rtol=1e-4, atol=1e-4)
    assert np.all(np.exp(padded[:, 3]) == 0)


def test_proto_maml_with_no_inner_step_is_prototypes():
    prototypes = scores(tiny("prototypes"))
    np.testing.assert_allclose(scores(tiny("proto-maml", inner_steps=0)), prototypes, rtol=1e-4, atol=1e-4)
    assert not np.allclose(scores(tiny("proto-maml")), prototypes, rtol=1e-4, atol=1e-4)


def test_the_second_order_gradient_matches_finite_differences():
    options = {"inner_steps": 2, "inner_rate": 0.1, "inner_clip_norm": 0.01, "adapt_norms": True}
    with jax.enable_x64():
        learner = jax.tree.map(np.float64, tiny("proto-maml", second_order=True, **options))
        images, (start, layout) = (np.float64(EXAMPLES), np.float64(QUERIES)), jax.tree.flatten(learner)
        measured = jax.jit(jax.value_and_grad(lambda leaves: query_loss(layout.unflatten(leaves), *images)))
        for index, slope in enumerate(measured(start)[1]):
            step = 1e-6 * np.random.default_rng(index).normal(size=slope.shape)
            ahead, behind = (
                float(measured([*start[:index], start[index] + each, *start[index + 1 :]])[0]) for each in (step, -step)
            )
            assert (ahead - behind) / 2 == pytest.approx(np.sum(np.asarray(slope) * step), rel=1e-5)


def test_inner_steps_leave_norms_and_absent_classes_alone():
    moves = adapted()
    assert {name for name, each in moves.items() if not each.any()} == {name for name in moves if "norm" in name}
    assert not moves["1/0"][:, 3].any()


def test_clipping_bounds_each_step_and_testing_takes_more_of_them():
    moves = adapted(testing=True, test_inner_steps=3, inner_clip_norm=0.01, adapt_norms=True)
    assert np.sqrt(sum(np.sum(each**2) for each in moves.values())) == pytest.approx(3 * 0.1 * 0.01, rel=0.02)
    assert all(each.any() for each in moves.values())


def test_the_inner_rule_may_be_any_of_optax():
    moves = adapted(inner_optimiser="adam")["1/1"][:3]
    np.testing.assert_allclose(moves, 0.1 * np.sign(adapted()["1/1"][:3]), rtol=1e-3)


def test_moments_can_be_constants_to_the_gradient():
    def slope(backbone):
        return np.asarray(jax.jit(jax.grad(lambda images: backbone(images, jnp.asarray(ALL))[0][0].sum()))(EXAMPLES))

    assert slope(tiny("cross-transformer").backbone)[1:].any()
    assert not slope(tiny("cross-transformer", stop_moment_gradients=True).backbone)[1:].any()


def test_recomputing_keeps_no_attention_for_the_gradient():
    def kept(recompute):
        learner = tiny("cross-transformer", recompute=recompute)
        return {each.shape for each in jax.tree.leaves(jax.eval_shape(lambda: jax.vjp(query_loss, learner)[1]))}

    queries_by_examples_by_positions = (6, 6, 16, 16)
    assert queries_by_examples_by_positions in kept(False) - kept(True)


def test_sliding_has_the_gradients_of_a_plain_convolution():
    def plain(images, kernel, _):
        return jax.lax.conv_general_dilated(images, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))

    def slopes(convolve):
        return jax.jit(jax.grad(lambda *given: jnp.sum(convolve(*given, 1) ** 2), (0, 1)))(images, kernel)

    images, kernel = EXAMPLES.reshape(8, 4, 4, 3), QUERIES.ravel()[:54].reshape(3, 3, 3, 2)
    for own, expected in zip(slopes(slide), slopes(plain), strict=True):
        np.testing.assert_allclose(own, expected, rtol=1e-4, atol=1e-4)
