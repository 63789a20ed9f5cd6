"""Benchmarks of Sightline and its alternatives. docs/performance.md has methods and figures."""
