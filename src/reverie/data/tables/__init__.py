"""Tables: reading their cells, giving their columns roles, and bringing their rows to one rate."""
