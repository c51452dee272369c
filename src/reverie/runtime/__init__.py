"""Compiled calls, their cache and their devices, and the signals that stop a run."""
