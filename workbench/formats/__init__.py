"""A parser for each thing that a user would name, and `read`, which chooses among them."""
