"""The terms of the world model's loss, one to a file. `total.py` puts them together."""
