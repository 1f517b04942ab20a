"""Epoch plans: strategies, rank assignment, metrics, cost models and toolkit settings."""
