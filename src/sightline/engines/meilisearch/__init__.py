"""The `meilisearch` text and vector engines.

Meilisearch tokenizes, matches and ranks the text. Its query language has no OR, so `query_builder`
translates a plan into several queries, and `text_search` merges their hits.
"""
