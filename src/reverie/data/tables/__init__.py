"""Delimited text: finding the header, and reading cells as numbers and times."""
