"""Drawing frames without a screen."""
