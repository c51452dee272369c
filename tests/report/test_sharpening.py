"""Sharpening, on frames of a dot whose decoded form is a known blur."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from reverie.report.sharpening import sharpened


def dots(places, shape):
    frames = np.full((len(places), *shape), 200, np.uint8)
    frames[np.arange(len(places)), *np.transpose(places)] = 0
    return gaussian_filter(frames.astype(np.float32), (0, 2, 2, 0)), frames


@pytest.mark.parametrize("shape", [(16, 16, 3), (9, 14, 1), (3, 8, 1)])
def test_a_blur_that_is_among_the_examples_becomes_its_frame(shape):
    decoded, real = dots(list(np.ndindex(shape[:2])), shape)
    np.testing.assert_allclose(sharpened(decoded[::7], decoded, real), real[::7], atol=0.5)


def test_what_no_example_shows_is_kept():
    decoded, real = dots([(3, 3), (12, 12)], (16, 16, 3))
    tint = np.array([5.0, 0, -5])
    np.testing.assert_allclose(sharpened(decoded + tint, decoded, real), real + tint, atol=0.5)
