"""Reverie's own episode files, and the folders that hold them."""
