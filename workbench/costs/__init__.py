"""Time and memory of a training step as functions of its shape."""
