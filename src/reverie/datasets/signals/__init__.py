"""From a table's columns to episodes: their roles, their clock, and one rate for all."""
