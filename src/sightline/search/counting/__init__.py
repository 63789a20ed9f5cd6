"""Totals and facets, which count only the matches that pass the recheck."""
