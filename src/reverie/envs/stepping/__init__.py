"""Stepping batches of environments, here or in workers, and recording their episodes."""
