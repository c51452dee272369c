"""Episode files and replay. Nothing here imports JAX."""
