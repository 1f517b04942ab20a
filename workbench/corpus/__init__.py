"""Corpora: reading, checking, tokenising and the embedded demo data."""
