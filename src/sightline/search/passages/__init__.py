"""Lexical and semantic search inside long content.

The engines only supply candidate documents (`retrieval`). After the recheck, each is loaded,
whole or as a passage index (`cache`, `documents`). All its windows are scored (`matcher`,
`scoring`), a cross-encoder may reorder the best (`reranking`), and one is cited (`citation`).

So citations and order are the same on every engine, and no hidden document affects a score's scale.
"""
