"""Relevance of long content: passage and document retrieval. See docs/performance.md."""
