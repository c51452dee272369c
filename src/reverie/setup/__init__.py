"""From a problem and a preset to settings, limits and environments."""
