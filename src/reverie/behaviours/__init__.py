"""Policies and values that are learned on top of a model."""
