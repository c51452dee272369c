"""Last-layer uncertainty (Brosse et al., 2020): many versions of a linear layer on frozen features.

It is all NumPy in float64, as trained features are badly conditioned and a chain's steps are too small to compile.
"""
