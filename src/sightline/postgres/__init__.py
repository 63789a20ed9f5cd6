"""Connections, the sightline schema, its named queries, and the SQL built from declarations."""
