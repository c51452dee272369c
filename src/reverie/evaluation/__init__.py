"""Scores, backtests, calibration and rival scoring."""
