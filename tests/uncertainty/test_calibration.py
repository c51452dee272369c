"""Calibration, surprise and rankings on arrays whose truth is known."""

import numpy as np
import pytest

from reverie import RegressionMetrics
from reverie.evaluation.rival import agreement
from reverie.inference.surprise import Surprises, threshold_from
from reverie.uncertainty.calibration import Stretch


def test_a_spread_is_followed_only_where_it_tells_something():
    def drawn(seed):
        rng = np.random.default_rng(seed)
        true = np.exp(rng.normal(size=(2, 3000, 3))) * [1, 0, 0] + [0, 2, 5]
        told = np.exp(rng.normal(size=true.shape)) * [0, 1, 0] + true * [0.1, 0, 0]
        true *= np.array([1, 3])[:, None, None]
        return rng.normal(0, true), told, true

    errors, told, true = drawn(1)
    stretch = Stretch.fit(*drawn(0)[:2], 3000)
    found = stretch.apply(told)
    np.testing.assert_allclose(np.median(found / true, axis=1), 1, atol=0.1)
    assert np.all(np.std(np.log(found / true), axis=1) < 0.2)
    assert RegressionMetrics(0 * errors, found, errors).interval_coverage() == pytest.approx(0.9, abs=0.025)
    np.testing.assert_array_equal(stretch.apply(told[[0, 1, 1]])[2], found[1])


@pytest.mark.parametrize(("size", "rows", "expected"), [(1.5, 100, 1.06), (1.5, 10**5, 1.5), (100, 100, 94)])
def test_few_rows_change_a_spread_only_where_it_is_far_out(size, rows, expected):
    errors = np.random.default_rng(0).normal(0, size, (1, 4000, 1))
    assert Stretch.fit(errors, 1 + 0 * errors, rows).apply(np.ones((1, 1, 1))) == pytest.approx(expected, rel=0.05)


def test_a_spread_just_short_of_a_steady_error_is_widened_to_cover_it():
    errors = np.random.default_rng(0).normal(1.75, 0.02, (1, 256, 1))
    found = Stretch.fit(errors, 1 + 0 * errors, 400).apply(1 + 0 * errors)
    assert 0.8 < RegressionMetrics(0 * errors, found, errors).interval_coverage() < 0.97


def test_what_never_errs_gets_no_spread_and_a_picture_gets_one_scale():
    assert not Stretch.fit(np.zeros((1, 9, 1)), np.ones((1, 9, 1)), 9).apply(np.ones((1, 2, 1))).any()
    errors = np.random.default_rng(0).normal(0, 4, (1, 20, 8, 8, 3))
    np.testing.assert_allclose(Stretch.fit(errors, 1 + 0 * errors, 4000).apply(1 + 0 * errors), 4, rtol=0.1)


@pytest.mark.parametrize("is_calibrated", [True, False])
def test_faults_are_placed_and_noise_is_not(is_calibrated):
    held_out, clean, faulty = np.abs(np.random.default_rng(0).normal(size=(3, 5000, 2)))
    faulty[100, 0], faulty[300:340, 1] = 40, 9
    found = Surprises([clean, faulty], ["a", "b"], threshold_from([held_out]) if is_calibrated else None).to_json()
    assert [tuple(span.values()) for span in found["spans"]] == [(1, 101, 101, 40, "a"), (1, 301, 340, 9, "b")]


def test_agreement_of_rankings_by_hand():
    truth = np.array([1.0, 2, 3, 10])
    assert agreement(truth**2, truth, 2) == pytest.approx((1, 1, 0))
    assert agreement(np.array([0, 5, 4, np.nan]), truth, 2) == pytest.approx((-0.4, 0.5, 8))
    assert agreement(np.zeros(4), truth, 1)[::2] == (0, 6)
    assert agreement(truth, np.full(4, 3.0), 2) is None
