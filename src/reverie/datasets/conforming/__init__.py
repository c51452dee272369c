"""Logs in place of an environment: what they show of it, and fitting them to a run."""
