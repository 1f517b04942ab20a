"""Whisper, by the conventions of OpenAI's own decoding."""
