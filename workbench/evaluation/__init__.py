"""Decoding a corpus with a trained model, and scoring or timing it."""
