"""Sampling windows of episodes for updates. Nothing here imports JAX."""
