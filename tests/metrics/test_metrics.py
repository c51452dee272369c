"""Streaming metrics against values worked by hand, plain loops and closed forms."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from reverie import ClassificationMetrics, RegressionMetrics, ReverieError

CHANCES = [[0.7, 0.2, 0.1], [0.5, 0.4, 0.1], [0.1, 0.8, 0.1], [0.0, 1.0, 0.0], [0.2, 0.45, 0.35]]
LABELS = [0, 1, 1, 1, 0]


def test_a_small_case_by_hand():
    metrics = ClassificationMetrics(CHANCES, LABELS)
    assert metrics.log_likelihood() == pytest.approx(math.log(0.7 * 0.4 * 0.8 * 0.2) / 5)
    assert metrics.brier_score() == pytest.approx((0.14 + 0.62 + 0.06 + 0 + 0.965) / 5)
    assert [metrics.accuracy(), metrics.top_k(2), metrics.top_k(3)] == [0.6, 0.8, 1]
    assert metrics.confusion_matrix().tolist() == [[1, 1, 0], [1, 2, 0], [0, 0, 0]]
    np.testing.assert_allclose([metrics.precision(), metrics.recall(), metrics.dice()], [[1 / 2, 2 / 3, np.nan]] * 3)
    np.testing.assert_allclose(metrics.iou(), [1 / 3, 1 / 2, np.nan])
    np.testing.assert_allclose(metrics.average_precision(), [(1 + 2 / 3) / 2, (1 + 1 + 3 / 4) / 3, np.nan])
    np.testing.assert_allclose(metrics.risk_coverage(), [[0.2, 0.4, 0.6, 0.8, 1], [0, 0, 0, 1 / 4, 2 / 5]])
    assert metrics.risk_coverage_area() == pytest.approx((1 / 4 + 2 / 5) / 5)
    assert metrics.calibration_error(2) == pytest.approx((0.45 + abs(3.0 - 3)) / 5)


def test_precision_and_recall_are_told_apart():
    metrics = ClassificationMetrics([0.9, 0.9, 0.9, 0.1], [1, 0, 0, 0])
    np.testing.assert_allclose([metrics.precision(), metrics.recall()], [[1, 1 / 3], [1 / 3, 1]])


def test_full_confidence_lies_in_the_last_bin():
    confidence, accuracy, counts = ClassificationMetrics(
        [1.0, 0.92, 0.6, 0.6, 0.6], [0, 1, 1, 1, 1]
    ).calibration_curve()
    np.testing.assert_allclose([confidence, accuracy, counts], [[0.6, 0.96], [1, 0.5], [3, 2]])


def test_ties_count_as_the_mean_of_their_orders():
    wrong = [np.cumsum([0, *order]) / np.arange(1, 5) for order in itertools.permutations([1, 0, 0])]
    metrics = ClassificationMetrics([0.9, 0.7, 0.7, 0.7], [1, 0, 1, 1])
    assert metrics.risk_coverage_area() == pytest.approx(np.mean(wrong))
    assert metrics.average_precision()[1] == pytest.approx(1 / 3 + 2 / 3 * 3 / 4)


def test_gaussian_scores_match_their_definitions():
    metrics = RegressionMetrics([1.0], 2.0, [4.0])
    below, above = (lambda x: stats.norm.cdf(x, 1, 2) ** 2), (lambda x: stats.norm.sf(x, 1, 2) ** 2)
    assert metrics.crps() == pytest.approx(integrate.quad(below, -50, 4)[0] + integrate.quad(above, 4, 50)[0])
    assert metrics.log_likelihood() == pytest.approx(stats.norm.logpdf(4, 1, 2))
    assert (metrics.rmse(), metrics.interval_coverage(0.86), metrics.interval_coverage(0.87)) == (3, 0, 1)
    np.testing.assert_allclose(RegressionMetrics([0, 0], [2, 1], [3, 1]).risk_coverage(), [[0.5, 1], [1, 5]])


def test_honest_spreads_are_calibrated_and_narrow_ones_are_not():
    rng = np.random.default_rng(0)
    std = rng.uniform(0.1, 3, 20_000)
    truth = rng.normal(0, std)
    assert RegressionMetrics(0 * std, std, truth).calibration_error() < 0.01
    narrow = RegressionMetrics(0 * std, std / 2, truth)
    assert narrow.interval_coverage() == pytest.approx(2 * stats.norm.cdf(1.645 / 2) - 1, abs=0.01)


@given(st.integers(0, 2**32), st.lists(st.integers(0, 40), max_size=4))
def test_batches_add_up_to_the_whole_in_any_order(seed, cuts):
    rng = np.random.default_rng(seed)
    cases = {
        ClassificationMetrics: (rng.dirichlet(np.ones(4), (40, 3)), rng.integers(4, size=(40, 3))),
        RegressionMetrics: (rng.normal(size=40), rng.uniform(1, 2, 40), rng.normal(size=40)),
    }
    for kind, columns in cases.items():
        parts = [kind(*(each[rows] for each in columns)) for rows in np.split(rng.permutation(40), sorted(cuts))]
        counts, total, whole = [part.count for part in parts], sum(parts) + kind(), kind(*columns)
        assert [part.count for part in parts] == counts
        for name in (name for name in vars(kind) if name[0] != "_" and name != "top_k"):
            np.testing.assert_allclose(getattr(total, name)(), getattr(whole, name)(), err_msg=name)


def test_masked_cells_may_hold_anything():
    assert ClassificationMetrics([0.8, np.nan], [1, 255], mask=[True, False]).accuracy() == 1
    assert RegressionMetrics([0, np.nan], [1, 0], [2, 0], mask=[1, 0]).rmse() == 2


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: ClassificationMetrics([[2.0, -1.0]], [0]), "softmax"),
        (lambda: ClassificationMetrics([[0.5, 0.5]], [2]), "from 0 to 1"),
        (lambda: ClassificationMetrics([[0.5, 0.5]], ["cat"]), "real numbers"),
        (lambda: ClassificationMetrics([[0.5, 0.5]], [0, 1]), "do not fit"),
        (lambda: ClassificationMetrics([0.5], [0]) + ClassificationMetrics(CHANCES, LABELS), "2 and 3 classes"),
        (lambda: ClassificationMetrics().accuracy(), "no predictions"),
        (lambda: RegressionMetrics([[0], [1]], 1, [0, 1]), "the same"),
        (lambda: RegressionMetrics([0], 0, [0]), "positive"),
        (lambda: RegressionMetrics([0], 1), "targets must be"),
        (lambda: RegressionMetrics([np.inf], 1, [0]), "infinity in mean"),
        (lambda: RegressionMetrics([0], 1, [0], mask=[[1], [0, 1]]), "equal length"),
        (lambda: RegressionMetrics([0], 1, [0], mask=[0.5]), "True or False"),
        (lambda: RegressionMetrics([0], 1, [0]).interval_coverage(90), "below 1"),
    ],
)
def test_mistakes_are_named(mistake, words):
    with pytest.raises(ReverieError, match=words):
        mistake()


def test_one_hot_labels_are_classes():
    assert ClassificationMetrics(CHANCES, np.eye(3)[LABELS]).accuracy() == 0.6
