"""The `embedded` text engine: Tantivy indexes in a local directory, one writer, many readers."""
