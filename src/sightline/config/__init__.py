"""Declarations and settings, as dataclasses that are built in Python or from sightline.toml."""
