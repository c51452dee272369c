"""How well agents act."""
