"""Cheap looks at the data for mistakes that no header shows."""
