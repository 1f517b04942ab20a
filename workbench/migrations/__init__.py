"""The rules for what earlier releases stored. Everything else sees only today's formats."""
