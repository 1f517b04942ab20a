"""Measuring the time and memory of the update that training runs."""
