"""The optional terms of the world model's loss, one to a file. `total.py` joins them to those of `loss.py`."""
