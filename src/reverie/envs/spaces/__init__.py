"""Converting between an environment's spaces and an agent's arrays."""
