"""Spaces and adapters. Nothing here imports JAX."""
