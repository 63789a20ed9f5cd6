"""Integrations with frameworks, each of which needs its own extra."""
