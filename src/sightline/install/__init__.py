"""Validates declarations against the database, and installs the schema and the triggers."""
