"""Reading logs as episodes, and storing them. Nothing here imports JAX."""
