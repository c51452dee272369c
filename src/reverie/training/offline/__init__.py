"""Learning from logs alone: the loop of `fit`, and its choice of a model."""
