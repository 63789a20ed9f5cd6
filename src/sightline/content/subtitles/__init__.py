"""Reads the cues of subtitle files. `captions.py` converts them to passages."""
