"""Synonym dictionaries: their format, and their versions in Postgres. `search` applies them."""
