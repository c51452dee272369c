"""A loaded checkpoint, with its policies, forecasts and goals."""
