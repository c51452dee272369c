"""Layers, encoders, decoders, heads and the optimiser."""
