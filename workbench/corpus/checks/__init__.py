"""Finding the items that would spoil a run."""
