"""What each command does. `cli` parses their arguments."""
