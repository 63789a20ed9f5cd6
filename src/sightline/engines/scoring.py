"""The formulas of BM25. `engines.ranking` has the weights that combine them."""

from math import log

BM25_K1 = 1.2
BM25_B = 0.75


def compute_idf(document_frequency: int, document_count: int) -> float:
    """Return BM25's inverse document frequency, by the formula of Tantivy and Lucene."""
    return log(1 + (max(document_count - document_frequency, 0) + 0.5) / (document_frequency + 0.5))


def compute_bm25_term_weight(term_frequency: float, length: float, average_length: float) -> float:
    """Return BM25's saturated term frequency, from 0 to 1, in a document of `length` tokens."""
    length_norm = BM25_K1 * (1 - BM25_B + BM25_B * length / average_length)
    return term_frequency / (term_frequency + length_norm)
