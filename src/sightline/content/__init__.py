"""A document's text and long content: markup removal, parsing into passages, and chunking."""
