"""Training configs: their schema, presets and files."""
