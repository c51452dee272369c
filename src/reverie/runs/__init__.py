"""The run folder: settings, checkpoints, logs and the report."""
