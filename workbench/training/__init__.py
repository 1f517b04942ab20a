"""From a config and data to trained weights."""
