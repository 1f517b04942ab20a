"""Greedy and beam searches, and language-model fusion."""
