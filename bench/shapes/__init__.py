"""Surfaces that differ from the benchmark's chat table in their rule, schema or content."""
