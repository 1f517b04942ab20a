"""Where the time of anyone's training loop goes, and what a plan would save."""
