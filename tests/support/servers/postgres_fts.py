"""The `postgres_fts` engine needs no server of its own."""

# It has no typos.
DIFFERENCES = {"typo": {"muont ntfs": ""}, "loose_limits": {"taem rpintre": ""}}
