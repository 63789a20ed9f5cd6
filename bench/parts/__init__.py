"""Benchmark parts. Each module's `measure_part(run)` prints its tables."""

# In execution order: the last two modify the corpus.
PARTS = (
    "gin",
    "counts",
    "peers",
    "http",
    "backfill",
    "profile",
    "shapes",
    "erasures",
    "growth",
    "writes",
)
