"""One file for each format that a user would name."""
