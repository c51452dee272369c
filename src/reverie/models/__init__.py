"""The world model and its objectives."""
