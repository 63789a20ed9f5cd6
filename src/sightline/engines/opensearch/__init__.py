"""The `opensearch` text engine, for indexes that outgrow one machine."""
