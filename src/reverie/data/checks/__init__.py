"""Cheap looks at the data for mistakes that no header shows. They warn, and change nothing."""
