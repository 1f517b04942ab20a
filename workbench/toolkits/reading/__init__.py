"""From what a user has (a config, a command, a line of Python) to the keys of a setting."""
