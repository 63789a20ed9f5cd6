"""Ranking quality of a plain title-and-text surface on judged sets."""
