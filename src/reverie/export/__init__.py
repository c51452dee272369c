"""A policy as one graph that runs without Reverie."""
