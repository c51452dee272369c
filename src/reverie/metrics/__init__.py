"""Scores of predictions that add up over batches, in any order, within bounded memory."""

from reverie.metrics.classification import ClassificationMetrics
from reverie.metrics.regression import RegressionMetrics
from reverie.metrics.text import TextMetrics

__all__ = ["ClassificationMetrics", "RegressionMetrics", "TextMetrics"]
