"""The `postgres_fts` text engine: a GIN-indexed tsvector table in the `sightline` schema."""
